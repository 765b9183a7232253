#include "inlay/compiler/lowering/fault_reporter.h"

namespace inlay::ir {

using inlay::detail::ControlBlock;
using inlay::detail::FaultFlags;
using inlay::detail::FaultKind;
using inlay::detail::FaultReport;
using Kind = Emitter::ParameterKind;

// It has no branch that lanes could part at, and keeps nothing in a register until it runs.
void FaultReporter::report(const Fault& fault, Value seen) {
  const Value leads = b_.eq(b_.reread_register("laneid"), 0);
  constexpr size_t state_at = offsetof(FaultReport, state);
  // Before the claim, or the mark of a warp that lost it would pass for an earlier fault.
  const Value failed = has_control_block_ ? failed_rank() : Value();
  // Atomics on host memory take a microsecond each, in turn, so most warps only look.
  const Value state = b_.load_field(".relaxed.sys", mailbox(), state_at);
  const Value tries = b_.bit_and(leads, b_.eq(state, int64_t{FaultReport::empty}));
  const std::string claim = fmt::format("atom.relaxed.gpu.global.cas.b32 $0, [$1+{}], 0, {};",
                                        state_at, int{FaultReport::claimed});
  const Value is_first =
      b_.bit_and(tries, b_.eq(b_.ptx_value_if(tries, claim, mailbox(), b_.getI32Type()), 0));
  write(is_first, fault, seen, failed);
  // Only after the claim, or a wait that the mark ends could take the cause's place.
  if (has_control_block_) mark_ranks(leads);

  const Value is_recorded = b_.bit_or(is_first, b_.eq(state, int64_t{FaultReport::raised}));
  const Value traps = b_.bit_and(is_recorded, b_.ne(b_.parameter(Kind::traps), 0));
  const Value flags = b_.load_field("", mailbox(), offsetof(FaultReport, flags), 64);
  store_if(is_first, ".release.sys", mailbox(), state_at, b_.int32(FaultReport::raised));
  store_if(traps, ".relaxed.sys", flags, offsetof(FaultFlags, trapped), b_.int32(1));
  store_if(is_first, ".release.sys", flags, offsetof(FaultFlags, raised), b_.int32(1));
  b_.ptx("fence.acq_rel.sys;");
  const Value count = b_.load_field(".relaxed.sys", flags, offsetof(FaultFlags, count), 64);
  b_.ptx_if(b_.bit_and(is_first, b_.ne(count, 0)), "red.relaxed.gpu.global.add.u32 [$0], 1;",
            count);
  // `trap` is a branch to ptxas, which then ignores the roles' register budgets, and spills.
  store_if(traps, "", b_.int64(0), 0, b_.int32(0));
}

void FaultReporter::write(Value is_first, const Fault& fault, Value seen, Value failed) {
  using Record = inlay::detail::Fault;
  const auto field = [&](size_t offset, Value value) {
    store_if(is_first, "", mailbox(), offsetof(FaultReport, fault) + offset, value);
  };
  const auto widen = [&](Value value) {
    return value.getType().isInteger(64) ? value
                                         : b_.createOrFold<arith::ExtSIOp>(b_.getI64Type(), value);
  };
  Value kind = b_.int32(static_cast<int64_t>(fault.kind));
  Value subject = fault.subject;
  if (failed) {
    const Value is_cause = b_.eq(failed, 0);
    kind = b_.select(is_cause, kind, static_cast<int64_t>(FaultKind::abandoned));
    subject = b_.select(is_cause, subject, failed);
  }
  field(offsetof(Record, kind), kind);
  field(offsetof(Record, subject), subject);
  field(offsetof(Record, site), b_.int32(b_.call_site_index()));
  field(offsetof(Record, block), b_.reread_register("ctaid.x"));
  field(offsetof(Record, expected), widen(fault.expected));
  field(offsetof(Record, seen), widen(seen));
}

void FaultReporter::mark_ranks(Value leads) {
  const auto mark = [&](Value rank) {
    b_.ptx_if(leads,
              fmt::format("atom.relaxed.{}.global.cas.b32 $0, [$1+{}], 0, $2;", b_.scope(),
                          offsetof(ControlBlock, failed)),
              {b_.parameter(Kind::control_block, 0, rank),
               b_.add(b_.resize(b_.parameter(Kind::rank), 32), 1)},
              b_.getI32Type());
  };
  if (!b_.launch.waits_for_peers) return mark({});
  b_.repeat(b_.int32(0), b_.kernel.axis_size(Level::rank), 1, [&](Value rank) {
    b_.ptx(R"(.pragma "nounroll";)");
    mark(b_.resize(rank, 64));
  });
}

Value FaultReporter::failed_rank() {
  return b_.load_field(".relaxed." + b_.scope(), b_.parameter(Kind::control_block),
                       offsetof(ControlBlock, failed));
}

void FaultReporter::set_stalled() {
  store_if(b_.truth(true), ".relaxed.sys", mailbox(), offsetof(FaultReport, stalled), b_.int32(1));
}

Value FaultReporter::is_stalled(Value looks) {
  const std::string load =
      fmt::format("ld.relaxed.sys.global.b32 $0, [$1+{}];", offsetof(FaultReport, stalled));
  return b_.ne(b_.ptx_value_if(looks, load, mailbox(), b_.getI32Type()), 0);
}

void FaultReporter::store_if(Value condition, const char* order, Value address, size_t offset,
                             Value value) {
  b_.ptx_if(condition,
            fmt::format("st{}.global.b{} [$0+{}], $1;", order,
                        value.getType().getIntOrFloatBitWidth(), offset),
            {address, value});
}

}  // namespace inlay::ir
