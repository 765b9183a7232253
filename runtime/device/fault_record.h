// What the host knows of one rank of an instance: whether it has failed, and how.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "inlay/runtime/device/allocation.h"
#include "inlay/runtime/kernel/fault_notice.h"

namespace inlay::detail {

/// The device and the streams share it with the instance, because a launch may still fail after its
/// instance is gone. It owns nothing on the device.
class FaultRecord {
 public:
  struct Latest {
    uint64_t count = 0;  ///< Of the faults so far.
    std::optional<FaultNotice> notice{};
    /// What `notice` was until it was cleared, for the streams that have yet to throw it.
    std::optional<FaultNotice> cleared{};
  };

  /// `footer` ends each message. `control_block` may be empty.
  FaultRecord(const std::shared_ptr<const CompiledKernel>& kernel, int rank, std::string footer,
              const std::shared_ptr<Allocation>& control_block,
              std::vector<std::weak_ptr<Allocation>> inboxes = {});

  void add(const Fault& fault);
  /// Takes the mark that a peer has left since this rank's kernel ended. The stream is idle.
  void read_mark(BackendStream& stream);
  Latest latest() const;

  /// The instance refuses to launch until it is cleared.
  bool has_failed() const { return has_failed_; }
  bool has_peers() const { return has_peers_; }
  /// For a launch that was cut short, or that only some ranks started.
  void distrust_semaphores();
  /// These two go back to the state before the first launch. The first waits for the device, and
  /// no peer's launch may be running.
  void zero_workspace() const;
  void clear();
  /// No stream is to throw what has been cleared.
  void forget();

  /// The ticket of the last launch outside a graph, or 0.
  std::atomic<int64_t> last_ticket = 0;
  /// The instance is gone and its launches have ended, so there will be no more faults.
  std::atomic<bool> is_closed = false;

 private:
  std::weak_ptr<const CompiledKernel> kernel_;
  int rank_;
  std::string footer_;
  std::weak_ptr<Allocation> control_block_;
  std::vector<std::weak_ptr<Allocation>> inboxes_;
  bool has_peers_;
  std::atomic<bool> has_failed_ = false;
  mutable std::mutex mutex_;
  Latest latest_;
};

}  // namespace inlay::detail
