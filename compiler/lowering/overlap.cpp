// Programmatic dependent launch. passes/overlap_launches.cpp decides whether, and where.
#include "inlay/compiler/lowering/ops.h"

namespace inlay::ir {
namespace {

bool holds_next_launch(Emitter& b) { return !b.kernel.getOps<HoldNextLaunchOp>().empty(); }

}  // namespace

void let_next_start(Emitter& b) { b.ptx("griddepcontrol.launch_dependents;"); }

bool lets_next_start_early(Emitter& b) { return b.launch.overlaps && !holds_next_launch(b); }

// The next launch starts only once every CTA has got here, so it takes no SM that these need. The
// launch protocol sees to the same for peers, which may share the GPU.
void start_overlap(Emitter& b) {
  b.launch.overlaps = has_op(b.kernel, llvm::IsaPred<FollowOp>);
  if (lets_next_start_early(b) && !b.launch.waits_for_peers) let_next_start(b);
}

// A map is a parameter, which no earlier kernel can be writing. The first warps set up barriers.
void prefetch(Emitter& b, TensorMapOp map) {
  if (!b.launch.overlaps) return;
  const auto recipe = static_cast<int>(*constant_of(b.scalar(map)));
  const Value rank = map.getOfEveryRank() ? b.int64(0) : Value();
  const Value address = b.parameter(Emitter::ParameterKind::tensor_map, recipe, rank);
  b.when(b.eq(b.thread.index, layout::warpgroup_size - 1),
         [&] { b.ptx("prefetch.tensormap [$0];", address); });
}

// The next launch then takes shape while the last stores leave, and finds the SMs all free.
void release_held_launch(Emitter& b, CopyOutWaitOp wait) {
  const auto rest = llvm::make_range(std::next(wait->getIterator()), wait->getBlock()->end());
  const bool is_last = !wait->getParentOfType<scf::ForOp>() && !wait->getParentOfType<RepeatOp>() &&
                       llvm::all_of(rest, llvm::IsaPred<SyncOp, ReleaseOp, scf::YieldOp>);
  if (is_last && b.launch.overlaps && holds_next_launch(b) && !b.launch.waits_for_peers)
    let_next_start(b);
}

void lower(Emitter& b, FollowOp /*op*/) { b.ptx("griddepcontrol.wait;"); }

}  // namespace inlay::ir
