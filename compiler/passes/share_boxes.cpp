// Every warp goes through the instructions of a TMA box, whichever thread issues it, and a paged
// tile has many. So the warps each issue one of four boxes at once, with operands of their own.
#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

constexpr size_t long_run = 8;
// With this many in a kernel, their operands overflow the uniform registers and ptxas spills.
constexpr size_t many_boxes = 9;

using Run = SmallVector<TmaLoadOp>;

// One instruction stands for both, and has one line.
bool are_alike(TmaLoadOp a, TmaLoadOp b) {
  return a.getMap() == b.getMap() && a.getBarrier() == b.getBarrier() &&
         a.getCache() == b.getCache() && a.getLoc() == b.getLoc();
}

void find_runs(Block& block, SmallVector<Run>& runs) {
  Run run;
  const auto end_run = [&] {
    if (run.size() > 1) runs.push_back(run);
    run.clear();
  };
  for (Operation& op : block) {
    if (isMemoryEffectFree(&op)) continue;
    auto box = dyn_cast<TmaLoadOp>(op);
    const bool is_local = box && !box.getRank() && !box.getMulticast();
    if (!is_local || (!run.empty() && !are_alike(run.back(), box))) end_run();
    if (is_local) run.push_back(box);
  }
  end_run();
}

// A warp takes neighbours, which have most of their coordinates in common.
void deal(const Run& run) {
  const size_t rounds = llvm::divideCeil(run.size(), layout::warps_per_warpgroup);
  Block* block = run.back()->getBlock();
  const Block::iterator end = std::next(run.back()->getIterator());
  for (const size_t round : llvm::seq(rounds)) {
    for (size_t at = round; at < run.size(); at += rounds) {
      TmaLoadOp box = run[at];
      box->moveBefore(block, end);
      box.setWarp(at / rounds);
    }
  }
}

bool may_follow(Operation* later, Operation* earlier) {
  for (Operation* op = earlier; !isa<KernelOp>(op); op = op->getParentOp()) {
    Operation* sibling = op->getBlock()->findAncestorOpInBlock(*later);
    if (sibling == nullptr) continue;
    if (op->isBeforeInBlock(sibling) || isa<scf::ForOp, RepeatOp>(op->getParentOp())) return true;
  }
  return false;
}

}  // namespace

LogicalResult share_boxes(KernelOp kernel) {
  SmallVector<Run> runs;
  kernel.walk([&](Block* block) { find_runs(*block, runs); });
  size_t boxes = 0;
  kernel.walk([&](TmaLoadOp) { ++boxes; });
  if (boxes < many_boxes)
    llvm::erase_if(runs, [](const Run& run) { return run.size() < long_run; });
  for (const Run& run : runs) deal(run);
  // order-accesses took it that the leader, which waits for outgoing copies, starts the next copy.
  kernel.walk([&](CopyOutWaitOp wait) {
    if (llvm::none_of(runs, [&](const Run& run) { return may_follow(run.front(), wait); })) return;
    OpBuilder builder(wait->getBlock(), std::next(wait->getIterator()));
    SyncOp::create(builder, wait.getLoc(), Team::warpgroup);
  });
  return success();
}

}  // namespace inlay::ir
