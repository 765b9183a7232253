// The checker's view of one block and of its warps. Instructions tell their warp's watch what they
// do. The lanes of a warp are one actor.
//
// Asynchronous work is recorded when it is issued, with the moment at which a wait will find it
// over. So what is found does not depend on when the emulator happens to perform it.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "inlay/runtime/emulator/checker/accumulator_watch.h"
#include "inlay/runtime/emulator/checker/barrier_watch.h"
#include "inlay/runtime/emulator/checker/checker.h"
#include "inlay/runtime/emulator/checker/recorder.h"
#include "inlay/runtime/emulator/checker/staleness.h"

namespace inlay::emulator {

class WarpWatch {
 public:
  WarpWatch(BlockWatch& block, int index);

  BlockWatch& block() const { return block_; }
  const Knowledge& knowledge() const { return knowledge_; }
  /// Something that the warp does now. It is atomic in the scope that its instruction has.
  Event event(const Instruction& instruction, AccessKind kind = AccessKind::read) const;

  /// `owner` is the block whose shared memory it is, or null for global memory.
  void access(const Event& event, BlockWatch* owner, uint64_t address, size_t bytes);

  // A relaxed release passes on what the last fence did; a relaxed acquire waits for the next.
  bool has_release(Order order) const { return is_release(order) || fenced_; }
  void release(Releases& to, const Event& event, Order order);
  void acquire(const std::shared_ptr<Releases>& from, const Event& event, Order order);
  void see(const Moment& moment) { knowledge_.see(moment); }
  void fence(const Instruction& instruction);
  /// For `Space::generic`, of both global and shared memory.
  void fence_proxy(Space space);

  /// The read or the write of a store that the lane issues now.
  Event store(const Instruction& instruction, int lane, AccessKind kind);
  void commit_stores(int lane);
  void wait_for_stores(int lane, int64_t newest, bool reads_only);

  /// The read of its operands by the warpgroup's wgmma with this number.
  Event wgmma(const Instruction& instruction, uint64_t number) const;
  void wait_for_wgmmas(uint64_t count);

  AccumulatorWatch accumulators;
  Staleness staleness;

 private:
  /// A thread's stores are two actors: their reads, and in the next slot their writes.
  struct Stores {
    Actor reads{};
    uint32_t committed = 0;
  };

  struct Fenced {
    Knowledge knowledge{};
    Event fence{};
  };

  static bool is_release(Order order) { return order == Order::release || order == Order::acq_rel; }
  Actor tensor_cores(int warp) const;
  void tick();

  BlockWatch& block_;
  Moment now_;
  Knowledge knowledge_;
  std::optional<Fenced> fenced_;
  std::vector<std::shared_ptr<Releases>> glimpsed_;  ///< By relaxed reads, since the last fence.
  std::map<int, Stores> stores_;
  std::optional<Recorder> recorder_;  ///< Kept from one lane to the next.
};

class BlockWatch {
 public:
  BlockWatch(Checker& checker, const BlockRecord& record, size_t warp_count);

  /// The first of `count` new actors.
  Actor add_actors(uint32_t count);
  BarrierWatch& barrier_at(uint64_t offset);
  /// What is at an offset of shared memory, or for no owner at a global address.
  static Place find(const BlockWatch* owner, const Event& event, uint64_t address,
                    Checker& checker);
  /// Checks that nobody is still using its memory, and returns all that its warps have seen.
  Clock exit() const;

  Checker& checker;
  const BlockRecord& record;
  std::deque<WarpWatch> warps;
  Shadow shared_memory;
  /// The latest access to that by each actor other than these warps.
  std::map<Actor, Sighting> visitors;
  bool has_used_atomics = false;  ///< Relaxed ones, on global memory.

 private:
  uint32_t slots_;
  std::map<uint64_t, BarrierWatch> barriers_;
};

}  // namespace inlay::emulator
