#include "inlay/compiler/lowering/launch_protocol.h"

#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/lowering/barriers.h"

namespace inlay::ir {

using inlay::detail::ControlBlock;
using inlay::detail::FaultKind;

namespace {

constexpr int64_t counter_bytes = sizeof(uint32_t);

// The declaration that `op` reaches on another rank, if it is a remote view or a map of one.
Operation* remote_root(Operation* op) {
  auto map = dyn_cast<TensorMapOp>(op);
  return isa<RemoteOp>(op) || (map && map.getOfEveryRank()) ? View(op->getOperand(0)).root
                                                            : nullptr;
}

}  // namespace

LaunchProtocol::LaunchProtocol(Emitter& emitter)
    : b_(emitter), ranks_(b_.kernel.axis_size(Level::rank)), scope_(ranks_ > 1 ? "sys" : "gpu") {
  bool is_needed = false;
  b_.kernel.walk([&](Operation* op) {
    Operation* remote = remote_root(op);
    is_needed |= isa<SignalOp, AwaitOp, DrawOp>(op) || remote != nullptr;
    b_.launch.needs_residency |= isa<AwaitOp>(op);
    auto operand = dyn_cast_or_null<OperandOp>(remote);
    shares_operands_ |= ranks_ > 1 && operand && operand.getAccess() != Access::scratch;
  });
  if (!is_needed) return;
  b_.launch.waits_for_peers = ranks_ > 1;
  for (SemaphoresOp array : b_.kernel.getOps<SemaphoresOp>()) {
    const int64_t count = ShapedType::getNumElements(array.getType().getShape());
    b_.launch.semaphores.push_back(
        {array.getLabel().str(), bank_size_, count, author_line(array.getLoc())});
    first_counters_[array] = bank_size_;
    bank_size_ += count;
  }

  epoch_ = load("relaxed", b_.add(control_block(), offsetof(ControlBlock, epoch)));
  if (ranks_ == 1) return;
  entered_peers_ = b_.create_slot(b_.getI32Type(), 0);
  // The first block may have to wait for room, unless all of them are resident.
  const Value speaks =
      b_.launch.needs_residency ? b_.eq(b_.special_register("ctaid.x"), 0) : b_.truth(true);
  b_.when(b_.bit_and(b_.lt(b_.thread.index, ranks_), speaks),
          [&] { announce(b_.resize(b_.thread.index, 64), Stage::entered); });
}

void LaunchProtocol::leave() {
  if (!epoch_) return;
  const Value is_first_block = b_.eq(b_.special_register("ctaid.x"), 0);
  if (ranks_ > 1) {
    b_.when(b_.bit_and(is_first_block, b_.lt(b_.thread.index, ranks_)),
            [&] { await_peer(b_.resize(b_.thread.index, 64), Stage::entered); });
  }
  if (shares_operands_) b_.ptx_if(b_.thread.leads_warpgroup, "cp.async.bulk.wait_group 0;");
  sync_block(b_);
  b_.when(is_first_block, [&] {
    const Value next_bank = bank(control_block(), b_.add(epoch_, 1));
    b_.repeat(b_.thread.index, bank_size_, b_.launch.threads, [&](Value counter) {
      b_.ptx(fmt::format("st.relaxed.{}.global.b32 [$0], 0;", scope_),
             b_.add(next_bank, b_.resize(b_.mul(counter, counter_bytes), 64)));
    });
  });
  b_.when(b_.eq(b_.thread.index, 0), [&] {
    // `inc` wraps to zero at the last block, ready for the next launch.
    const Value last = b_.sub(b_.special_register("nctaid.x"), 1);
    const Value finished = b_.ptx_value(
        "atom.acq_rel.gpu.global.inc.u32 $0, [$1], $2;",
        {b_.add(control_block(), offsetof(ControlBlock, finished_blocks)), last}, b_.getI32Type());
    b_.when(b_.eq(finished, last), [&] { finish_launch(); });
  });
}

void LaunchProtocol::finish_launch() {
  b_.ptx("st.relaxed.gpu.global.b32 [$0], $1;",
         {b_.add(control_block(), offsetof(ControlBlock, epoch)), b_.add(epoch_, 1)});
  if (!shares_operands_) return;
  b_.repeat(b_.int64(0), ranks_, 1, [&](Value rank) { announce(rank, Stage::done); });
  b_.repeat(b_.int64(0), ranks_, 1, [&](Value rank) { await_peer(rank, Stage::done); });
}

Value LaunchProtocol::reach(Value rank) {
  if (!rank) return {};
  Value peer = b_.scalar(rank);
  if (!b_.facts.of(rank).is_between(0, ranks_ - 1)) {
    const Value exists = b_.within(peer, ranks_);
    b_.when(b_.negate(exists),
            [&] { report({FaultKind::no_such_rank, b_.int32(0), b_.int64(ranks_)}, peer); });
    peer = b_.select(exists, peer, b_.parameter(Emitter::ParameterKind::rank));
  }
  if (ranks_ == 1) return peer;
  const Value known = b_.load_slot(entered_peers_);
  const Value bit = b_.shl(b_.int32(1), b_.resize(peer, 32));
  b_.when(b_.eq(b_.bit_and(known, bit), 0), [&] {
    await_peer(peer, Stage::entered);
    b_.ptx("fence.proxy.async.global;");
    b_.store_slot(entered_peers_, b_.bit_or(known, bit));
  });
  return peer;
}

void LaunchProtocol::signal(SignalOp op) {
  const View view(op.getSemaphore());
  const Value control = control_block(reach(view.peer));
  const Counter counter = locate(view);
  b_.ptx_if(b_.bit_and(b_.thread.leads_warpgroup, counter.exists),
            fmt::format("red.release.{}.global.add.u32 [$0], $1;", scope_),
            {b_.add(bank(control, epoch_), b_.mul(counter.index, counter_bytes)),
             b_.scalar(op.getAmount())});
}

void LaunchProtocol::await(AwaitOp op) {
  const Counter counter = locate(View(op.getSemaphore()));
  const Value address = b_.add(bank(control_block(), epoch_), b_.mul(counter.index, counter_bytes));
  const Value wanted = b_.scalar(op.getValue());
  const auto poll = [&]() -> Poll {
    const Value seen = load("acquire", address);
    const Value is_enough = b_.ge(seen, wanted);
    if (!op.getDecrement()) return {is_enough, seen};
    // Another waiter may take the count first.
    const Value swapped =
        b_.ptx_if(is_enough,
                  fmt::format("atom.acquire.{}.global.cas.b32 $0, [$1], $2, $3;", scope_),
                  {address, seen, b_.sub(seen, wanted)}, b_.getI32Type())
            .front();
    return {b_.bit_and(is_enough, b_.eq(swapped, seen)), seen};
  };
  b_.when(b_.bit_and(b_.thread.leads_warpgroup, counter.exists), [&] {
    spin({FaultKind::semaphore_deadline, b_.resize(counter.index, 32), wanted}, poll);
  });
}

void LaunchProtocol::draw(DrawOp op) {
  const Counter counter = locate(View(op.getSemaphore()));
  const Value address = b_.add(bank(control_block(), epoch_), b_.mul(counter.index, counter_bytes));
  const Value count =
      b_.ptx_if(b_.bit_and(b_.thread.leads_warpgroup, counter.exists),
                "atom.relaxed.gpu.global.add.u32 $0, [$1], 1;", address, b_.getI32Type())
          .front();
  hand_to_cluster(b_, count, op.getSlot(), op.getBarrier());
}

void LaunchProtocol::check(AssertOp op) {
  std::vector<std::string>& messages = b_.launch.assertions;
  const int64_t index = llvm::find(messages, op.getMessage()) - messages.begin();
  if (index == std::ssize(messages)) messages.push_back(op.getMessage().str());
  b_.when(b_.negate(b_.scalar(op.getCondition())),
          [&] { report({FaultKind::assertion, b_.int32(index), b_.int64(0)}, b_.int64(0)); });
}

Value LaunchProtocol::control_block(Value rank) {
  return b_.parameter(Emitter::ParameterKind::control_block, 0, rank);
}

Value LaunchProtocol::load(const char* order, Value address) {
  return b_.ptx_value(fmt::format("ld.{}.{}.global.b32 $0, [$1];", order, scope_), address,
                      b_.getI32Type());
}

Value LaunchProtocol::bank(Value control, Value epoch) {
  const Value offset = b_.mul(b_.resize(b_.bit_and(epoch, 1), 64), bank_size_ * counter_bytes);
  return b_.add(control, b_.add(offset, sizeof(ControlBlock)));
}

LaunchProtocol::Counter LaunchProtocol::locate(const View& view) {
  Counter counter{b_.int64(0), b_.truth(true)};
  for (auto [dim, size] : llvm::enumerate(view.root_type().getShape())) {
    const auto root_dim = static_cast<int64_t>(dim);
    counter.index = b_.add(b_.mul(counter.index, size), b_.sum(view.starts(root_dim), 64));
    for (const View::Bound& bound : view.open_bounds(root_dim, b_.facts)) {
      const Value position = b_.sum(bound.starts, 64);
      const Value limit = bound.size ? b_.max(b_.scalar(bound.size), 0) : b_.int64(size);
      const Value exists = b_.within(position, limit);
      b_.when(b_.negate(exists),
              [&] { report({FaultKind::no_such_semaphore, b_.int32(0), limit}, position); });
      counter.exists = b_.bit_and(exists, counter.exists);
    }
  }
  counter.index = b_.add(counter.index, first_counters_.at(view.root));
  return counter;
}

// A trap would poison the host's context, and make ptxas wait for every wgmma that could reach it.
void LaunchProtocol::report(const Fault& fault, Value seen) {
  const Value control = control_block();
  const Value earlier =
      b_.ptx_value(fmt::format("atom.relaxed.gpu.global.cas.b32 $0, [$1+{}], 0, {};",
                               offsetof(ControlBlock, fault), static_cast<uint32_t>(fault.kind)),
                   control, b_.getI32Type());
  const Value is_first = b_.eq(earlier, 0);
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
}

void LaunchProtocol::spin(const Fault& fault, function_ref<Poll()> poll) {
  const auto now = [&] { return b_.ptx_value("mov.u64 $0, %globaltimer;", {}, b_.getI64Type()); };
  // The first look usually succeeds, and then neither the clock nor the fault word is read.
  b_.when(b_.negate(poll().is_done), [&] {
    const Value start = now();
    const SmallVector<Type> types{b_.getI1Type(), b_.getI32Type()};
    auto loop = scf::WhileOp::create(b_, types, ValueRange());
    b_.createBlock(&loop.getBefore());
    const Poll look = poll();
    const Value is_healthy =
        b_.eq(load("relaxed", b_.add(control_block(), offsetof(ControlBlock, fault))), 0);
    const Value has_time =
        b_.within(b_.sub(now(), start), b_.parameter(Emitter::ParameterKind::deadline));
    scf::ConditionOp::create(b_,
                             b_.bit_and(b_.negate(look.is_done), b_.bit_and(is_healthy, has_time)),
                             ValueRange{look.is_done, look.seen});
    b_.createBlock(&loop.getAfter(), {}, types, {b_.getLoc(), b_.getLoc()});
    scf::YieldOp::create(b_);
    b_.setInsertionPointAfter(loop);
    b_.when(b_.negate(loop.getResult(0)), [&] { report(fault, loop.getResult(1)); });
  });
}

Value LaunchProtocol::progress(Stage stage) {
  return b_.add(b_.mul(epoch_, 2), static_cast<int>(stage));
}

void LaunchProtocol::announce(Value rank, Stage stage) {
  const Value own = b_.mul(b_.parameter(Emitter::ParameterKind::rank), counter_bytes);
  b_.ptx(fmt::format("st.release.sys.global.b32 [$0+{}], $1;", offsetof(ControlBlock, progress)),
         {b_.add(control_block(rank), own), progress(stage)});
}

void LaunchProtocol::await_peer(Value rank, Stage stage) {
  const Value address = b_.add(
      control_block(), b_.add(b_.mul(rank, counter_bytes), offsetof(ControlBlock, progress)));
  const Value wanted = progress(stage);
  const FaultKind kind =
      stage == Stage::entered ? FaultKind::peer_deadline : FaultKind::peer_exit_deadline;
  spin({kind, b_.resize(rank, 32), wanted}, [&]() -> Poll {
    // The difference stays right when the counts wrap.
    const Value seen = load("acquire", address);
    return {b_.ge(b_.sub(seen, wanted), 0), seen};
  });
}

}  // namespace inlay::ir
