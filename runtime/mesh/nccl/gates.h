// Makes sure on the GPU that the ranks are in the same call, which the hosts cannot in a replay.
//
// NCCL does not check that: ranks that differ hang, get garbage or write past a peer's buffer. So
// each call starts with a vote of a fixed size. A ballot holds the hash of the call and its
// complement, and an all-reduce takes the maximum of each in place. They are still complements
// exactly if all ranks had the same hash. A gate, which is a kernel of one thread, then holds the
// stream unless they are. It also holds it after a fault on its device that the host has not heard
// of, so that what a failed kernel wrote does not go to the peers.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "inlay/runtime/device/backend.h"

namespace inlay::detail::nccl {

class Gates {
 public:
  struct Ballot {
    uint64_t hash;
    uint64_t complement;

    bool is_split() const { return hash != ~complement; }
  };

  /// What a gate and the host tell each other.
  struct Signals {
    enum Order : uint64_t { hold, go_on, stop_graphs };

    uint64_t split_ballot;  ///< Its address, once a gate holds.
    uint64_t order;
    uint64_t has_failed = 0;
    uint64_t fault_count = 0;  ///< The address of the device's FaultCount.
  };

  /// It takes a ballot's address, the signals' address, the order at which it traps, and the
  /// address of the device's FaultFlags.
  static std::shared_ptr<const CompiledKernel> kernel();
  /// It takes the signals' address.
  static std::shared_ptr<const CompiledKernel> counting_kernel();

  explicit Gates(Backend& device);

  // One thread at a time calls these four.

  /// In pinned memory. It stays, since a graph may use it.
  Ballot* ballot_for(std::string_view claim);
  /// After the ballot's all-reduce.
  void enqueue(const Ballot* ballot, BackendStream& stream, bool is_capturing) const;
  /// After a collective: it traps after `fail`, since an abort leaves the results wrong.
  void enqueue_trap_if_failed(BackendStream& stream) const;
  /// On a stream that does not trap, it tells later kernels to look at the FaultFlags instead.
  void enqueue_count_if_failed(BackendStream& stream) const;

  // These three do not call the driver.

  /// Throws PeerError if a gate holds.
  void check(int rank) const;
  /// Before any rank may abort.
  void fail() const;
  /// From now on, no gate holds. After a split vote, those in graphs trap.
  void open(bool is_known_split) const;

 private:
  Signals& signals() const { return *reinterpret_cast<Signals*>(signals_.get()); }
  void add_page();

  Backend& device_;
  std::unique_ptr<BackendModule> module_;
  std::unique_ptr<BackendModule> counting_module_;
  std::shared_ptr<std::byte> signals_;
  std::vector<std::shared_ptr<std::byte>> pages_;
  mutable std::mutex mutex_;
  std::map<std::string, Ballot*, std::less<>> ballots_;
};

}  // namespace inlay::detail::nccl
