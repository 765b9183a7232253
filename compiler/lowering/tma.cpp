// Tensor maps and TMA transfers. A warpgroup's leader issues all the stores, and does the waiting,
// because the hardware keeps groups of them for each thread.
#include "inlay/compiler/analysis/signature.h"
#include "inlay/compiler/lowering/ops.h"
#include "inlay/compiler/lowering/tile_access.h"

namespace inlay::ir {
namespace {

// The map's address and then the coordinates.
SmallVector<Value> box_operands(Emitter& b, Value map, ValueRange coordinates, Value rank) {
  const auto recipe = static_cast<int>(*constant_of(b.scalar(map)));
  Value address = b.parameter(Emitter::ParameterKind::tensor_map, recipe, rank);
  // ptxas drops these shuffles of a constant. Without them it computes the address under the
  // leader's predicate, outside the uniform registers, which doubles the length of a producer's
  // loop.
  if (!rank) {
    SmallVector<Value> halves = b.unpack(address, b.getI32Type());
    for (Value& half : halves) {
      half = b.ptx_value("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", half, b.getI32Type());
    }
    address = b.pack(halves);
  }
  SmallVector<Value> operands{address};
  for (const Value coordinate : coordinates) operands.push_back(b.scalar(coordinate));
  return operands;
}

const char* cache_modifier(CachePolicy policy) {
  return policy == CachePolicy::normal ? "" : ".L2::cache_hint";
}

void append_operand(std::string& text, SmallVector<Value>& operands, Value operand) {
  text += fmt::format(", ${}", operands.size());
  operands.push_back(operand);
}

void append_policy(Emitter& b, std::string& text, SmallVector<Value>& operands,
                   CachePolicy policy) {
  if (policy != CachePolicy::normal) append_operand(text, operands, b.cache_policy(policy));
}

// Gives each warp the operands of its own box of the round. Returns which threads issue one.
Value take_round(Emitter& b, TmaLoadOp first, MutableArrayRef<Value> operands) {
  // Rounds have the same distances between their targets, and so share the register for them.
  Value distance = b.int32(0);
  int64_t warps = 1;
  for (auto box = dyn_cast_or_null<TmaLoadOp>(first->getNextNode());
       box && box.getWarp() == static_cast<uint64_t>(warps);
       box = dyn_cast_or_null<TmaLoadOp>(box->getNextNode())) {
    const Value is_own = b.eq(b.thread.warp, warps++);
    distance = b.select(is_own, b.sub(b.shared_address(box.getTarget()), operands[0]), distance);
    for (auto [own, all] : llvm::zip(box.getCoordinates(), operands.drop_front(3)))
      all = b.select(is_own, b.scalar(own), all);
  }
  operands[0] = b.add(operands[0], distance);
  if (warps == b.team.threads() / 32) return b.thread.leads_warp;
  return b.bit_and(b.thread.leads_warp, b.lt(b.thread.warp, warps));
}

}  // namespace

void lower(Emitter& b, TensorMapOp op) {
  b.define(op, b.int32(std::ssize(b.launch.tensor_maps)));
  inlay::detail::TensorMapRecipe& recipe = b.launch.tensor_maps.emplace_back();
  recipe.operand = signature_index(op.getTensor().getDefiningOp());
  recipe.base_offset = host_expression(op.getBaseOffset());
  llvm::transform(op.getSizes(), std::back_inserter(recipe.sizes), host_expression);
  llvm::transform(op.getByteStrides(), std::back_inserter(recipe.byte_strides), host_expression);
  recipe.box.assign(op.getBox().begin(), op.getBox().end());
  recipe.swizzle_bytes = static_cast<int>(op.getSwizzle());
}

void lower(Emitter& b, TmaLoadOp op, Value rank) {
  if (op.getWarp().value_or(0) > 0) return;
  const int64_t dims = std::ssize(op.getCoordinates());
  SmallVector<Value> operands{b.shared_address(op.getTarget()), b.shared_address(op.getBarrier())};
  llvm::append_range(operands, box_operands(b, op.getMap(), op.getCoordinates(), rank));
  const Value issues = op.getWarp() ? take_round(b, op, operands) : b.thread.leads_warpgroup;
  std::string text = fmt::format(
      "cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes{}{} [$0], [$2, "
      "{}], [$1]",
      dims, op.getMulticast() ? ".multicast::cluster" : "", cache_modifier(op.getCache()),
      operand_list(3, dims));
  if (op.getMulticast()) {
    append_operand(text, operands, b.constant(b.getI16Type(), (1 << b.launch.cluster_size) - 1));
  }
  append_policy(b, text, operands, op.getCache());
  b.ptx_if(issues, text + ";", operands);
}

void lower(Emitter& b, TmaStoreOp op, Value rank) {
  const int64_t dims = std::ssize(op.getCoordinates());
  SmallVector<Value> operands{b.shared_address(op.getSource())};
  llvm::append_range(operands, box_operands(b, op.getMap(), op.getCoordinates(), rank));
  // A negative coordinate is an illegal instruction, which would cost the host its context.
  Value issues = b.thread.leads_warpgroup;
  for (const Value coordinate : op.getCoordinates()) {
    if (b.facts.of(coordinate).min < 0) issues = b.bit_and(issues, b.ge(b.scalar(coordinate), 0));
  }
  const std::optional<Update> update = op.getUpdate();
  std::string text =
      fmt::format("cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group{} [$1, {}], [$0]",
                  update ? ".reduce" : "", dims, update ? "." + mnemonic(*update) : "",
                  cache_modifier(op.getCache()), operand_list(2, dims));
  append_policy(b, text, operands, op.getCache());
  b.ptx_if(issues, text + ";", operands);
}

void lower(Emitter& b, CopyOutCommitOp /*op*/) {
  b.ptx_if(b.thread.leads_warpgroup, "cp.async.bulk.commit_group;");
}

void lower(Emitter& b, CopyOutWaitOp op) {
  b.ptx_if(b.thread.leads_warpgroup,
           fmt::format("cp.async.bulk.wait_group{} {};", op.getReadsOnly() ? ".read" : "",
                       op.getPending()));
}

}  // namespace inlay::ir
