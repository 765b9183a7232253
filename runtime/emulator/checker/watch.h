// The checker's view of one CTA and of its warps. The lanes of a warp are one actor.
// Asynchronous work is recorded with the moment at which a wait will find it over.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "inlay/runtime/emulator/checker/accumulator_watch.h"
#include "inlay/runtime/emulator/checker/barrier_watch.h"
#include "inlay/runtime/emulator/checker/checker.h"
#include "inlay/runtime/emulator/checker/recorder.h"
#include "inlay/runtime/emulator/checker/staleness.h"
#include "inlay/runtime/emulator/machine/access.h"

namespace inlay::emulator {

class WarpWatch final : public WarpObserver {
 public:
  WarpWatch(CtaWatch& cta, const Warp& warp);
  static WarpWatch& of(const Warp& warp) { return static_cast<WarpWatch&>(*warp.observer); }

  void access(AccessKind kind, const Location& location, size_t bytes) override;
  void fence() override;
  void fence_at_launch() override;
  void fence_proxy(Space space) override;
  void enter_body() override;
  void note(Note kind, uint64_t at, uint64_t bytes) override { staleness.note(kind, at, bytes); }
  void note(RegisterNote kind, int64_t buffer) override;
  void arrive(size_t id, bool opens_phase) override;
  void pass() override { acquire(named_phase_, event()); }
  void arrive_at_cluster() override;
  void pass_cluster() override { acquire(cluster_phase_, event()); }
  void start_load(const Location& mbarrier, int64_t bytes) override;
  void start_store(int lane, AccessKind write) override;
  void copy_from(uint64_t address, size_t bytes) override { copy_reads_->add(address, bytes); }
  void copy_to(uint64_t address, size_t bytes) override { copy_writes_->add(address, bytes); }
  void commit_stores(int lane) override { ++stores_.at(lane).committed; }
  void wait_for_stores(int lane, int64_t newest, bool reads_only) override;
  void start_async_copy(int lane) override;
  void wait_for_async_copies(LaneMask lanes, uint64_t last) override {
    see_async_copies(knowledge_, lanes, last);
  }
  void arrive_after_async_copies(const Location& mbarrier, LaneMask lanes, bool counts) override;
  void issue_wgmma(int issuers, Units a, Units b) override;
  void fence_wgmma() override { accumulators_.fence(); }
  void wait_for_wgmmas(uint64_t count) override;
  void touch_wgmma_registers() override { accumulators_.touch(warp_.instruction()); }

  CtaWatch& cta() const { return cta_; }
  Findings& findings() const { return findings_; }
  const Knowledge& knowledge() const { return knowledge_; }
  /// Something that the warp does now. It is atomic in the scope that its instruction has.
  Event event(const Instruction& instruction, AccessKind kind = AccessKind::read) const;
  Event event(AccessKind kind = AccessKind::read) const { return event(warp_.instruction(), kind); }

  /// `owner` is the CTA whose shared memory it is, or null for global memory.
  void record(const Event& event, CtaWatch* owner, uint64_t address, size_t bytes);

  // A relaxed release passes on what the last fence did; a relaxed acquire waits for the next.
  bool has_release(Order order) const { return is_release(order) || fenced_; }
  void release(Releases& to, const Event& event, Order order);
  void acquire(const std::shared_ptr<Releases>& from, const Event& event);
  void see(const Moment& moment) { knowledge_.see(moment); }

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
  Moment end_of_async_copy(int lane, uint64_t number);
  void see_async_copies(Knowledge& knowledge, LaneMask lanes, uint64_t last);
  void tick();

  CtaWatch& cta_;
  Findings& findings_;
  const Warp& warp_;
  std::set<int64_t> written_buffers_;  ///< Of those in registers.
  AccumulatorWatch accumulators_{*this};
  Moment now_;
  Knowledge knowledge_;
  std::optional<Fenced> fenced_;
  std::vector<std::shared_ptr<Releases>> glimpsed_;  ///< By relaxed reads, since the last fence.
  std::map<int, Stores> stores_;
  /// The first of an actor for each lane, since a thread can only wait for its own `cp.async`.
  std::optional<Actor> async_copies_;
  std::optional<Recorder> recorder_;  ///< Kept from one lane to the next.
  std::optional<Recorder> copy_reads_, copy_writes_;
  std::shared_ptr<Releases> named_phase_, cluster_phase_;  ///< Those that it last arrived in.
};

class CtaWatch {
 public:
  CtaWatch(Checker& checker, const CtaRecord& record, const Cta& cta);
  static CtaWatch& of(const Cta& cta) { return WarpWatch::of(cta.warps.front()).cta(); }

  /// The first of `count` new actors.
  Actor add_actors(uint32_t count);
  BarrierWatch& barrier_at(uint64_t offset);
  /// What is at an offset of its shared memory, as the event uses it.
  Place find(const Event& event, uint64_t offset) const;
  /// Checks that nobody is still using its memory, and returns all that its warps have seen.
  Clock exit() const;

  Checker& checker;
  const CtaRecord& record;
  std::deque<WarpWatch> warps;
  Shadow shared_memory;
  /// The latest access to that by each actor other than these warps.
  std::map<Actor, Sighting> visitors;
  bool has_used_atomics = false;                           ///< Relaxed ones, on global memory.
  std::array<std::shared_ptr<Releases>, 16> named_phases;  ///< Each barrier's open one.
  /// The cluster's first CTA keeps these. A warp is at most one phase ahead of another.
  std::array<std::shared_ptr<Releases>, 2> cluster_phases;
  /// The writes of a wgmma's operands, by its end, until all four warps have issued it.
  std::map<std::pair<Actor, uint32_t>, std::vector<Sighting>> wgmma_sources;

 private:
  uint32_t slots_;
  std::map<uint64_t, BarrierWatch> barriers_;
};

}  // namespace inlay::emulator
