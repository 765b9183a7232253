#include "inlay/compiler/lowering/launch_protocol.h"

#include "inlay/compiler/analysis/signature.h"
#include "inlay/compiler/ir/checker_notes.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/lowering/barriers.h"
#include "inlay/compiler/lowering/ops.h"

namespace inlay::ir {

using inlay::detail::ControlBlock;
using inlay::detail::FaultCount;
using inlay::detail::FaultFlags;
using inlay::detail::FaultKind;
using Kind = Emitter::ParameterKind;
using Poll = DeviceChecks::Poll;

namespace {

constexpr int64_t counter_bytes = sizeof(uint32_t);

// The declaration that `op` reaches on another rank, if it is a remote view or a map of one.
Operation* remote_root(Operation* op) {
  auto map = dyn_cast<TensorMapOp>(op);
  return isa<RemoteOp>(op) || (map && map.getOfEveryRank()) ? View(op->getOperand(0)).root
                                                            : nullptr;
}

// Whether anything may be read through a remote view, or a map of one.
bool is_read(Operation* remote) {
  return llvm::any_of(accesses_of(remote->getResult(0)), [](OpOperand* access) {
    return use_of(access).reads || use_of(access).is_opaque;
  });
}

}  // namespace

LaunchProtocol::LaunchProtocol(Emitter& emitter, DeviceChecks& checks, FaultReporter& faults)
    : b_(emitter), checks_(checks), faults_(faults) {
  const int64_t ranks = b_.kernel.axis_size(Level::rank);
  bool talks = false;
  b_.kernel.walk([&](Operation* op) {
    Operation* remote = remote_root(op);
    const Effects effects = effects_of(op);
    talks |= remote != nullptr || isa<AwaitRanksOp>(op) ||
             llvm::any_of(effects.uses, [](const Use& use) {
               return use.syncs && ref_type(use.ref()).getSpace() == Space::global;
             });
    if (effects.waits_for == Work::semaphore && !std::exchange(b_.launch.needs_residency, true)) {
      b_.launch.first_wait = author_line(op->getLoc());
    }
    auto operand = dyn_cast_or_null<OperandOp>(remote);
    waits_until_done_ |=
        ranks > 1 && operand && (operand.getAccess() != Access::scratch || is_read(op));
  });
  if (!talks && !has_workspace(b_.kernel)) return;
  if (talks && ranks > 1) {
    ranks_ = ranks;
    b_.launch.waits_for_peers = true;
  }
  faults_.use_control_block();
  for (SemaphoresOp array : b_.kernel.getOps<SemaphoresOp>()) {
    const SourceLine line = author_line(array.getLoc());
    if (array.getSizes().empty()) {
      const int64_t count = ShapedType::getNumElements(array.getType().getShape());
      first_counters_[array] = b_.launch.semaphore_count();
      b_.launch.semaphores.push_back({array.getLabel().str(), first_counters_[array], count, line});
      continue;
    }
    first_counters_[array] = std::ssize(b_.launch.dynamic_semaphores);
    b_.launch.dynamic_semaphores.push_back({array.getLabel().str(), {}, line});
    llvm::transform(array.getSizes(), std::back_inserter(b_.launch.dynamic_semaphores.back().shape),
                    host_expression);
  }
  epoch_ = b_.create_slot(b_.getI32Type());
  if (ranks_ > 1) entered_peers_ = b_.create_slot(b_.getI32Type(), 0);
}

// Nothing waits for the load until a semaphore is used, or the launch ends.
void LaunchProtocol::enter() {
  if (!epoch_) return;
  b_.store_slot(epoch_, load_epoch());
  // A thread for each word. With one address for all, ptxas holds it until the launch ends.
  b_.when(b_.lt(b_.thread.index, 2), [&] {
    const Value thread = b_.reread_register("tid.x");
    const Value word = b_.add(control_block(), b_.resize(b_.mul(thread, counter_bytes), 64));
    b_.ptx(
        fmt::format("red.relaxed.gpu.global.or.b32 [$0+{}], $1;", offsetof(ControlBlock, id_ones)),
        {word, b_.bit_xor(launch_id(), b_.mul(thread, -1))});
  });
  if (!b_.launch.overlaps) return;
  // Each role may have a wait of its own.
  has_greeted_ = false;
  greet();
  if (ranks_ > 1 && lets_next_start_early(b_)) tell_if_resident();
}

void LaunchProtocol::tell_if_resident() {
  b_.when(b_.eq(b_.thread.index, 32), [&] {
    const Value last = b_.sub(b_.special_register("nctaid.x"), 1);
    const Value earlier = b_.ptx_value(
        "atom.relaxed.gpu.global.inc.u32 $0, [$1], $2;",
        {b_.add(control_block(), offsetof(ControlBlock, started_blocks)), last}, b_.getI32Type());
    b_.when(b_.eq(earlier, last), [&] {
      b_.repeat(b_.int64(0), ranks_, 1, [&](Value rank) {
        b_.ptx("st.relaxed.sys.global.b32 [$0], $1;",
               {word_address(offsetof(ControlBlock, resident), rank, b_.parameter(Kind::rank)),
                b_.add(epoch(), 1)});
      });
    });
  });
}

void LaunchProtocol::greet_before(Operation* op) {
  if (b_.launch.overlaps) return;
  const bool only_sets_up = isa<InitBarriersOp, SyncOp, ProxyFenceOp, AllocOp, TensorMapOp>(op) ||
                            op->hasTrait<Declaration>() || (isPure(op) && op->getNumRegions() == 0);
  auto store = dyn_cast<StoreOp>(op);
  if (!only_sets_up && !is_note(op) &&
      !(store && store.getRef().getType().getSpace() == Space::variable))
    greet();
}

void LaunchProtocol::greet() {
  if (ranks_ == 1 || std::exchange(has_greeted_, true)) return;
  b_.locate(b_.kernel.getLoc());
  // The first CTA may have to wait for room, unless all of them are resident.
  const Value speaks =
      b_.launch.needs_residency ? b_.eq(b_.special_register("ctaid.x"), 0) : b_.truth(true);
  b_.when(b_.bit_and(b_.lt(b_.thread.index, 32), speaks), [&] { pass_on_earlier_fault(); });
  b_.when(b_.bit_and(b_.lt(b_.thread.index, ranks_), speaks), [&] {
    // A release waits microseconds for the SM's loads. Scratch needs none: only earlier launches
    // have touched it, and their accesses are over.
    if (!waits_until_done_) b_.ptx((note_prefix + "launched;").str());
    b_.ptx(fmt::format("st.{}.sys.global.b64 [$0], $1;", waits_until_done_ ? "release" : "relaxed"),
           {entry_address(b_.resize(b_.thread.index, 64), b_.parameter(Kind::rank), epoch()),
            entry_word(epoch())});
  });
}

// What another kernel has spoilt, unknown to the host so far, is about to go to the peers.
void LaunchProtocol::pass_on_earlier_fault() {
  const Value count = b_.parameter(Kind::fault_count);
  const Value heard = b_.load_field(".relaxed.gpu", count, offsetof(FaultCount, heard));
  const Value next = b_.add(b_.load_field(".relaxed.gpu", count, offsetof(FaultCount, raised)), 1);
  const Value has_news =
      b_.ptx_value("vote.sync.any.pred $0, $1, -1;", b_.ne(heard, next), b_.getI1Type());
  b_.when(has_news, [&] {
    b_.ptx("fence.acq_rel.sys;");
    const Value flags = b_.parameter(Kind::fault_flags);
    const Value is_raised =
        b_.ne(b_.load_field(".relaxed.sys", flags, offsetof(FaultFlags, raised)), 0);
    b_.ptx_if(b_.negate(is_raised),
              fmt::format("st.relaxed.gpu.global.b32 [$0+{}], $1;", offsetof(FaultCount, heard)),
              {count, next});
    report_if_failed(b_.select(is_raised, b_.add(b_.resize(b_.parameter(Kind::rank), 32), 1), 0));
  });
  b_.ptx("bar.warp.sync -1;");
}

void LaunchProtocol::leave() {
  if (!epoch_) return;
  const Value thread = b_.reread_register("tid.x");
  const Value is_first_cta = b_.eq(b_.reread_register("ctaid.x"), 0);
  greet();
  if (ranks_ > 1) b_.when(b_.bit_and(is_first_cta, b_.lt(thread, 32)), [&] { await_ranks(); });
  if (waits_until_done_) b_.ptx_if(b_.thread.leads_warpgroup, "cp.async.bulk.wait_group 0;");
  // Before the barrier, which orders it before the last CTA's store.
  const Value used = has_dynamic_semaphores()
                         ? b_.load_field("", control_block(), offsetof(ControlBlock, used_counters))
                         : b_.int32(b_.launch.semaphore_count());
  sync_cta(b_);
  b_.when(is_first_cta, [&] {
    const Value next_bank = bank(control_block(), b_.add(epoch(), 1));
    b_.repeat(thread, used, b_.launch.threads, [&](Value counter) {
      b_.ptx("st.global.b32 [$0], 0;",
             b_.add(next_bank, b_.resize(b_.mul(counter, counter_bytes), 64)));
    });
  });
  b_.when(b_.eq(thread, 0), [&] {
    b_.when(b_.eq(count_cta(), b_.sub(b_.special_register("nctaid.x"), 1)),
            [&] { finish_launch(); });
  });
}

// Two executables of one graph have the same ticket.
Value LaunchProtocol::launch_id() {
  constexpr int64_t spread = 0x9e3779b1;
  const Value grid = b_.reread_register("gridid", 64);
  return b_.bit_xor(b_.resize(b_.parameter(Kind::ticket), 32), b_.mul(b_.resize(grid, 32), spread));
}

// The look comes before the count, after which the last CTA may clear what it looks at. The
// release waits for the CTA's stores anyway, so the load takes no time of its own.
Value LaunchProtocol::count_cta() {
  static_assert(offsetof(ControlBlock, failed) == 0 && offsetof(ControlBlock, epoch) == 4 &&
                offsetof(ControlBlock, id_ones) == 8 && offsetof(ControlBlock, id_zeros) == 12);
  const SmallVector<Value> look =
      b_.ptx(fmt::format("ld.relaxed.{}.global.v4.b32 {{$0, $1, $2, $3}}, [$4];", b_.scope()),
             control_block(), SmallVector<Type>(4, b_.getI32Type()));
  // `inc` wraps to zero at the last CTA, ready for the next launch.
  const Value earlier =
      b_.ptx_value("atom.acq_rel.gpu.global.inc.u32 $0, [$1], $2;",
                   {b_.add(control_block(), offsetof(ControlBlock, finished_blocks)),
                    b_.sub(b_.special_register("nctaid.x"), 1)},
                   b_.getI32Type());
  const Value id = launch_id();
  const Value foreign_bits =
      b_.bit_or(b_.bit_and(look[2], b_.bit_xor(id, -1)), b_.bit_and(look[3], id));
  b_.when(b_.bit_or(b_.ne(look[1], epoch()), b_.ne(foreign_bits, 0)), [&] {
    // The count of CTAs is spoilt, and no stream may be left waiting for the last.
    finish_ticket(b_.int64(INT64_MAX / 2));
    faults_.report({FaultKind::concurrent_launch, b_.int32(0), b_.int64(0)}, b_.int64(0));
  });
  report_if_failed(look[0]);
  return earlier;
}

void LaunchProtocol::finish_launch() {
  b_.ptx(fmt::format("st.global.b32 [$0+{}], $1;", offsetof(ControlBlock, epoch)),
         {control_block(), b_.add(epoch(), 1)});
  b_.ptx(fmt::format("st.global.v2.b32 [$0+{}], {{$1, $1}};", offsetof(ControlBlock, id_ones)),
         {control_block(), b_.int32(0)});
  if (has_dynamic_semaphores()) {
    b_.ptx(fmt::format("st.global.b32 [$0+{}], $1;", offsetof(ControlBlock, used_counters)),
           {control_block(), b_.resize(b_.parameter(Kind::used_counters), 32)});
  }
  if (waits_until_done_) {
    b_.repeat(b_.int64(0), ranks_, 1, [&](Value rank) {
      b_.ptx("st.release.sys.global.b32 [$0], $1;",
             {word_address(offsetof(ControlBlock, done), rank, b_.parameter(Kind::rank)),
              b_.add(epoch(), 1)});
    });
    b_.repeat(b_.int64(0), ranks_, 1, [&](Value rank) { await_done(rank); });
    // A peer may have failed since, with this rank's operands still to write.
    report_if_failed(faults_.failed_rank());
  }
  finish_ticket(b_.parameter(Kind::ticket));
}

void LaunchProtocol::finish_ticket(Value ticket) {
  b_.ptx(fmt::format("red.relaxed.gpu.global.max.s64 [$0+{}], $1;",
                     offsetof(ControlBlock, finished_ticket)),
         {control_block(), ticket});
}

void LaunchProtocol::report_if_failed(Value failed_rank) {
  b_.when(b_.ne(failed_rank, 0),
          [&] { faults_.report({FaultKind::abandoned, failed_rank, b_.int64(0)}, b_.int64(0)); });
}

Value LaunchProtocol::reach(Value rank) {
  if (!rank) return {};
  Value peer = b_.scalar(rank);
  if (!b_.facts.of(rank).is_between(0, ranks_ - 1)) {
    const Value exists = b_.within(peer, ranks_);
    b_.when(b_.negate(exists), [&] {
      faults_.report({FaultKind::no_such_rank, b_.int32(0), b_.int64(ranks_)}, peer);
    });
    peer = b_.select(exists, peer, b_.parameter(Kind::rank));
  }
  if (ranks_ == 1) return peer;
  const Value known = b_.load_slot(entered_peers_);
  const Value bit = b_.shl(b_.int32(1), b_.resize(peer, 32));
  const Value is_new = has_met_ranks ? b_.truth(false) : b_.eq(b_.bit_and(known, bit), 0);
  b_.when(is_new, [&] {
    const Value has_entered = await_entry(peer);
    b_.ptx("fence.proxy.async.global;");
    b_.store_slot(entered_peers_, b_.bit_or(known, b_.select(has_entered, bit, 0)));
  });
  const Value is_safe = b_.ne(b_.bit_and(b_.load_slot(entered_peers_), bit), 0);
  return b_.select(is_safe, peer, b_.parameter(Kind::rank));
}

// Each lane looks for a rank, so those that have entered cost one look together.
void LaunchProtocol::await_ranks() {
  if (ranks_ == 1 || std::exchange(has_met_ranks, true)) return;
  const int64_t all = (int64_t{1} << ranks_) - 1;
  const auto look = [&] {
    const Value current = load_epoch();
    const Value rank = b_.resize(b_.min(b_.reread_register("laneid"), ranks_ - 1), 64);
    const Value resident =
        lets_next_start_early(b_)
            ? b_.ptx_value("ld.relaxed.sys.global.b32 $0, [$1];",
                           word_address(offsetof(ControlBlock, resident), {}, rank),
                           b_.getI32Type())
            : Value();
    const Value word = b_.ptx_value("ld.acquire.sys.global.b64 $0, [$1];",
                                    entry_address({}, rank, current), b_.getI64Type());
    if (resident) {
      b_.when(b_.ptx_value("vote.sync.all.pred $0, $1, -1;", b_.eq(resident, b_.add(current, 1)),
                           b_.getI1Type()),
              [&] { let_next_start(b_); });
    }
    const Value seen = b_.ptx_value("vote.sync.ballot.b32 $0, $1, -1;",
                                    b_.eq(word, entry_word(current)), b_.getI32Type());
    b_.ptx("bar.warp.sync -1;");
    return b_.bit_and(seen, all);
  };
  b_.when(b_.ne(b_.load_slot(entered_peers_), all), [&] {
    auto loop = scf::WhileOp::create(b_, TypeRange(), ValueRange());
    b_.createBlock(&loop.getBefore());
    const Value known = look();
    b_.store_slot(entered_peers_, known);
    const Value goes_on = b_.create_slot(b_.getI1Type());
    b_.store_slot(goes_on, b_.truth(false));
    b_.when(b_.ne(known, all), [&] {
      const Value late = b_.pure_ptx("bfind.u32 $0, $1;", b_.bit_xor(known, all), b_.getI32Type());
      b_.store_slot(goes_on, await_entry(b_.resize(late, 64)));
    });
    scf::ConditionOp::create(b_, b_.load_slot(goes_on), ValueRange());
    b_.createBlock(&loop.getAfter());
    scf::YieldOp::create(b_);
    b_.setInsertionPointAfter(loop);
    b_.ptx("fence.proxy.async.global;");
  });
}

void LaunchProtocol::signal(SignalOp op) {
  const View view(op.getSemaphore());
  if (op.getEverywhere() && ranks_ > 1) {
    await_ranks();
    const Counter counter = locate(view);
    const Value lane = b_.reread_register("laneid");
    const Value has_rank = b_.ne(b_.bit_and(b_.shr(b_.load_slot(entered_peers_), lane), 1), 0);
    // One instruction for all, since each release waits for all earlier stores.
    b_.ptx("bar.warp.sync -1;");
    b_.ptx_if(
        b_.bit_and(b_.bit_and(b_.eq(b_.thread.warp, 0), has_rank), counter.exists),
        "red.release.sys.global.add.u32 [$0], $1;",
        {address_of(counter, b_.resize(b_.min(lane, ranks_ - 1), 64)), b_.scalar(op.getAmount())});
    return;
  }
  const Value rank = reach(view.peer);
  const Counter counter = locate(view);
  b_.ptx_if(b_.bit_and(b_.thread.leads_warpgroup, counter.exists),
            fmt::format("red.release.{}.global.add.u32 [$0], $1;", b_.scope()),
            {address_of(counter, rank), b_.scalar(op.getAmount())});
}

void LaunchProtocol::await(AwaitOp op) {
  const Counter counter = locate(View(op.getSemaphore()));
  const Value address = address_of(counter);
  const Value wanted = b_.scalar(op.getValue());
  const auto poll = [&]() -> Poll {
    // The emulator tells from the comparison right after the load what a deadlocked wait is for.
    const SmallVector<Value> look = b_.ptx(
        fmt::format("ld.acquire.{}.global.b32 $0, [$2]; setp.ge.s32 $1, $0, $3;", b_.scope()),
        {address, wanted}, {b_.getI32Type(), b_.getI1Type()});
    const Value seen = look[0];
    const Value is_enough = look[1];
    if (!op.getDecrement()) return {is_enough, seen};
    // Another waiter may take the count first.
    const Value tries = b_.bit_and(is_enough, b_.thread.leads_warp);
    const Value swapped = b_.ptx_value_if(
        tries, fmt::format("atom.acquire.{}.global.cas.b32 $0, [$1], $2, $3;", b_.scope()),
        {address, seen, b_.sub(seen, wanted)}, b_.getI32Type());
    return {b_.ptx_value("vote.sync.any.pred $0, $1, -1;", b_.bit_and(tries, b_.eq(swapped, seen)),
                         b_.getI1Type()),
            seen};
  };
  b_.when(b_.bit_and(b_.eq(b_.thread.warp, 0), counter.exists), [&] {
    checks_.spin({FaultKind::semaphore_deadline, b_.resize(counter.index, 32), wanted}, poll);
  });
}

void LaunchProtocol::claim(ClaimOp op) {
  const Counter counter = locate(View(op.getSemaphore()));
  const Value wanted = b_.scalar(op.getValue());
  const Value tries = b_.bit_and(b_.thread.leads_warpgroup, counter.exists);
  const Value seen = b_.ptx_value_if(
      tries, fmt::format("atom.acquire.{}.global.cas.b32 $0, [$1], $2, 0;", b_.scope()),
      {address_of(counter), wanted}, b_.getI32Type());
  b_.define(op, any_in_warpgroup(b_, b_.bit_and(tries, b_.eq(seen, wanted))));
}

void LaunchProtocol::peek(PeekOp op) {
  const Counter counter = locate(View(op.getSemaphore()));
  const Value looks = b_.bit_and(b_.thread.leads_warpgroup, counter.exists);
  const Value seen =
      b_.ptx_value_if(looks, fmt::format("ld.relaxed.{}.global.b32 $0, [$1];", b_.scope()),
                      address_of(counter), b_.getI32Type());
  b_.define(op, any_in_warpgroup(b_, b_.bit_and(looks, b_.ge(seen, b_.scalar(op.getValue())))));
}

void LaunchProtocol::draw(DrawOp op) {
  const Counter counter = locate(View(op.getSemaphore()));
  const Value address = address_of(counter);
  const Value count =
      b_.ptx_value_if(b_.bit_and(b_.thread.leads_warpgroup, counter.exists),
                      "atom.relaxed.gpu.global.add.u32 $0, [$1], 1;", address, b_.getI32Type());
  hand_to_cluster(b_, count, op.getSlot(), op.getBarrier(), op.getIsLocal());
}

// An address of its own would be kept in registers until the launch's end stores there.
Value LaunchProtocol::load_epoch() {
  return b_.load_field("", control_block(), offsetof(ControlBlock, epoch));
}

Value LaunchProtocol::control_block(Value rank) {
  return b_.parameter(Kind::control_block, 0, rank);
}

Value LaunchProtocol::bank(Value control, Value epoch) {
  const Value size = has_dynamic_semaphores() ? b_.parameter(Kind::bank_size)
                                              : b_.int64(b_.launch.semaphore_count());
  const Value offset = b_.mul(b_.resize(b_.bit_and(epoch, 1), 64), b_.mul(size, counter_bytes));
  return b_.add(control, b_.add(offset, sizeof(ControlBlock)));
}

LaunchProtocol::Counter LaunchProtocol::locate(const View& view) {
  Counter counter{b_.int64(0), b_.truth(true)};
  for (auto [dim, size] : llvm::enumerate(view.root_type().getShape())) {
    const auto root_dim = static_cast<int64_t>(dim);
    const Value dynamic = view.root_size(root_dim);
    const Value length = dynamic ? b_.scalar(dynamic) : b_.int64(size);
    counter.index = b_.add(b_.mul(counter.index, length), b_.sum(view.starts(root_dim), 64));
    for (const View::Bound& bound : view.open_bounds(root_dim, b_.facts)) {
      const Value position = b_.sum(bound.starts, 64);
      const Value limit = bound.size ? b_.max(b_.scalar(bound.size), 0) : length;
      const Value exists = b_.within(position, limit);
      b_.when(b_.negate(exists), [&] {
        faults_.report({FaultKind::no_such_semaphore, b_.int32(0), limit}, position);
      });
      counter.exists = b_.bit_and(exists, counter.exists);
    }
  }
  if (!view.root_type().is_static()) {
    counter.index = b_.add(b_.mul(counter.index, std::ssize(b_.launch.dynamic_semaphores)),
                           b_.launch.semaphore_count());
  }
  counter.index = b_.add(counter.index, first_counters_.at(view.root));
  return counter;
}

Value LaunchProtocol::address_of(const Counter& counter, Value rank) {
  const Value first = bank(control_block(rank), epoch());
  return b_.add(first, b_.mul(counter.index, counter_bytes));
}

Value LaunchProtocol::entry_address(Value owner, Value speaker, Value epoch) {
  const Value bank = b_.mul(b_.resize(b_.bit_and(epoch, 1), 64), inlay::detail::max_ranks);
  const Value offset = b_.mul(b_.add(bank, speaker), sizeof(uint64_t));
  return b_.add(control_block(owner), b_.add(offset, offsetof(ControlBlock, entered)));
}

Value LaunchProtocol::entry_word(Value epoch) {
  return b_.bit_or(b_.shl(b_.parameter(Kind::call_digest), 32), b_.resize(b_.add(epoch, 1), 64));
}

Value LaunchProtocol::await_entry(Value rank) {
  // Loaded anew, or all that follows from it would be held in registers through the main loop.
  const Value current = load_epoch();
  const Value address = entry_address({}, rank, current);
  const Value wanted = b_.add(current, 1);
  const Value heard = b_.create_slot(b_.getI64Type());
  const Value peer = b_.resize(rank, 32);
  checks_.spin({FaultKind::peer_deadline, peer, wanted}, [&]() -> Poll {
    const Value word =
        b_.ptx_value("ld.acquire.sys.global.b64 $0, [$1];", address, b_.getI64Type());
    b_.store_slot(heard, word);
    return {b_.eq(b_.resize(word, 32), wanted), b_.resize(word, 32)};
  });
  // After a missed deadline this is not the first report, and changes nothing.
  const Value agrees = b_.eq(b_.load_slot(heard), entry_word(current));
  b_.when(b_.negate(agrees),
          [&] { faults_.report({FaultKind::different_call, peer, b_.int64(0)}, b_.int64(0)); });
  return agrees;
}

Value LaunchProtocol::word_address(size_t array, Value owner, Value speaker) {
  return b_.add(control_block(owner),
                b_.add(b_.mul(speaker, counter_bytes), static_cast<int64_t>(array)));
}

void LaunchProtocol::await_done(Value rank) {
  const Value address = word_address(offsetof(ControlBlock, done), {}, rank);
  const Value wanted = b_.add(epoch(), 1);
  checks_.spin({FaultKind::peer_exit_deadline, b_.resize(rank, 32), wanted}, [&]() -> Poll {
    // The difference stays right when the counts wrap.
    const Value seen =
        b_.ptx_value("ld.acquire.sys.global.b32 $0, [$1];", address, b_.getI32Type());
    return {b_.ge(b_.sub(seen, wanted), 0), seen};
  });
}

}  // namespace inlay::ir
