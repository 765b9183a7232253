// Outputs and buffers start out holding anything, so `out += x` is a mistake that would only show
// as wrong numbers. This finds the reads that are certain to come too early, and lets all others
// by.
#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/ir/diagnostics.h"

namespace inlay::ir {
namespace {

Value written_ref(Operation* op) {
  return TypeSwitch<Operation*, Value>(op)
      .Case<StoreOp, ScatterOp, AtomicOp>([](auto store) { return store.getRef(); })
      .Case<CopyInOp, CopyOutOp>([](auto copy) { return copy.getTarget(); })
      .Case([](DrawOp draw) { return draw.getSlot(); })
      .Default(Value());
}

bool starts_undefined(Operation* root) {
  if (auto operand = dyn_cast<OperandOp>(root)) return operand.getAccess() == Access::output;
  return ref_type(root->getResult(0)).getSpace() == Space::shared;
}

bool may_be_discarded(Value loaded) {
  SetVector<Operation*> users(loaded.user_begin(), loaded.user_end());
  for (size_t at = 0; at < users.size(); ++at) {
    if (isa<arith::SelectOp>(users[at])) return true;
    users.insert_range(users[at]->getUsers());
  }
  return users.empty();
}

// A loop's later trips see its earlier ones' writes, so only an unconditional update is certain.
bool is_certainly_first(LoadOp load, Operation* root) {
  int loops = 0;
  bool is_conditional = false;
  for (Operation* parent = load->getParentOp(); parent != root->getParentOp();
       parent = parent->getParentOp()) {
    if (isa<scf::ForOp, RepeatOp>(parent)) ++loops;
    is_conditional |= isa<scf::IfOp, RoleOp>(parent);
  }
  const bool is_updated = llvm::any_of(load.getRef().getUsers(), llvm::IsaPred<StoreOp>);
  return (loops == 0 || (loops == 1 && !is_conditional && is_updated)) && !may_be_discarded(load);
}

}  // namespace

LogicalResult verify_reads_follow_writes(KernelOp kernel) {
  const bool has_partners =
      kernel.axis_size(Level::warpgroup) * kernel.axis_size(Level::cluster) > 1;
  DenseSet<Operation*> settled;
  LogicalResult result = success();
  kernel.walk([&](Operation* op) {
    // From here on somebody else may have written.
    if (isa<AwaitOp>(op) || (has_partners && isa<WaitOp, SyncOp>(op)))
      return WalkResult::interrupt();
    if (const Value ref = written_ref(op)) settled.insert(View(ref).root);
    auto load = dyn_cast<LoadOp>(op);
    if (!load) return WalkResult::advance();
    const View view(load.getRef());
    if (view.peer || !settled.insert(view.root).second || !starts_undefined(view.root) ||
        !is_certainly_first(load, view.root)) {
      return WalkResult::advance();
    }
    result =
        reject(op,
               "\"{}\" is read before anything is written to it; store to it first, or use in_out "
               "to start from what an array holds",
               view.root->getAttrOfType<StringAttr>("label").str());
    return WalkResult::interrupt();
  });
  return result;
}

}  // namespace inlay::ir
