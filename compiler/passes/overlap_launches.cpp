// A launch that overlaps starts while the stream's previous kernel still runs. Its prologue is the
// longest run of ops that cannot touch global memory, not even to report a fault or to log. Every
// warpgroup waits after that, even if it has nothing left to do: the next launch waits only for
// this one, so this one must not finish before the one that it follows.
#include "inlay/compiler/analysis/signature.h"
#include "inlay/compiler/ir/checker_notes.h"
#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

bool is_in_registers(Value ref) {
  return llvm::is_contained({Space::variable, Space::accumulator}, ref_type(ref).getSpace());
}

bool is_prologue(Operation* op) {
  return TypeSwitch<Operation*, bool>(op)
      .Case<AllocOp, InitBarriersOp, SyncOp, SetRegistersOp>([](auto) { return true; })
      .Case<LoadOp, StoreOp>([](auto access) { return is_in_registers(access.getRef()); })
      .Case([](RunPtxOp ptx) { return is_note(ptx) || is_register_note(ptx); })
      .Case<InlinePtxOp, scf::YieldOp>([](auto) { return false; })
      .Default([](Operation* other) {
        return other->hasTrait<Declaration>() ||
               (other->getNumRegions() == 0 && isMemoryEffectFree(other));
      });
}

// A persistent loop works out its first work item. Waiting again on later trips costs nothing.
bool is_outer_loop(Operation* op) {
  return isa<scf::ForOp>(op) &&
         has_op(op, [&](Operation* inner) { return inner != op && isa<scf::ForOp>(inner); });
}

void end_prologue(Block& block, bool may_enter_loop) {
  auto first = llvm::find_if_not(block, [](Operation& op) { return is_prologue(&op); });
  const bool has_more = first != block.end();
  ImplicitLocOpBuilder b(has_more ? first->getLoc() : block.getParentOp()->getLoc(), &block, first);
  // Roles trade registers in branches of their own, so the prologue goes on into those.
  auto roles = has_more ? dyn_cast<scf::IfOp>(*first) : scf::IfOp();
  if (roles && has_op(roles, llvm::IsaPred<SetRegistersOp>)) {
    scf::IfOp::ensureTerminator(roles.getElseRegion(), b, b.getLoc());
    end_prologue(*roles.thenBlock(), may_enter_loop);
    end_prologue(*roles.elseBlock(), may_enter_loop);
    return;
  }
  if (has_more && may_enter_loop && is_outer_loop(&*first)) {
    end_prologue(first->getRegion(0).front(), /*may_enter_loop=*/false);
    // It may make no trip.
    b.setInsertionPointAfter(&*first);
  }
  FollowOp::create(b);
}

}  // namespace

LogicalResult overlap_launches(KernelOp kernel, const CompileOptions& options) {
  // A wait also starts the profile's log and the launch protocol, which are done once.
  const bool may_repeat =
      !options.profile && !has_workspace(kernel) && kernel.axis_size(Level::rank) == 1;
  if (options.overlap_launches) end_prologue(*kernel.getBody(), may_repeat);
  return success();
}

}  // namespace inlay::ir
