#include "inlay/compiler/analysis/view.h"

#include <numeric>

namespace inlay::ir {
namespace {

int64_t shared_run(const View& view, Facts& facts) {
  if (view.root_dims.back() != std::ssize(view.cuts) - 1) return 1;
  const layout::SharedLayout layout = view.shared_layout();
  int64_t elements = shared_alignment(view, facts);
  for (const int64_t dim : llvm::drop_end(view.root_dims)) {
    elements = std::gcd(elements, layout.stride(dim));
  }
  return elements;
}

int64_t global_run(const View& view, OperandOp operand, Facts& facts) {
  const int64_t row_dim = view.root_dims.back();
  if (constant_of(view.root_strides[row_dim]) != 1) return 1;
  int64_t elements =
      operand.getAlignmentAttr().getInt() * 8 / storage_bits(operand.getType().getElementType());
  for (const int64_t dim : llvm::seq(std::ssize(view.cuts))) {
    const Fact stride = facts.of(view.root_strides[dim]);
    elements = std::gcd(elements, (view.start_fact(dim, facts) * stride).divisor);
    if (dim != row_dim && view.view_dim(dim)) elements = std::gcd(elements, stride.divisor);
  }
  for (const View::Bound& bound : view.open_bounds(row_dim, facts)) {
    elements = std::gcd(elements, facts.of(bound.size).divisor);
    for (const Value start : bound.starts) elements = std::gcd(elements, facts.of(start).divisor);
  }
  return elements;
}

}  // namespace

bool is_view(Operation* op) {
  return op != nullptr && op->getNumOperands() > 0 && use_of(&op->getOpOperand(0)).is_view;
}

std::string label_of(Operation* root) { return root->getAttrOfType<StringAttr>("label").str(); }

View::View(Value ref) {
  SmallVector<Operation*> chain;
  for (; is_view(ref.getDefiningOp()); ref = chain.back()->getOperand(0)) {
    chain.push_back(ref.getDefiningOp());
  }
  root = ref.getDefiningOp();
  root_type_ = ref_type(ref);
  root_sizes = root->getOperands().take_front(root_type_.rank());
  if (auto operand = dyn_cast<OperandOp>(root)) root_strides = operand.getStrides();
  cuts.resize(ref_type(ref).rank());
  root_dims = llvm::to_vector(llvm::seq(ref_type(ref).rank()));

  for (Operation* op : llvm::reverse(chain)) {
    if (auto slice = dyn_cast<SliceOp>(op)) {
      cuts[root_dims[slice.getDim()]].push_back({slice.getStart(), slice.getSize()});
    } else if (auto index = dyn_cast<IndexOp>(op)) {
      cuts[root_dims[index.getDim()]].push_back({index.getPosition(), nullptr});
      root_dims.erase(root_dims.begin() + index.getDim());
    } else if (auto transpose = dyn_cast<TransposeOp>(op)) {
      root_dims = llvm::map_to_vector(transpose.getPermutation(),
                                      [&](int64_t dim) { return root_dims[dim]; });
    } else if (auto regrouping = dyn_cast<ReshapeOp>(op)) {
      reshape(regrouping);
    } else if (auto visit = dyn_cast<InBlockOp>(op)) {
      block = visit.getBlock();
    } else {
      peer = cast<RemoteOp>(op).getRank();
    }
  }
}

// New dimensions of size 1 go after those that are indexed, and ahead of a swizzled matrix.
void View::reshape(ReshapeOp op) {
  const auto group = llvm::to_vector(ArrayRef(root_dims).slice(op.getDim(), op.getCount()));
  const int64_t rank = std::ssize(cuts);
  int64_t first = group.empty() ? 0 : group.front();
  while (group.empty() && first < rank - (root_type_.getSwizzle() != 0 ? 1 + row_dims : 0) &&
         !view_dim(first))
    ++first;
  const auto is_kept = [&](int64_t dim) { return !llvm::is_contained(group, dim); };
  const auto replace = [&](auto& list, auto added) {
    std::remove_reference_t<decltype(list)> next;
    for (const int64_t dim : llvm::seq_inclusive<int64_t>(0, rank)) {
      if (dim == first) llvm::append_range(next, added);
      if (dim < rank && is_kept(dim)) next.push_back(list[dim]);
    }
    list = next;
  };
  const int64_t added = std::ssize(op.new_shape());
  if (are_swizzled_rows(group)) row_dims += added - std::ssize(group);
  SmallVector<int64_t> shape(root_type_.getShape());
  replace(shape, op.new_shape());
  root_type_ = root_type_.with_shape(shape);
  replace(cuts, decltype(cuts)(added));
  if (isa<OperandOp>(root)) {
    replace(root_sizes, op.getSizes());
    replace(root_strides, op.getStrides());
  }
  const auto kept_before = [&](int64_t dim) { return llvm::count_if(llvm::seq(dim), is_kept); };
  for (int64_t& dim : root_dims) dim = kept_before(dim) + (dim >= first ? added : 0);
  auto* place = root_dims.begin() + op.getDim();
  place = root_dims.erase(place, place + op.getCount());
  const auto dims =
      llvm::to_vector(llvm::seq<int64_t>(kept_before(first), kept_before(first) + added));
  root_dims.insert(place, dims.begin(), dims.end());
  reshapes.push_back(op);
  unreshaped_dims = std::min(unreshaped_dims, first);
}

layout::SharedLayout View::shared_layout() const {
  return {root_type_.getShape(), storage_bits(root_type_.getElementType()), root_type_.getSwizzle(),
          cast<AllocOp>(root).getPaddedDim(), row_dims};
}

bool View::are_swizzled_rows(ArrayRef<int64_t> dims) const {
  const int64_t columns = root_type_.rank() - 1;
  return root_type_.getSwizzle() != 0 && !dims.empty() && dims.front() >= columns - row_dims &&
         dims.back() < columns;
}

Value View::root_size(int64_t root_dim) const {
  return root_sizes.empty() ? Value() : root_sizes[root_dim];
}

std::optional<int64_t> View::view_dim(int64_t root_dim) const {
  const auto* found = llvm::find(root_dims, root_dim);
  if (found == root_dims.end()) return std::nullopt;
  return found - root_dims.begin();
}

SmallVector<Value> View::starts(int64_t root_dim) const {
  return llvm::map_to_vector(cuts[root_dim], [](const Cut& cut) { return cut.start; });
}

Fact View::start_fact(int64_t root_dim, Facts& facts) const {
  return facts.of_sum(starts(root_dim));
}

SmallVector<View::Bound> View::open_bounds(int64_t root_dim, Facts& facts) const {
  Value size = root_size(root_dim);
  const SmallVector<Value> terms = starts(root_dim);
  SmallVector<Bound> bounds;
  for (auto [level, cut] : llvm::enumerate(cuts[root_dim])) {
    const int64_t count = cut.size ? facts.of(cut.size).max : 1;
    const bool fits =
        size ? facts.fits(cut.start, cut.size, size)
             : facts.of(cut.start).is_between(0, root_type().getShape()[root_dim] - count);
    if (!fits)
      bounds.push_back({llvm::to_vector(llvm::drop_begin(terms, level)), size, level == 0});
    size = cut.size;
  }
  return bounds;
}

int64_t shared_alignment(const View& view, Facts& facts) {
  auto alloc = cast<AllocOp>(view.root);
  const layout::SharedLayout layout = view.shared_layout();
  int64_t alignment = layout.elements_in(std::gcd<int64_t>(1024, alloc.getOffset().value_or(0)));
  const int64_t rank = std::ssize(view.cuts);
  for (int64_t dim = 0; dim < rank; ++dim) {
    const int64_t start = view.start_fact(dim, facts).divisor;
    if (start == 0) continue;
    const bool skips_panels =
        layout.swizzle() != 0 && dim == rank - 1 && start % layout.panel_columns() == 0;
    const int64_t stride = skips_panels ? layout.panel_stride() : layout.stride(dim);
    const int64_t steps = skips_panels ? start / layout.panel_columns() : start;
    alignment = std::gcd(alignment, std::gcd(steps, alignment) * stride);
  }
  return alignment;
}

int64_t aligned_run(Value ref, Facts& facts) {
  const View view(ref);
  if (view.root_dims.empty()) return 1;
  auto operand = dyn_cast<OperandOp>(view.root);
  return std::gcd(ref_type(ref).getShape().back(),
                  operand ? global_run(view, operand, facts) : shared_run(view, facts));
}

SmallVector<int64_t> coalescing_order(Value ref) {
  const View view(ref);
  SmallVector<int64_t> order = llvm::to_vector(llvm::seq(std::ssize(view.root_dims)));
  std::ranges::stable_sort(order, {}, [&](int64_t dim) {
    return constant_of(view.root_strides[view.root_dims[dim]]) == 1;
  });
  return order;
}

SmallVector<OpOperand*> accesses_of(Value ref) {
  SmallVector<OpOperand*> accesses;
  SmallVector<Value> views{ref};
  while (!views.empty()) {
    for (OpOperand& use : views.pop_back_val().getUses()) {
      if (is_view(use.getOwner())) {
        views.push_back(use.getOwner()->getResult(0));
      } else {
        accesses.push_back(&use);
      }
    }
  }
  return accesses;
}

}  // namespace inlay::ir
