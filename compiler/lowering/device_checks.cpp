#include "inlay/compiler/lowering/device_checks.h"

#include "inlay/compiler/lowering/barriers.h"

namespace inlay::ir {

using inlay::detail::ControlBlock;
using inlay::detail::FaultKind;

namespace {

// Far longer than a copy takes, so that no block exits under one that is still on its way.
constexpr int64_t grace_ns = 1'000'000;

}  // namespace

DeviceChecks::DeviceChecks(Emitter& emitter) : b_(emitter) {
  const bool waits =
      b_.kernel.walk([](WaitOp) { return WalkResult::interrupt(); }).wasInterrupted();
  if (waits && b_.options.watchdog == Watchdog::debug) is_lost_ = b_.create_slot(b_.getI1Type(), 0);
}

void DeviceChecks::leave() {
  if (!is_lost_) return;
  sync_block(b_);
  b_.ptx_if(b_.load_slot(is_lost_), fmt::format("nanosleep.u32 {};", grace_ns));
}

Value DeviceChecks::report(const Fault& fault, Value seen) {
  const Value control = control_block();
  const Value is_first = claim(control, fault.kind);
  const auto record = [&](size_t offset, Value value) {
    b_.ptx_if(
        is_first,
        fmt::format("st.global.b{} [$0+{}], $1;", value.getType().getIntOrFloatBitWidth(), offset),
        {control, value});
  };
  const auto widen = [&](Value value) {
    return value.getType().isInteger(64) ? value
                                         : b_.createOrFold<arith::ExtSIOp>(b_.getI64Type(), value);
  };
  record(offsetof(ControlBlock, fault_site), b_.int32(b_.call_site_index()));
  record(offsetof(ControlBlock, fault_block), b_.special_register("ctaid.x"));
  record(offsetof(ControlBlock, fault_subject), fault.subject);
  record(offsetof(ControlBlock, fault_expected), widen(fault.expected));
  record(offsetof(ControlBlock, fault_seen), widen(seen));
  return is_first;
}

void DeviceChecks::report_deadline(const Fault& fault, Value seen) {
  const Value is_first = report(fault, seen);
  if (!b_.launch.waits_for_peers) return;
  b_.when(is_first, [&] {
    b_.repeat(b_.int64(0), b_.kernel.axis_size(Level::rank), 1, [&](Value rank) {
      claim(b_.parameter(Emitter::ParameterKind::control_block, 0, rank), FaultKind::abandoned);
    });
  });
}

void DeviceChecks::spin(const Fault& fault, function_ref<Poll()> poll) {
  if (b_.options.watchdog == Watchdog::off) return poll_until(poll, nullptr, nullptr);
  const auto keeps_trying = [&](Value waited) {
    const Value has_time = b_.within(waited, b_.parameter(Emitter::ParameterKind::deadline));
    return b_.bit_and(is_healthy(), has_time);
  };
  poll_until(poll, keeps_trying, [&](const Poll& last) { report_deadline(fault, last.seen); });
}

void DeviceChecks::check(AssertOp op) {
  const Fault fault{FaultKind::assertion, message_index(op.getMessage().str()), b_.int64(0)};
  b_.when(b_.negate(b_.scalar(op.getCondition())), [&] { report(fault, b_.int64(0)); });
}

void DeviceChecks::wait(WaitOp op) {
  if (!is_lost_) return lower(b_, op);
  const auto keeps_trying = [&](Value waited) {
    // A little longer than a semaphore's, which is the likelier cause if both are waited for.
    const Value deadline = b_.parameter(Emitter::ParameterKind::deadline);
    const Value has_time = b_.within(waited, b_.add(deadline, b_.shr(deadline, 3)));
    return b_.bit_or(b_.within(waited, grace_ns), b_.bit_and(is_healthy(), has_time));
  };
  const auto give_up = [&](const Poll& last) {
    const Value offset = b_.sub(b_.shared_address(op.getBarrier()), b_.shared_base());
    report_deadline({FaultKind::barrier_deadline, offset, b_.scalar(op.getParity())}, last.seen);
    b_.store_slot(is_lost_, b_.truth(true));
  };
  unless_lost([&] {
    poll_until([&] { return Poll{try_wait(b_, op), b_.int32(0)}; }, keeps_trying, give_up);
    b_.store_slot(is_lost_, b_.ptx_value("vote.sync.any.pred $0, $1, -1;", b_.load_slot(is_lost_),
                                         b_.getI1Type()));
  });
}

void DeviceChecks::check_bounds(Operation* op) {
  if (b_.options.watchdog != Watchdog::debug || is_view(op)) return;
  for (const Value operand : op->getOperands()) {
    const auto type = dyn_cast<RefType>(operand.getType());
    if (!type || (type.getSpace() == Space::global && !type.holds_data())) continue;
    const View view(operand);
    for (const int64_t dim : llvm::seq(std::ssize(view.cuts))) {
      // A slice of global memory may overhang, and so is never wrong.
      if (type.getSpace() == Space::shared || !view.view_dim(dim)) check_bounds(view, dim);
    }
  }
}

void DeviceChecks::check_bounds(const View& view, int64_t dim) {
  for (const View::Bound& bound : view.open_bounds(dim, b_.facts)) {
    // A position may lie in the part of a global slice that overhangs.
    if (isa<OperandOp>(view.root) && bound.starts.size() > 1) continue;
    const Value size = view.cuts[dim].back().size;
    const Value limit =
        bound.size ? b_.scalar(bound.size) : b_.int64(view.root_type().getShape()[dim]);
    const Value last = b_.sub(limit, size ? b_.scalar(size) : b_.int64(1));
    const Value start = b_.sum(bound.starts, 64);
    const Value subject =
        message_index(fmt::format("it takes dimension {} of {}'{}'", dim,
                                  bound.is_root ? "" : "a slice of ", label_of(view.root)));
    b_.when(b_.bit_or(b_.lt(start, 0), b_.lt(last, start)),
            [&] { report({FaultKind::out_of_bounds, subject, last}, start); });
  }
}

void DeviceChecks::unless_lost(function_ref<void()> body) {
  is_lost_ ? b_.when(b_.negate(b_.load_slot(is_lost_)), body) : body();
}

Value DeviceChecks::claim(Value control, FaultKind kind) {
  const std::string swap =
      fmt::format("atom.relaxed.{}.global.cas.b32 $0, [$1+{}], 0, {};", scope(),
                  offsetof(ControlBlock, fault), static_cast<uint32_t>(kind));
  return b_.eq(b_.ptx_value(swap, control, b_.getI32Type()), 0);
}

Value DeviceChecks::is_healthy() {
  const std::string load =
      fmt::format("ld.relaxed.{}.global.b32 $0, [$1+{}];", scope(), offsetof(ControlBlock, fault));
  return b_.eq(b_.ptx_value(load, control_block(), b_.getI32Type()), 0);
}

void DeviceChecks::poll_until(function_ref<Poll()> poll, function_ref<Value(Value)> keeps_trying,
                              function_ref<void(const Poll&)> give_up) {
  const auto now = [&] { return b_.ptx_value("mov.u64 $0, %globaltimer;", {}, b_.getI64Type()); };
  // The first look usually succeeds, and then neither the clock nor the fault word is read.
  b_.when(b_.negate(poll().is_done), [&] {
    const Value start = keeps_trying ? now() : Value();
    const SmallVector<Type> types{b_.getI1Type(), b_.getI32Type()};
    auto loop = scf::WhileOp::create(b_, types, ValueRange());
    b_.createBlock(&loop.getBefore());
    const Poll look = poll();
    Value goes_on = b_.negate(look.is_done);
    if (keeps_trying) goes_on = b_.bit_and(goes_on, keeps_trying(b_.sub(now(), start)));
    scf::ConditionOp::create(b_, goes_on, ValueRange{look.is_done, look.seen});
    b_.createBlock(&loop.getAfter(), {}, types, {b_.getLoc(), b_.getLoc()});
    scf::YieldOp::create(b_);
    b_.setInsertionPointAfter(loop);
    const Poll last{loop.getResult(0), loop.getResult(1)};
    if (keeps_trying) b_.when(b_.negate(last.is_done), [&] { give_up(last); });
  });
}

Value DeviceChecks::message_index(const std::string& message) {
  std::vector<std::string>& messages = b_.launch.assertions;
  const int64_t index = llvm::find(messages, message) - messages.begin();
  if (index == std::ssize(messages)) messages.push_back(message);
  return b_.int32(index);
}

}  // namespace inlay::ir
