#include "inlay/compiler/analysis/plainness.h"

#include "inlay/compiler/ir/checker_notes.h"

namespace inlay::ir {
namespace {

// The DSL's own functions of an element are PTX too.
bool sees_threads(InlinePtxOp ptx) {
  constexpr std::array marks{"%", "[", ".sync", "activemask"};
  return llvm::any_of(marks, [&](const char* mark) { return ptx.getText().contains(mark); });
}

bool is_expert(Operation* op, bool has_atomics) {
  return TypeSwitch<Operation*, bool>(op)
      .Case([](AxisOp axis) { return axis.getLevel() != Level::grid; })
      .Case([](AllocOp alloc) { return alloc.getType().getSpace() == Space::accumulator; })
      .Case([](RunPtxOp ptx) { return !is_note(ptx) && !is_register_note(ptx); })
      .Case([](InlinePtxOp ptx) { return sees_threads(ptx); })
      // It may spin until another CTA has run.
      .Case([&](RepeatOp) { return has_atomics; })
      .Case<RoleOp, RequireLayoutOp, AwaitOp, AwaitRanksOp, PeekOp, DrawOp, RemoteOp, SendOp,
            ReceiveOp>([](auto) { return true; })
      .Default(false);
}

}  // namespace

Operation* find_expert_op(KernelOp kernel) {
  const bool has_atomics = has_op(kernel, llvm::IsaPred<AtomicOp, ClaimOp>);
  Operation* found = nullptr;
  has_op(kernel, [&](Operation* op) {
    if (is_expert(op, has_atomics)) found = op;
    return found != nullptr;
  });
  return found;
}

}  // namespace inlay::ir
