// A device's faults. Kernels post them in mapped host memory, so asking for them takes no driver
// call, and they outlive their instance, their stream and the context.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "inlay/runtime/device/fault_record.h"

namespace inlay::detail {

class FaultBoard : public std::enable_shared_from_this<FaultBoard> {
 public:
  /// The use of one FaultReport. Keep it until no launch can write there.
  struct Mailbox {
    DeviceAddress address;
  };

  /// What kernels write to the mailbox goes to `record`. `kernel` explains it.
  std::shared_ptr<const Mailbox> open(Backend& device, std::shared_ptr<FaultRecord> record,
                                      std::shared_ptr<const CompiledKernel> kernel);

  /// Makes sure that the device has its FaultFlags.
  void prepare(Backend& device);
  /// The address of its FaultCount, which the first call allocates.
  DeviceAddress count_address(Backend& device);
  /// Of work that the host has cut short. It counts as a fault until it is thrown or withdrawn.
  void post(const std::exception_ptr& error);
  void withdraw(const std::exception_ptr& error);

  /// Throws if there is a fault that no call has thrown yet, and always once a kernel has trapped.
  void check() {
    FaultFlags& flags = *flags_.load(std::memory_order_acquire);
    // Another thread may lower the flag and raise it again round any one of these reads.
    if (read(flags.raised) != 0 || is_lowering_ || (read(flags.raised) | read(flags.trapped)) != 0)
      throw_unheard();
  }
  /// Whether a kernel has posted one that no call has thrown yet.
  bool is_raised() const { return read(flags_.load()->raised) != 0; }
  /// Also throws one that only other threads have been told of, unless it has been cleared.
  void check_for_this_thread();
  /// Runs a call into the device. If a kernel has crashed, a fault that it posted says why.
  auto explain_crash(const auto& call) {
    try {
      return call();
    } catch (const DeviceFault&) {
      check();
      throw;
    }
  }

  /// Brings the records up to date.
  void collect();
  /// Their faults have been thrown, or are to be forgotten.
  void dismiss(std::span<const std::shared_ptr<FaultRecord>> records);
  /// Also lets their instances launch again. Their launches have ended.
  void clear(std::span<const std::shared_ptr<FaultRecord>> records);
  /// Clears every instance that has failed, for every stream.
  void clear_failed();
  /// What `check` would throw, or nothing. It never waits for another thread.
  std::string unheard_message();

  /// Of the FaultFlags, or 0 while nothing on the device can fail.
  DeviceAddress flags_address() const { return flags_address_; }

  /// Whether a fault on the host's streams and in its graphs ends the context.
  std::atomic<bool> traps = true;

 private:
  struct Slot {
    FaultReport* report;
    DeviceAddress address;
    std::shared_ptr<FaultRecord> record{};  ///< Null while it is free.
    std::shared_ptr<const CompiledKernel> kernel{};
  };

  static uint32_t read(uint32_t& word) { return std::atomic_ref(word).load(); }

  /// Returns with the mutex held.
  std::unique_lock<std::mutex> reserve_slot(Backend& device);
  void close(size_t slot);
  void throw_unheard();
  // The mutex is held.
  void read_reports();
  void scan_slots();
  void note_heard(const std::shared_ptr<FaultRecord>& record);
  std::optional<FaultNotice> likeliest_cause() const;

  FaultFlags no_flags_{};
  std::atomic<FaultFlags*> flags_ = &no_flags_;
  std::atomic<DeviceAddress> flags_address_ = 0;
  std::atomic<bool> is_lowering_ = false;
  std::atomic<bool> has_heard_ = false;
  std::once_flag has_count_;
  std::mutex mutex_;
  std::vector<Slot> slots_;
  std::vector<size_t> free_slots_;
  std::vector<std::shared_ptr<FaultRecord>> unheard_;
  std::exception_ptr posted_;
  std::optional<FaultNotice> last_thrown_;
  std::shared_ptr<FaultRecord> last_heard_;
  std::set<std::thread::id> hearers_;
};

}  // namespace inlay::detail
