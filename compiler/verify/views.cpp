// The rules for views.
#include "inlay/compiler/analysis/signature.h"
#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

LogicalResult verify_view_type(Operation* op, ArrayRef<int64_t> shape) {
  const RefType source = ref_type(op->getOperand(0));
  if (source.getSpace() == Space::variable) return reject(op, "a variable has no views");
  if (op->getResult(0).getType() == source.with_shape(shape)) return success();
  return emitError(op->getLoc()) << "this view's type must be " << source.with_shape(shape);
}

LogicalResult verify_dim(Operation* op, RefType source, int64_t dim) {
  if (dim >= 0 && dim < source.rank()) return success();
  return reject(op, "{} has no dimension {}", describe_ref(op->getOperand(0)), dim);
}

// Global views are clipped instead.
LogicalResult verify_range(Operation* op, RefType source, int64_t dim, Value start, int64_t size) {
  const int64_t first = constant_of(start).value_or(0);
  if (source.getSpace() == Space::global && isa<SliceOp>(op)) return success();
  if (first < 0) return reject(op, "an index cannot be negative, and this one is {}", first);
  const int64_t limit = source.getShape()[dim];
  if (ShapedType::isDynamic(limit) || first <= limit - size) return success();
  if (!constant_of(start) && source.getSpace() == Space::global) return success();
  return reject(op, "dimension {} of {} has no room for {} from index {}", dim,
                describe_ref(op->getOperand(0)), size, first);
}

// Matrices of one panel follow one another as rows do, but each starts at a multiple of eight.
LogicalResult verify_shared_reshape(ReshapeOp op, const View& view, ArrayRef<int64_t> group) {
  const RefType root = view.root_type();
  const ArrayRef<int64_t> old_shape =
      op.getSource().getType().getShape().slice(op.getDim(), op.getCount());
  const bool is_in_order =
      group.empty() ||
      llvm::equal(group, llvm::seq<int64_t>(group.front(), group.front() + std::ssize(group)));
  if (!is_in_order ||
      ShapedType::getNumElements(old_shape) != ShapedType::getNumElements(op.new_shape()))
    return reject(op, "{} does not lie as {} would", describe_ref(op.getSource()),
                  describe(op.getType()));
  if (root.getSwizzle() == 0 || group.empty() || group.back() < root.rank() - 1 - view.row_dims)
    return success();
  if (view.are_swizzled_rows(group) && !op.new_shape().empty()) return success();
  if (group.back() == root.rank() - 2 && view.row_dims == 1 &&
      root.getShape().back() == view.shared_layout().panel_columns() &&
      old_shape.back() % layout::swizzle_rows == 0 &&
      op.new_shape().back() % layout::swizzle_rows == 0)
    return success();
  return reject(op,
                "a reshape of a swizzled buffer keeps its columns, and joins the rows of several "
                "matrices only in "
                "eights, if each is as long as the swizzle; reshape the loaded tile instead, or "
                "give the buffer or its BlockSpec .swizzle = 0");
}

}  // namespace

LogicalResult SliceOp::verify() {
  const RefType source = getSource().getType();
  const int64_t dim = getDimAttr().getInt();
  if (failed(verify_dim(*this, source, dim))) return failure();
  const std::optional<int64_t> size = constant_of(getSize());
  if (size.value_or(0) < 0)
    return reject(*this, "a size cannot be negative, and this one is {}", *size);
  // Folding may find a size to be a constant after the type was chosen.
  const bool is_dynamic =
      getType().rank() > dim && ShapedType::isDynamic(getType().getShape()[dim]);
  SmallVector<int64_t> shape(source.getShape());
  shape[dim] = is_dynamic ? ShapedType::kDynamic : size.value_or(ShapedType::kDynamic);
  if (failed(verify_view_type(*this, shape)) ||
      failed(verify_range(*this, source, dim, getStart(), size.value_or(0)))) {
    return failure();
  }
  if (source.getSpace() != Space::accumulator) return success();
  const int64_t step = dim == 0 ? Target::wgmma_rows : 8;
  const std::optional<int64_t> start = constant_of(getStart());
  if (start && *start % step == 0 && *size % step == 0) return success();
  return reject(*this, "an accumulator's {} are sliced at constant multiples of {}, not {} from {}",
                dim == 0 ? "rows" : "columns", step, *size,
                start ? std::to_string(*start) : "a run-time value");
}

LogicalResult IndexOp::verify() {
  const RefType source = getSource().getType();
  const int64_t dim = getDimAttr().getInt();
  if (source.getSpace() == Space::accumulator) {
    return reject(*this, "an accumulator can be sliced, but not indexed");
  }
  if (failed(verify_dim(*this, source, dim))) return failure();
  SmallVector<int64_t> shape(source.getShape());
  shape.erase(shape.begin() + dim);
  if (failed(verify_view_type(*this, shape))) return failure();
  return verify_range(*this, source, dim, getPosition(), 1);
}

LogicalResult TransposeOp::verify() {
  const RefType source = getSource().getType();
  if (source.getSpace() == Space::accumulator) {
    return reject(*this, "an accumulator cannot be transposed");
  }
  const ArrayRef<int64_t> order = getPermutation();
  const auto dims = llvm::to_vector(llvm::seq(source.rank()));
  if (!std::ranges::is_permutation(order, dims)) {
    return reject(*this, "[{}] is not a permutation of the dimensions of {}",
                  fmt::join(order, ", "), describe_ref(getSource()));
  }
  return verify_view_type(
      *this, llvm::map_to_vector(order, [&](int64_t dim) { return source.getShape()[dim]; }));
}

LogicalResult RemoteOp::verify() {
  const RefType source = getSource().getType();
  if (source.getSpace() != Space::global || View(getSource()).peer) {
    return reject(*this,
                  "only this rank's own global memory and semaphores have a remote view; "
                  "cluster_ref is for shared memory");
  }
  if (auto operand = dyn_cast<OperandOp>(View(getSource()).root); operand && operand.getTable())
    return reject(*this, "a table's tensors have no remote view");
  auto kernel = (*this)->getParentOfType<KernelOp>();
  const int64_t ranks = kernel ? kernel.axis_size(Level::rank) : 0;
  const int64_t rank = constant_of(getRank()).value_or(0);
  if (rank < 0 || rank >= ranks) {
    return reject(*this, "the kernel has {} ranks, so there is no rank {}", ranks, rank);
  }
  if (failed(verify_same_on_all_ranks(*this, View(getSource()).root))) return failure();
  return verify_view_type(*this, source.getShape());
}

LogicalResult ReshapeOp::verify() {
  const RefType source = getSource().getType();
  const bool is_global = source.getSpace() == Space::global;
  if (!source.holds_data() || (!is_global && source.getSpace() != Space::shared))
    return reject(*this, "only data in global or shared memory can be reshaped in place");
  const ArrayRef<int64_t> old_shape = source.getShape();
  if (getDim() > old_shape.size() || getCount() > old_shape.size() - getDim() ||
      getType().getShape().size() + getCount() <= old_shape.size() ||
      getSizes().size() != (is_global ? new_shape().size() : 0))
    return reject(*this, "this is no reshape of {}", describe_ref(getSource()));
  const View view(getSource());
  const auto group = ArrayRef(view.root_dims).slice(getDim(), getCount());
  if (llvm::any_of(group, [&](int64_t dim) { return !view.cuts[dim].empty(); }))
    return reject(*this, "a reshape replaces only whole dimensions");
  SmallVector<int64_t> shape(old_shape.take_front(getDim()));
  llvm::append_range(shape, new_shape());
  llvm::append_range(shape, old_shape.drop_front(getDim() + getCount()));
  if (failed(verify_view_type(*this, shape))) return failure();
  for (const Value measure : getOperands().drop_front()) {
    if (failed(verify_host_expression(*this, measure))) return failure();
  }
  return is_global ? success() : verify_shared_reshape(*this, view, group);
}

LogicalResult InBlockOp::verify() {
  const RefType source = getSource().getType();
  if (source.getSpace() != Space::shared || !source.holds_data() || View(getSource()).block)
    return reject(*this, "only data in this block's own shared memory has a view in another block");
  auto kernel = (*this)->getParentOfType<KernelOp>();
  if (!kernel || !kernel.axis(Level::cluster))
    return reject(*this, "a view in another block needs a cluster_axis");
  const int64_t block = constant_of(getBlock()).value_or(0);
  if (const int64_t blocks = kernel.axis_size(Level::cluster);
      kernel.getFormat() && (block < 0 || block >= blocks))
    return reject(*this, "a cluster has {} blocks, so there is no block {}", blocks, block);
  return verify_view_type(*this, source.getShape());
}

LogicalResult verify_cluster_accesses(KernelOp kernel) {
  const WalkResult result = kernel.walk([](InBlockOp view) -> WalkResult {
    for (OpOperand* access : accesses_of(view)) {
      if (isa<LoadOp, StoreOp, GatherOp, ScatterOp, AtomicOp>(access->getOwner())) continue;
      return reject(access->getOwner(),
                    "another block's shared memory takes loads, stores and atomics, but no copy, "
                    "wgmma or PTX");
    }
    return success();
  });
  return failure(result.wasInterrupted());
}

}  // namespace inlay::ir
