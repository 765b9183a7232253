// The ops' generated code, folders and helper methods. Their verifiers are in verify/.
#include "inlay/compiler/ir/dialect.h"
#include "inlay/runtime/core/target.h"

#define GET_OP_CLASSES
#include "op.cpp.inc"

namespace inlay::ir {
namespace {

APInt divide(Division kind, bool is_unsigned, const APInt& a, const APInt& b) {
  if (b.isZero()) return kind == Division::remainder ? a : b;
  if (kind == Division::remainder) return is_unsigned ? a.urem(b) : a.srem(b);
  const auto rounding =
      kind == Division::ceiling ? APInt::Rounding::UP : APInt::Rounding::TOWARD_ZERO;
  return is_unsigned ? llvm::APIntOps::RoundingUDiv(a, b, rounding)
                     : llvm::APIntOps::RoundingSDiv(a, b, rounding);
}

}  // namespace

Effects effects_of(Operation* op) {
  auto declared = dyn_cast<EffectsOp>(op);
  return declared ? declared.effects() : Effects();
}

Use use_of(OpOperand* operand) {
  for (const Use& use : effects_of(operand->getOwner()).uses) {
    if (use.operand == operand) return use;
  }
  return {};
}

AxisOp KernelOp::axis(Level level) {
  for (AxisOp axis : getOps<AxisOp>()) {
    if (axis.getLevel() == level) return axis;
  }
  return {};
}

int64_t KernelOp::axis_size(Level level) {
  AxisOp found = axis(level);
  return found ? constant_of(found.getSize()).value_or(1) : 1;
}

int64_t KernelOp::warpgroups() {
  return axis_size(Level::warpgroup) * program_width() + (has_producer() ? 1 : 0);
}

int64_t KernelOp::entry_registers() {
  return Target::entry_registers(warpgroups() * static_cast<int64_t>(getOccupancy().value_or(1)));
}

scf::IfOp as_producer_branch(Operation* op) {
  auto branch = dyn_cast<scf::IfOp>(op);
  return branch && branch.getCondition().getDefiningOp<IsProducerOp>() ? branch : scf::IfOp();
}

bool is_in_producer(Operation* op) {
  for (; op->getParentOp() != nullptr; op = op->getParentOp()) {
    if (scf::IfOp branch = as_producer_branch(op->getParentOp()))
      return op->getBlock() == branch.thenBlock();
  }
  return false;
}

int64_t width_at(Operation* op) {
  auto kernel = op->getParentOfType<KernelOp>();
  return !kernel || !kernel.getWidth() || is_in_producer(op) ? 1 : kernel.program_width();
}

OpFoldResult DivideOp::fold(FoldAdaptor adaptor) {
  auto lhs = dyn_cast_or_null<IntegerAttr>(adaptor.getLhs());
  auto rhs = dyn_cast_or_null<IntegerAttr>(adaptor.getRhs());
  if (lhs && rhs) {
    return IntegerAttr::get(getType(),
                            divide(getKind(), getIsUnsigned(), lhs.getValue(), rhs.getValue()));
  }
  if (!rhs || !rhs.getValue().isOne()) return {};
  if (getKind() == Division::remainder) return IntegerAttr::get(getType(), 0);
  return getLhs();
}

OpFoldResult ConvertOp::fold(FoldAdaptor adaptor) {
  if (auto number = dyn_cast_or_null<FloatAttr>(adaptor.getSource())) {
    return float_from_bits(getType(),
                           encode_element(dtype_of(getType()), number.getValueAsDouble()));
  }
  auto widened = getSource().getDefiningOp<ConvertOp>();
  const bool narrows = !getElementTypeOrSelf(getType()).isF32();
  if (narrows && widened && widened.getSource().getType() == getType()) return widened.getSource();
  return {};
}

// Specialisation leaves each role with the registers of the others, which it never reads.
LogicalResult AllocOp::canonicalize(AllocOp alloc, PatternRewriter& rewriter) {
  if (alloc.getType().getSpace() == Space::shared ||
      !llvm::all_of(alloc->getUsers(), llvm::IsaPred<StoreOp, ReleaseOp>)) {
    return failure();
  }
  for (Operation* user : llvm::make_early_inc_range(alloc->getUsers())) rewriter.eraseOp(user);
  rewriter.eraseOp(alloc);
  return success();
}

layout::ElementMap RearrangeOp::element_map() { return {getOffsetAttr().getInt(), getStrides()}; }

std::optional<SmallVector<int64_t>> RearrangeOp::source_dims() {
  const ArrayRef<int64_t> shape = getSource().getType().getShape();
  const std::vector<int64_t> strides = layout::ElementMap::row_major(shape).strides;
  SmallVector<int64_t> dims;
  int64_t covered = 1;
  for (auto [size, stride] : llvm::zip(shape_of(getType()), getStrides())) {
    int64_t& found = dims.emplace_back(layout::no_dim);
    if (size == 1 || stride == 0) continue;
    for (const int64_t dim : llvm::seq(std::ssize(shape))) {
      if (shape[dim] == size && strides[dim] == stride && !llvm::is_contained(dims, dim))
        found = dim;
    }
    if (found == layout::no_dim) return std::nullopt;
    covered *= size;
  }
  return covered == ShapedType::getNumElements(shape) ? std::optional(dims) : std::nullopt;
}

std::optional<layout::RowGather> GatherInOp::row_gather() {
  const RefType target = getTarget().getType();
  if (target.rank() != 2 || std::ssize(getIndices()) + 1 != getSource().getType().rank() ||
      getIndices().empty() || shape_of(getIndices().front().getType()).back() != 1 ||
      !target.holds_data() || storage_bits(target.getElementType()) < 8)
    return std::nullopt;
  const layout::RowGather rows(target.getShape(), storage_bits(target.getElementType()),
                               width_at(*this));
  return rows.shares_addresses() ? std::optional(rows) : std::nullopt;
}

SmallVector<int64_t> ReduceOp::result_dims() {
  int64_t kept = 0;
  return llvm::map_to_vector(llvm::seq(getSource().getType().getRank()), [&](int64_t dim) {
    return llvm::is_contained(getDims(), dim) ? layout::no_dim : kept++;
  });
}

layout::ReductionPlan ReduceOp::plan() {
  return {tile_of(getSource().getType()), result_dims(), tile_of(getType())};
}

layout::CombinePlan CombineOp::plan() {
  return {tile_of(getSources().front().getType()), getDimAttr().getInt(),
          /*keeps_order=*/getKind() != Sweep::reduce_in_any_order};
}

layout::SortPlan SortOp::plan() {
  return {tile_of(getSources().front().getType()), getDimAttr().getInt(),
          shape_of(getResult(0).getType())[getDim()]};
}

std::optional<std::vector<std::vector<int64_t>>> ConcatenateOp::source_registers() {
  std::vector<std::vector<int64_t>> all;
  int64_t start = 0;
  for (const Type source : getSources().getTypes()) {
    const auto registers =
        piece_registers(tile_of(source), layout_of(getType()), getDimAttr().getInt(), start);
    if (!registers) return std::nullopt;
    all.push_back(*registers);
    start += shape_of(source)[getDim()];
  }
  return all;
}

layout::SharedLayout AllocOp::shared_layout() {
  const RefType type = getType();
  return {type.getShape(), storage_bits(type.getElementType()), type.getSwizzle(), getPaddedDim()};
}

}  // namespace inlay::ir
