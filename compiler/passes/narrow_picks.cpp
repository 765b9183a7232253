// All the lanes that copy a gathered row would each compute its indices and its address, and then
// do the same for the next row. With one column of indices, each does so for one of their rows,
// and the lowering passes the addresses round.
#include "inlay/compiler/analysis/tiles.h"
#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

bool gains(GatherInOp copy, Facts& facts) {
  const RefType target = copy.getTarget().getType();
  const auto repeats = [](Value index) { return repeats_along_last(index, 1); };
  if (target.rank() != 2 || copy.getIndices().empty() ||
      std::ssize(copy.getIndices()) + 1 != copy.getSource().getType().rank() ||
      !llvm::all_of(copy.getIndices(), repeats))
    return false;
  const int bits = storage_bits(target.getElementType());
  const int64_t run =
      std::min(aligned_run(copy.getSource(), facts), aligned_run(copy.getTarget(), facts));
  return bits >= 8 && run * bits >= 128 &&
         layout::RowGather(target.getShape(), bits, width_at(copy)).shares_addresses();
}

// Makes the first column of a tile that repeats it.
Value first_column(OpBuilder& b, Value tile, IRMapping& columns) {
  if (!is_tile(tile) || columns.contains(tile)) return columns.lookupOrDefault(tile);
  Operation* op = tile.getDefiningOp();
  const auto narrowed = [](Type type) {
    return cast<RankedTensorType>(type).clone({shape_of(type).front(), 1});
  };
  if (is_elementwise(op)) {
    for (const Value operand : op->getOperands()) first_column(b, operand, columns);
  }
  Operation* copy = isa<RearrangeOp>(op) ? b.clone(*op) : b.clone(*op, columns);
  for (Value result : copy->getResults()) result.setType(narrowed(result.getType()));
  if (auto constant = dyn_cast<arith::ConstantOp>(copy)) {
    constant.setValueAttr(
        cast<SplatElementsAttr>(constant.getValue()).resizeSplat(narrowed(tile.getType())));
  }
  columns.map(op->getResults(), copy->getResults());
  return columns.lookup(tile);
}

void erase_if_unused(Value tile, SmallPtrSetImpl<Operation*>& erased) {
  Operation* op = tile.getDefiningOp();
  if (!is_tile(tile) || op == nullptr || !op->use_empty() || !erased.insert(op).second) return;
  const SmallVector<Value> operands(is_elementwise(op) ? op->getOperands() : ValueRange());
  op->dropAllReferences();
  for (const Value operand : operands) erase_if_unused(operand, erased);
}

}  // namespace

LogicalResult narrow_picks(KernelOp kernel) {
  Facts facts;
  // Left behind, the wide tiles would have a say in the layouts.
  SmallPtrSet<Operation*, 16> unused;
  const WalkResult result = kernel.walk([&](GatherInOp copy) -> WalkResult {
    if (copy.row_gather()) return reject(copy, "a copy's indices have the shape of its target");
    if (!gains(copy, facts)) return success();
    OpBuilder b(copy);
    IRMapping columns;
    for (OpOperand& index : copy.getIndicesMutable()) {
      const Value wide = index.get();
      index.set(first_column(b, wide, columns));
      erase_if_unused(wide, unused);
    }
    return success();
  });
  for (Operation* op : unused) op->erase();
  return failure(result.wasInterrupted());
}

}  // namespace inlay::ir
