#include "inlay/compiler/analysis/interference.h"

#include "inlay/compiler/analysis/view.h"

namespace inlay::ir {
namespace {

// Looking further would make the callers quadratic.
constexpr int max_distance = 1024;

bool accesses(Operation* op, Operation* root) {
  return !isMemoryEffectFree(op) && llvm::any_of(op->getOperands(), [&](Value operand) {
    return isa<RefType>(operand.getType()) && View(operand).root == root;
  });
}

bool none_between(Operation* first, Operation* last, function_ref<bool(Operation*)> interferes) {
  if (first->getBlock() != last->getBlock()) return false;
  int distance = 0;
  const auto inspect = [&](Operation* op) {
    return ++distance > max_distance || interferes(op) ? WalkResult::interrupt()
                                                       : WalkResult::advance();
  };
  for (Operation* op = first->getNextNode(); op != last; op = op->getNextNode()) {
    if (op->walk(inspect).wasInterrupted()) return false;
  }
  return true;
}

}  // namespace

bool is_untouched_between(Value ref, Operation* first, Operation* last) {
  Operation* root = View(ref).root;
  return none_between(first, last, [&](Operation* op) { return accesses(op, root); });
}

bool is_unchanged_between(Value ref, Operation* first, Operation* last) {
  Operation* root = View(ref).root;
  return none_between(first, last, [&](Operation* op) {
    if (isa<ArriveOp, ExpectOp, CopyInOp, SyncOp, SignalOp, ScopeOp, RunPtxOp>(op)) return true;
    return !isa<LoadOp, GatherOp, WgmmaOp>(op) && accesses(op, root);
  });
}

}  // namespace inlay::ir
