// The ops' generated code, folders and helper methods. Their verifiers are in verify_*.cpp.
#include "inlay/compiler/ir/dialect.h"

#define GET_OP_CLASSES
#include "ops.cpp.inc"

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

layout::SharedLayout AllocOp::shared_layout() {
  const RefType type = getType();
  return {type.getShape(), storage_bits(type.getElementType()), type.getSwizzle(), getPaddedDim()};
}

}  // namespace inlay::ir
