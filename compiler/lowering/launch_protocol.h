// Semaphores and remote memory, and the protocol over the ControlBlock that keeps them right from
// one launch to the next without the host.
//
// On entry, a rank tells every rank that it has entered this launch, and so has left the last.
// Nobody touches a peer's memory or semaphores before hearing that, along with a digest of the
// peer's call that equals its own. On exit, once all peers have entered, no signal of the last
// launch can still be on its way, so that launch's bank of counters is cleared for the next. The
// last CTA to leave advances the epoch. If ranks touch each other's operands, or read each
// other's scratch, it also waits until all are done, so that a finished launch has no access
// outstanding. The epoch and the clearing use plain loads and stores, so that the checker proves
// all this.
//
// Ranks may share a GPU, where the early CTAs of an overlapping launch could take the SMs that a
// peer needs. So a CTA lets that launch start only if it sees that all ranks' CTAs have started.
//
// The host cannot see when graphs run. So each CTA also leaves its launch's id in the
// ControlBlock on entry, and on exit looks there for another launch's, and for any rank's fault.
#pragma once

#include "inlay/compiler/lowering/device_checks.h"

namespace inlay::ir {

class LaunchProtocol {
 public:
  LaunchProtocol(Emitter& emitter, DeviceChecks& checks, FaultReporter& faults);
  /// These two emit nothing unless the kernel has scratch, semaphores or remote views.
  void enter();
  void leave();
  /// Takes each op of the kernel's body in turn. Entering is told to the peers as late as may be,
  /// since it takes a warp a microsecond or more, which the CTA's first barrier would wait for.
  void greet_before(Operation* op);
  void await_ranks();
  /// Set while the ops that are lowered come after an `await_ranks` of their warpgroup.
  bool has_met_ranks = false;

  /// Checks a rank of the kernel, and waits until it has entered. A rank that must not be touched
  /// gives this one instead. Null passes through.
  Value reach(Value rank);

  void signal(SignalOp op);
  void await(AwaitOp op);
  void claim(ClaimOp op);
  void peek(PeekOp op);
  void draw(DrawOp op);

 private:
  /// A semaphore's index in its bank, and whether it exists.
  struct Counter {
    Value index;
    Value exists;
  };

  Value epoch() { return b_.load_slot(epoch_); }
  bool has_dynamic_semaphores() const { return !b_.launch.dynamic_semaphores.empty(); }
  Value load_epoch();
  Value control_block(Value rank = {});
  Value bank(Value control, Value epoch);
  Counter locate(const View& view);
  /// In this launch's bank.
  Value address_of(const Counter& counter, Value rank = {});

  void greet();
  void tell_if_resident();
  void pass_on_earlier_fault();
  /// The same in all CTAs of a launch, and different in another launch of the instance.
  Value launch_id();
  /// Returns how many CTAs left before this one.
  Value count_cta();
  void finish_launch();
  void finish_ticket(Value ticket);
  void report_if_failed(Value failed_rank);

  /// Where `owner`, or for null this rank, hears that `speaker` has entered.
  Value entry_address(Value owner, Value speaker, Value epoch);
  Value entry_word(Value epoch);
  /// Returns whether it has entered, with the same call.
  Value await_entry(Value rank);
  /// Of the word for `speaker` in one of the ControlBlock's arrays.
  Value word_address(size_t array, Value owner, Value speaker);
  void await_done(Value rank);

  Emitter& b_;
  DeviceChecks& checks_;
  FaultReporter& faults_;
  int64_t ranks_ = 1;  // That talk to each other.
  bool waits_until_done_ = false;
  bool has_greeted_ = false;
  DenseMap<Operation*, int64_t> first_counters_;
  Value epoch_;          // A slot. Null when the kernel needs no protocol.
  Value entered_peers_;  // A slot with a bit for each rank that this thread has seen enter.
};

}  // namespace inlay::ir
