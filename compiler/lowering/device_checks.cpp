#include "inlay/compiler/lowering/device_checks.h"

#include "llvm/Support/SaveAndRestore.h"

#include "inlay/compiler/lowering/barriers.h"

namespace inlay::ir {

using inlay::detail::FaultKind;

namespace {

// A millisecond: far longer than a copy takes, so that no CTA exits under one on its way.
constexpr int64_t grace_ns = 1 << 20;
// A barrier's wait looks at host memory for this long in each such period. A try takes 4 us.
constexpr int64_t look_ns = 1 << 14;

bool waits_for_barriers(Operation* root) { return has_op(root, llvm::IsaPred<WaitOp, TestOp>); }

// A loop that tests a barrier and changes only variables is a wait by another name.
bool only_polls(RepeatOp loop) {
  const auto does_work = [](Operation* op) {
    return isa<WaitOp>(op) || llvm::any_of(effects_of(op).uses, [&](const Use& use) {
             return use.writes && ref_type(use.ref()).holds_data() &&
                    ref_type(use.ref()).getSpace() != Space::variable;
           });
  };
  return has_op(loop, llvm::IsaPred<TestOp>) && !has_op(loop, does_work);
}

}  // namespace

DeviceChecks::DeviceChecks(Emitter& emitter, FaultReporter& faults) : b_(emitter), faults_(faults) {
  if (b_.options.watchdog != Watchdog::off && waits_for_barriers(b_.kernel)) {
    is_lost_ = b_.create_slot(b_.getI1Type(), 0);
  }
}

// Threads that exit count as having arrived, so the others pay nothing for this.
void DeviceChecks::leave() {
  if (!is_lost_) return;
  b_.when(b_.load_slot(is_lost_), [&] {
    if (b_.launch.cluster_size > 1) b_.ptx("barrier.cluster.arrive; barrier.cluster.wait;");
    b_.ptx(fmt::format("nanosleep.u32 {};", grace_ns));
  });
}

void DeviceChecks::spin(const Fault& fault, function_ref<Poll()> poll) {
  const auto keeps_trying = [&](Value waited) {
    const Value is_healthy = b_.eq(faults_.failed_rank(), 0);
    return waited ? b_.bit_and(is_healthy, is_in_time(waited)) : is_healthy;
  };
  // The first look usually succeeds, and then neither the clock nor the fault word is read.
  b_.when(b_.negate(poll().is_done), [&] {
    poll_until(poll, keeps_trying, [&](const Poll& last) { faults_.report(fault, last.seen); });
  });
}

void DeviceChecks::check(AssertOp op) {
  const auto shown = [&](size_t at) {
    return at < op.getShown().size() ? b_.scalar(op.getShown()[at]) : b_.int64(0);
  };
  const Fault fault{op.getShown().empty() ? FaultKind::assertion : FaultKind::assertion_with_values,
                    message_index(op.getMessage()), shown(1)};
  b_.when(b_.negate(b_.scalar(op.getCondition())), [&] { faults_.report(fault, shown(0)); });
}

void DeviceChecks::check(CheckIndexOp op) {
  const Value index = b_.scalar(op.getIndex());
  const Value last = b_.scalar(op.getLast());
  const Fault fault{FaultKind::out_of_bounds, message_index(op.getSubject()), last};
  b_.when(b_.bit_or(b_.lt(index, 0), b_.lt(last, index)), [&] { faults_.report(fault, index); });
}

void DeviceChecks::wait(WaitOp op) {
  if (!is_lost_) return lower(b_, op);
  // A lost warp is let out by the second try. A test before that would be merged with the first
  // try's, which every wait takes.
  const auto poll = [&] {
    const Value is_lost = b_.load_slot(is_lost_);
    const Value has_ended = try_wait(b_, op, b_.select(is_lost, b_.int32(0), grace_ns));
    return Poll{b_.bit_or(has_ended, is_lost), b_.int32(0)};
  };
  const auto keeps_trying = [&](Value waited) {
    const Value looks =
        b_.bit_and(b_.ge(waited, grace_ns), b_.within(b_.bit_and(waited, grace_ns - 1), look_ns));
    const Value has_time = b_.bit_or(b_.within(waited, grace_ns), is_in_time(waited, 1));
    return b_.bit_and(has_time, b_.negate(faults_.is_stalled(looks)));
  };
  const auto give_up = [&](const Poll& last) {
    const Value offset = b_.sub(b_.shared_address(op.getBarrier()), b_.shared_base());
    faults_.report({FaultKind::barrier_deadline, offset, b_.scalar(op.getParity())}, last.seen);
    faults_.set_stalled();
    b_.store_slot(is_lost_, b_.truth(true));
  };
  b_.when(b_.negate(try_wait(b_, op)), [&] { poll_until(poll, keeps_trying, give_up); });
}

void DeviceChecks::enter(RepeatOp loop) {
  const Watchdog watchdog = b_.options.watchdog;
  if (watchdog == Watchdog::debug || (watchdog == Watchdog::on && only_polls(loop)))
    loop_starts_[loop] = now();
}

// What a lost warp reads is stale, and may never end its loop. A warpgroup's warps leave together.
Value DeviceChecks::continues(ContinueIfOp end) {
  const Value goes_on = b_.scalar(end.getCondition());
  Value stops = b_.truth(false);
  if (is_lost_ && waits_for_barriers(end->getParentOp())) stops = b_.load_slot(is_lost_);
  // A lost warp never makes the arrival that the loop tests for.
  if (is_lost_ && faults_.has_control_block() && has_op(end->getParentOp(), llvm::IsaPred<TestOp>))
    stops = b_.bit_or(stops, faults_.is_stalled(b_.ne(faults_.failed_rank(), 0)));
  if (const Value start = loop_starts_.lookup(end->getParentOp())) {
    const Value is_late = b_.bit_and(goes_on, b_.negate(is_in_time(b_.sub(now(), start), 2)));
    const Fault fault{FaultKind::loop_deadline, b_.int32(0), b_.int64(0)};
    b_.when(is_late, [&] { faults_.report(fault, b_.int64(0)); });
    stops = b_.bit_or(is_late, stops);
  }
  if (matchPattern(stops, m_Zero())) return goes_on;
  return b_.bit_and(goes_on, b_.negate(any_in_warpgroup(b_, stops)));
}

void DeviceChecks::unless_lost(function_ref<void()> body) {
  if (!is_lost_) return body();
  const Value is_in_step = b_.negate(b_.load_slot(is_lost_));
  Emitter::Thread thread = b_.thread;
  thread.is_in_step = is_in_step;
  thread.leads_warp = b_.bit_and(thread.leads_warp, is_in_step);
  thread.leads_warpgroup = b_.bit_and(thread.leads_warpgroup, is_in_step);
  const llvm::SaveAndRestore<Emitter::Thread> gated(b_.thread, thread);
  body();
}

Value DeviceChecks::now() { return b_.reread_register("globaltimer", 64); }

// A longer deadline would be computed ahead of the wait's loop, and held in registers.
Value DeviceChecks::is_in_time(Value waited, int64_t free_eighths) {
  const Value counted = b_.sub(waited, b_.mul(b_.shr(waited, 3), free_eighths));
  return b_.within(counted, b_.parameter(Emitter::ParameterKind::deadline));
}

void DeviceChecks::poll_until(function_ref<Poll()> poll, function_ref<Value(Value)> keeps_trying,
                              function_ref<void(const Poll&)> give_up) {
  const Value start = b_.options.watchdog == Watchdog::off ? Value() : now();
  const SmallVector<Type> types{b_.getI1Type(), b_.getI32Type()};
  auto loop = scf::WhileOp::create(b_, types, ValueRange());
  b_.createBlock(&loop.getBefore());
  const Poll look = poll();
  const Value waited = start ? b_.sub(now(), start) : Value();
  scf::ConditionOp::create(b_, b_.bit_and(b_.negate(look.is_done), keeps_trying(waited)),
                           ValueRange{look.is_done, look.seen});
  b_.createBlock(&loop.getAfter(), {}, types, {b_.getLoc(), b_.getLoc()});
  scf::YieldOp::create(b_);
  b_.setInsertionPointAfter(loop);
  const Poll last{loop.getResult(0), loop.getResult(1)};
  b_.when(b_.negate(last.is_done), [&] { give_up(last); });
}

}  // namespace inlay::ir
