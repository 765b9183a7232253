// Upstream's patterns, in another order than upstream's pass. Each one splits its block and moves
// all that follows, which is quadratic unless the last op goes first.
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Rewrite/PatternApplicator.h"

#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {

LogicalResult flatten_control_flow(ModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  const FrozenRewritePatternSet frozen(std::move(patterns));
  PatternApplicator applicator(frozen);
  applicator.applyDefaultCostModel();

  SmallVector<Operation*> structured;
  module.walk<WalkOrder::PreOrder, ReverseIterator>([&](Operation* op) {
    if (isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op)) structured.push_back(op);
  });
  PatternRewriter rewriter(module.getContext());
  return success(llvm::all_of(structured, [&](Operation* op) {
    return succeeded(applicator.matchAndRewrite(op, rewriter));
  }));
}

}  // namespace inlay::ir
