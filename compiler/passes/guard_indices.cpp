// A run-time index that is not proved to be in bounds is checked where it is used. The lowering
// keeps the access harmless: it masks one to global memory, and moves one to shared memory inside.
#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/ir/checker_notes.h"
#include "inlay/compiler/ir/integer_builder.h"
#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

// As in `select(i < n, x[i].load(), 0)`, where the author has allowed for a position outside.
bool is_masked_load(Operation* op) {
  auto load = dyn_cast<LoadOp>(op);
  if (!load || ref_type(load.getRef()).getSpace() != Space::global) return false;
  SetVector<Operation*> pending;
  pending.insert(op);
  for (size_t at = 0; at < pending.size(); ++at) {
    for (const OpOperand& use : pending[at]->getUses()) {
      Operation* user = use.getOwner();
      if (isa<arith::SelectOp>(user) && use.get() != user->getOperand(0)) continue;
      if (user->getNumResults() == 0 || user->getNumRegions() > 0 || !isMemoryEffectFree(user) ||
          isa<arith::SelectOp>(user))
        return false;
      pending.insert(user);
    }
  }
  return true;
}

class IndexGuard {
 public:
  explicit IndexGuard(KernelOp kernel)
      : b_(kernel.getLoc(), kernel.getContext()), cluster_size_(kernel.axis_size(Level::cluster)) {}

  void visit(Block& block) {
    const FactsInBranch narrowed(facts_, block);
    const size_t outer = checked_.size();
    for (Operation& op : block) {
      b_.setInsertionPoint(&op);
      b_.setLoc(op.getLoc());
      if (auto arrival = dyn_cast<ArriveOp>(op)) guard_block(arrival);
      const bool is_exempt = is_view(&op) || is_note(&op) || is_masked_load(&op);
      for (const Value operand : op.getOperands()) {
        if (isa<RefType>(operand.getType()) && !is_exempt) guard(operand);
      }
      for (Region& region : op.getRegions()) {
        for (Block& inner : region) visit(inner);
      }
    }
    checked_.truncate(outer);
  }

 private:
  // The starts, then the size and the limit. Null stands for 1, and for the root's constant size.
  using Check = std::pair<SmallVector<Value>, int64_t>;

  void guard(Value ref) {
    const RefType type = ref_type(ref);
    // The launch protocol checks semaphores, since it has to skip the access.
    if (type.getSpace() == Space::global && !type.holds_data()) return;
    const View view(ref);
    for (const int64_t dim : llvm::seq(std::ssize(view.cuts))) {
      // A slice of global memory may overhang, and so is never wrong.
      if (type.getSpace() == Space::shared || !view.view_dim(dim)) guard(view, dim);
    }
  }

  void guard(const View& view, int64_t dim) {
    for (const View::Bound& bound : view.open_bounds(dim, facts_)) {
      // A position may lie in the part of a global slice that overhangs.
      if (isa<OperandOp>(view.root) && bound.starts.size() > 1) continue;
      const Value size = view.cuts[dim].back().size;
      const int64_t root_size = view.root_type().getShape()[dim];
      Check check{bound.starts, bound.size ? 0 : root_size};
      check.first.append({size, bound.size});
      if (llvm::is_contained(checked_, check)) continue;
      checked_.push_back(check);
      const Value limit = bound.size ? bound.size : b_.int64(root_size);
      CheckIndexOp::create(b_, b_.add_all(bound.starts, b_.int64(0)),
                           b_.sub(limit, size ? size : b_.int64(1)),
                           fmt::format("it takes dimension {} of {}'{}'", dim,
                                       bound.is_root ? "" : "a slice of ", label_of(view.root)));
    }
  }

  void guard_block(ArriveOp arrival) {
    const Value block = arrival.getBlock();
    if (!block || facts_.of(block).is_between(0, cluster_size_ - 1)) return;
    CheckIndexOp::create(b_, block, b_.int64(cluster_size_ - 1),
                         "it arrives on the block of its cluster");
    arrival.getBlockMutable().assign(b_.select(b_.within(block, cluster_size_), block, 0));
  }

  IntegerBuilder b_;
  int64_t cluster_size_;
  Facts facts_ = Facts::with_variables();
  SmallVector<Check> checked_;  // On every path to here.
};

}  // namespace

LogicalResult guard_indices(KernelOp kernel, const CompileOptions& options) {
  if (options.watchdog != Watchdog::off) IndexGuard(kernel).visit(*kernel.getBody());
  return success();
}

}  // namespace inlay::ir
