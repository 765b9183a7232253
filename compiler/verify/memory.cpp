// The rules for allocations, loads, stores and the ops on values.
#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

LogicalResult verify_access(Operation* op, Value ref, Type value) {
  const RefType type = ref_type(ref);
  if (type.getElementType() == getElementTypeOrSelf(value) && type.getShape() == shape_of(value)) {
    return success();
  }
  return reject(op, "the ref is {} and the value is {}; they must be the same", describe(type),
                describe(value));
}

LogicalResult verify_picked(Operation* op, Value ref, ValueRange indices, Value mask,
                            RankedTensorType tile) {
  const RefType type = ref_type(ref);
  if (type.getSpace() != Space::global && type.getSpace() != Space::shared) {
    return reject(op, "only elements of global or shared memory can be picked");
  }
  const auto has_tile_shape = [&](Value value, unsigned bits) {
    return shape_of(value.getType()) == tile.getShape() &&
           getElementTypeOrSelf(value).isInteger(bits);
  };
  if (tile.getElementType() == type.getElementType() && indices.size() <= type.getShape().size() &&
      tile.getShape().take_back(type.rank() - indices.size()) ==
          type.getShape().drop_front(indices.size()) &&
      llvm::all_of(indices, [&](Value index) { return has_tile_shape(index, 64); }) &&
      (!mask || has_tile_shape(mask, 1))) {
    return success();
  }
  return reject(op, "{} indices into {} do not pick {}", indices.size(), describe_ref(ref),
                describe(tile));
}

LogicalResult verify_message(Operation* op, Value ref, Type value) {
  auto operand = dyn_cast<OperandOp>(View(ref).root);
  if (!operand || !operand.getIsInbox() || operand.getAccess() != Access::scratch)
    return reject(op, "only an inbox takes what is sent");
  const Type element = ref_type(ref).getElementType();
  if (!element.isF32() && !element.isF16() && !element.isBF16())
    return reject(op, "an inbox holds f16, bf16 or f32, and this is {}", describe_ref(ref));
  return verify_access(op, ref, value);
}

}  // namespace

LogicalResult SendOp::verify() { return verify_message(*this, getRef(), getValue().getType()); }

LogicalResult ReceiveOp::verify() {
  if (View(getRef()).peer) return reject(*this, "a rank receives only from its own inbox");
  return verify_message(*this, getRef(), getType());
}

LogicalResult AllocOp::verify() {
  const RefType type = getType();
  const std::string name = getLabel().str();
  if (type.getSpace() == Space::global)
    return reject(*this, "global memory is not allocated in a kernel");
  if (isa<BarrierType>(type.getElementType())) {
    // The hardware counts warps.
    constexpr int64_t max_arrivals = Target::max_barrier_count / layout::warps_per_warpgroup;
    const int64_t arrivals = getArrivals() ? getArrivalsAttr().getInt() : 0;
    if (arrivals < 1 || arrivals > max_arrivals) {
      return reject(*this, "a phase of \"{}\" takes 1 to {} arrivals, not {}", name, max_arrivals,
                    arrivals);
    }
  }
  if (type.getSpace() == Space::accumulator &&
      (!(type.getElementType().isF32() || type.getElementType().isInteger(32)) ||
       !Target::fits_accumulator(type.getShape()))) {
    return reject(*this, "an accumulator is f32 or i32 [a multiple of 64, a multiple of 8], not {}",
                  describe(type));
  }
  if (type.getSwizzle() != 0 &&
      (type.rank() < 2 || !type.holds_data() ||
       type.getShape().back() * storage_bits(type.getElementType()) % (type.getSwizzle() * 8) !=
           0)) {
    return reject(
        *this, "a swizzle of {0} needs rows that are a multiple of {0} bytes, and \"{1}\" is {2}",
        type.getSwizzle(), name, describe_ref(*this));
  }
  return success();
}

LogicalResult LoadOp::verify() { return verify_access(*this, getRef(), getType()); }

LogicalResult StoreOp::verify() {
  if (failed(verify_access(*this, getRef(), getValue().getType()))) return failure();
  return verify_writable(*this, getRef());
}

LogicalResult PrefetchOp::verify() {
  constexpr int64_t most_bits = int64_t{8} << 20;
  const RefType type = getRef().getType();
  if (type.getSpace() == Space::global && type.holds_data() && type.is_static() &&
      !View(getRef()).peer &&
      ShapedType::getNumElements(type.getShape()) * storage_bits(type.getElementType()) <=
          most_bits)
    return success();
  return reject(*this,
                "a prefetch takes up to 1 MiB of this rank's global memory, in a view of constant "
                "shape, not {} {}",
                stringifySpace(type.getSpace()).str(), describe_ref(getRef()));
}

LogicalResult GatherOp::verify() {
  return verify_picked(*this, getRef(), getIndices(), {}, getType());
}

LogicalResult ScatterOp::verify() {
  if (failed(verify_picked(*this, getRef(), getIndices(), getMask(), getValue().getType())))
    return failure();
  return verify_writable(*this, getRef());
}

LogicalResult AtomicOp::verify() {
  if (failed(verify_picked(*this, getRef(), getIndices(), getMask(), getType()))) return failure();
  const Type element = getType().getElementType();
  const bool is_bitwise =
      llvm::is_contained({Update::bit_and, Update::bit_or, Update::bit_xor}, getKind());
  if (getValue().getType() != getType() || storage_bits(element) < 16 || element.isTF32() ||
      (is_bitwise && !element.isInteger())) {
    return reject(*this, "an atomic {} takes integers of 16 bits or more{}, not {}",
                  stringifyUpdate(getKind()).str(), is_bitwise ? "" : ", f16, bf16 or f32",
                  describe(getValue().getType(), getIsUnsigned()));
  }
  const Value expected = getExpected();
  if (getKind() == Update::compare_exchange ? !expected || expected.getType() != getType()
                                            : expected != nullptr)
    return reject(*this, "only a compare_exchange expects a tile, which is like its value");
  return verify_writable(*this, getRef());
}

LogicalResult RepeatOp::verifyRegions() {
  if (!getBody()->empty() && isa<ContinueIfOp>(getBody()->back())) return success();
  return reject(*this, "the body of a repeat ends in inlay.continue_if");
}

std::string describe_ref(Value ref) {
  return describe(ref.getType(), View(ref).root->hasAttr("is_unsigned"));
}

DType dtype_of_ref(Value ref) {
  return dtype_of(ref_type(ref).getElementType(), View(ref).root->hasAttr("is_unsigned"));
}

LogicalResult verify_writable(Operation* op, Value ref) {
  auto operand = dyn_cast_or_null<OperandOp>(View(ref).root);
  if (!operand || operand.getAccess() != Access::input) return success();
  return reject(op, "\"{}\" is an input; to write it, declare it with in_out at {}",
                operand.getLabel().str(), line_of(operand.getLoc()));
}

LogicalResult DivideOp::verify() {
  const Type element = getElementTypeOrSelf(getType());
  if (element.isInteger() && !element.isInteger(1)) return success();
  return reject(*this, "this division needs integers, not {}", describe(getType()));
}

LogicalResult SaturateOp::verify() {
  if (getElementTypeOrSelf(getSource()).isF32() && getElementTypeOrSelf(getType()).isInteger()) {
    return success();
  }
  return reject(*this, "saturation is from f32 to an integer, not from {} to {}",
                describe(getSource().getType()), describe(getType()));
}

LogicalResult ConvertOp::verify() {
  const Type from = getElementTypeOrSelf(getSource());
  const Type to = getElementTypeOrSelf(getType());
  if (isa<FloatType>(from) && isa<FloatType>(to) && from.isF32() != to.isF32()) return success();
  return reject(*this, "a conversion is between f32 and a narrower float, not from {} to {}",
                describe(from), describe(to));
}

LogicalResult PhiloxOp::verify() {
  if (getElementTypeOrSelf(getKey()).isInteger(64) && getElementTypeOrSelf(getType()).isInteger(32))
    return success();
  return reject(*this, "Philox makes i32 of i64, not {} of {}", describe(getType()),
                describe(getKey().getType()));
}

LogicalResult RequireLayoutOp::verify() {
  if (getKind() != LayoutKind::accumulator || Target::fits_accumulator(getType().getShape())) {
    return success();
  }
  return reject(*this, "the accumulator layout is for [a multiple of 64, a multiple of 8], not {}",
                describe(getType()));
}

}  // namespace inlay::ir
