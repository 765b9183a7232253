// The rules for copies, wgmma, barriers and semaphores.
#include "inlay/compiler/analysis/signature.h"
#include "inlay/compiler/analysis/wgmma_operand.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

template <typename Element>
LogicalResult verify_one(Operation* op, Value ref) {
  const RefType type = ref_type(ref);
  if (isa<Element>(type.getElementType()) && type.rank() == 0) return success();
  return reject(op, "this needs one {}, not {}", Element::getMnemonic().str(), describe(type));
}

LogicalResult verify_phase(Operation* op, Value barrier, Value parity) {
  const int64_t known = constant_of(parity).value_or(0);
  if (known != 0 && known != 1) return reject(op, "a parity is 0 or 1, not {}", known);
  return verify_one<BarrierType>(op, barrier);
}

LogicalResult verify_copy(Operation* op, RefType source, Space from, RefType target, Space to) {
  if (source.getSpace() != from || target.getSpace() != to) {
    return reject(op, "this copy goes from {} to {} memory, not from {} to {}",
                  stringifySpace(from).str(), stringifySpace(to).str(),
                  stringifySpace(source.getSpace()).str(), stringifySpace(target.getSpace()).str());
  }
  if (source.holds_data() && source.getElementType() == target.getElementType() &&
      source.getShape() == target.getShape()) {
    return success();
  }
  return reject(op, "a copy's source and target must be data of one type and shape, not {} and {}",
                describe_ref(op->getOperand(0)), describe_ref(op->getOperand(1)));
}

LogicalResult verify_picked_copy(Operation* op, Value source, ValueRange indices, Value target) {
  const RefType from = ref_type(source);
  const ArrayRef<int64_t> shape = ref_type(target).getShape();
  if (indices.empty()) return verify_copy(op, from, Space::global, ref_type(target), Space::shared);
  const auto rest = from.getShape().drop_front(std::min<size_t>(indices.size(), from.rank()));
  SmallVector<int64_t> picks(shape);
  if (auto copy = dyn_cast<GatherInOp>(op); copy && copy.row_gather()) picks.back() = 1;
  const auto is_index = [&](Type type) {
    return shape_of(type) == ArrayRef(picks) && getElementTypeOrSelf(type).isInteger(64);
  };
  if (std::ssize(indices) > from.rank() || shape.take_back(rest.size()) != rest ||
      !llvm::all_of(indices.getTypes(), is_index)) {
    return reject(op, "these indices into {} pick a tile of the shape [{}], and the target is {}",
                  describe_ref(source), fmt::join(shape_of(indices.front().getType()), ", "),
                  describe_ref(target));
  }
  return verify_copy(op, from.with_shape(shape), Space::global, ref_type(target), Space::shared);
}

// The types that TMA has each update for.
ArrayRef<DType> reducible_types(Update update) {
  static constexpr std::array added{i32, u32, u64, f16, bf16, f32};
  static constexpr std::array compared{i32, u32, i64, u64, f16, bf16};
  static constexpr std::array words{i32, u32, u64};
  if (update == Update::add) return added;
  return update == Update::min || update == Update::max ? ArrayRef(compared) : ArrayRef(words);
}

LogicalResult verify_reduction(Operation* op, Update update, Value target) {
  if (update == Update::exchange || update == Update::compare_exchange)
    return reject(op, "a reduce-store cannot exchange");
  const ArrayRef<DType> types = reducible_types(update);
  const DType dtype = dtype_of_ref(target);
  if (llvm::is_contained(types, dtype)) return success();
  const auto names = llvm::map_to_vector(types, [](DType type) { return to_string(type); });
  return reject(op, "a reduce-store's {} takes {} or {}, not {}", stringifyUpdate(update).str(),
                fmt::join(ArrayRef(names).drop_back(), ", "), names.back(), to_string(dtype));
}

LogicalResult verify_pending(Operation* op, int64_t pending) {
  if (pending >= 0 && pending <= Target::max_pending_groups) return success();
  return reject(op, "a wait leaves 0 to {} groups pending, not {}", Target::max_pending_groups,
                pending);
}

LogicalResult verify_acquire(Operation* op, Value semaphore, Value value) {
  if (const int64_t count = constant_of(value).value_or(0); count < 0) {
    return reject(op, "a wait is for a count of 0 or more, not {}", count);
  }
  if (View(semaphore).peer) {
    return reject(op, "a rank waits on its own semaphores, not on a remote one");
  }
  return verify_one<SemaphoreType>(op, semaphore);
}

LogicalResult verify_wgmma_operand(Operation* op, const char* name, Value ref, int64_t k_dim) {
  const std::string rule = WgmmaOperand(ref, k_dim).broken_form();
  return rule.empty() ? success() : reject(op, "wgmma's {} {}", name, rule);
}

}  // namespace

LogicalResult CopyInOp::verify() {
  if (auto kernel = (*this)->getParentOfType<KernelOp>(); kernel && getMulticast()) {
    AxisOp cluster = kernel.axis(Level::cluster);
    if (!cluster || !cluster->isBeforeInBlock(kernel.getBody()->findAncestorOpInBlock(**this))) {
      return reject(*this, "a multicast copy comes after the declaration of a cluster axis");
    }
  }
  if (failed(verify_one<BarrierType>(*this, getBarrier()))) return failure();
  return verify_copy(*this, getSource().getType(), Space::global, getTarget().getType(),
                     Space::shared);
}

LogicalResult GatherInOp::verify() {
  if (failed(verify_one<BarrierType>(*this, getBarrier()))) return failure();
  return verify_picked_copy(*this, getSource(), getIndices(), getTarget());
}

LogicalResult FetchOp::verify() {
  return verify_picked_copy(*this, getSource(), getIndices(), getTarget());
}

LogicalResult CopyOutOp::verify() {
  if (failed(verify_copy(*this, getSource().getType(), Space::shared, getTarget().getType(),
                         Space::global))) {
    return failure();
  }
  if (failed(verify_writable(*this, getTarget()))) return failure();
  const std::optional<Update> update = getUpdate();
  return update ? verify_reduction(*this, *update, getTarget()) : success();
}

LogicalResult CopyOutWaitOp::verify() { return verify_pending(*this, getPendingAttr().getInt()); }

LogicalResult WgmmaWaitOp::verify() { return verify_pending(*this, getPendingAttr().getInt()); }

LogicalResult WgmmaOp::verify() {
  const RefType sum = getAccumulator().getType();
  const std::vector<int64_t> a_shape = shape_of(getA().getType());
  const Type a_element =
      has_a_in_registers() ? getElementTypeOrSelf(getA()) : ref_type(getA()).getElementType();
  const RefType b = getB().getType();
  if (sum.getSpace() != Space::accumulator || sum.rank() != 2) {
    return reject(*this, "wgmma adds to an accumulator, not to {} {}",
                  stringifySpace(sum.getSpace()).str(), describe(sum));
  }
  if (has_a_in_registers() && (a_shape.size() != 2 || !is_wgmma_type(a_element))) {
    return reject(
        *this,
        "from registers, wgmma's a is a matrix of f16, bf16, tf32, e4m3, e5m2, i8 or u8, not {}",
        describe(getA().getType()));
  }
  if ((!has_a_in_registers() && failed(verify_wgmma_operand(*this, "a", getA(), 1))) ||
      failed(verify_wgmma_operand(*this, "b", getB(), 0))) {
    return failure();
  }
  if (product_type(a_element, b.getElementType()) != sum.getElementType() ||
      a_shape[1] != b.getShape()[0] || a_shape[0] != sum.getShape()[0] ||
      b.getShape()[1] != sum.getShape()[1]) {
    return reject(*this,
                  "wgmma takes [m, n] += [m, k] @ [k, n] with a and b of one type, summed in f32 "
                  "or for integers in i32, not {} += {} @ {}",
                  describe(sum),
                  has_a_in_registers() ? describe(getA().getType()) : describe_ref(getA()),
                  describe_ref(getB()));
  }
  const int64_t depth = Target::wgmma_depth(storage_bits(a_element));
  const int64_t columns = b.getShape()[1];
  const int64_t across =
      layout::AccumulatorSplit(sum.getShape()[0], columns, width_at(*this)).across;
  if (a_shape[1] % depth != 0 || columns / across > Target::max_wgmma_columns) {
    return reject(*this, "wgmma's k is a multiple of {} and its n at most 256, not {} and {}",
                  depth, a_shape[1], columns);
  }
  if (Target::wgmma_columns(columns, sum.getElementType().isInteger()) != columns) {
    return reject(*this, "for integers wgmma's n is 8, 24 or a multiple of 16, not {}", columns);
  }
  return success();
}

LogicalResult ArriveOp::verify() {
  auto kernel = (*this)->getParentOfType<KernelOp>();
  const int64_t ctas = kernel ? kernel.axis_size(Level::cluster) : 0;
  const int64_t cta = getBlock() ? constant_of(getBlock()).value_or(0) : 0;
  if (cta < 0 || cta >= ctas) {
    return reject(*this, "a cluster has {} blocks, so there is no block {}", ctas, cta);
  }
  return verify_one<BarrierType>(*this, getBarrier());
}

LogicalResult ExpectOp::verify() {
  const int64_t bytes = constant_of(getBytes()).value_or(0);
  if (bytes < 0 || bytes > Target::max_barrier_count) {
    return reject(*this, "a barrier expects 0 to {} bytes, not {}", Target::max_barrier_count,
                  bytes);
  }
  return verify_one<BarrierType>(*this, getBarrier());
}

LogicalResult WaitOp::verify() { return verify_phase(*this, getBarrier(), getParity()); }

LogicalResult TestOp::verify() { return verify_phase(*this, getBarrier(), getParity()); }

LogicalResult ProxyFenceOp::verify() {
  if (getSpace() == Space::global || getSpace() == Space::shared) return success();
  return reject(*this, "a proxy fence is for global or shared memory");
}

LogicalResult SignalOp::verify() {
  if (failed(verify_one<SemaphoreType>(*this, getSemaphore()))) return failure();
  if (!getEverywhere()) return success();
  if (View(getSemaphore()).peer)
    return reject(*this, "a signal to all ranks takes this rank's semaphore, not a remote one");
  return verify_same_on_all_ranks(*this, View(getSemaphore()).root);
}

LogicalResult PeekOp::verify() { return verify_acquire(*this, getSemaphore(), getValue()); }

LogicalResult DrawOp::verify() {
  const RefType slot = getSlot().getType();
  if (slot.getSpace() != Space::shared || slot.rank() != 0 || slot.getSwizzle() != 0 ||
      !slot.getElementType().isInteger(32) || View(getSemaphore()).peer) {
    return reject(*this, "a draw is from a local semaphore into one i32 of plain shared memory");
  }
  if (failed(verify_one<SemaphoreType>(*this, getSemaphore()))) return failure();
  return verify_one<BarrierType>(*this, getBarrier());
}

LogicalResult AwaitOp::verify() { return verify_acquire(*this, getSemaphore(), getValue()); }

LogicalResult ClaimOp::verify() { return verify_acquire(*this, getSemaphore(), getValue()); }

}  // namespace inlay::ir
