#include "inlay/compiler/passes/pipeline.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Transforms/Passes.h"

#include "inlay/compiler/lowering/llvm_dialect.h"
#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

class KernelPass : public PassWrapper<KernelPass, OperationPass<ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(KernelPass)

  using Transform = std::function<LogicalResult(KernelOp)>;
  explicit KernelPass(Transform transform) : transform_(std::move(transform)) {}

  void getDependentDialects(DialectRegistry& registry) const override {
    register_llvm_dialect(registry);
  }

  void runOnOperation() override {
    for (const KernelOp kernel : llvm::make_early_inc_range(getOperation().getOps<KernelOp>())) {
      if (failed(transform_(kernel))) signalPassFailure();
    }
  }

 private:
  Transform transform_;
};

}  // namespace

std::vector<Stage> pipeline(inlay::detail::LaunchRecipe& launch) {
  std::vector<Stage> stages;
  const auto upstream = [&](StringRef name, std::unique_ptr<Pass> pass) {
    stages.push_back({name, std::move(pass)});
  };
  const auto own = [&](StringRef name, KernelPass::Transform transform) {
    stages.push_back({name, std::make_unique<KernelPass>(std::move(transform))});
  };

  own("lower-dots", lower_dots);
  // Layouts come early, so that CSE cannot merge two tiles that need different ones.
  own("infer-layouts", infer_layouts);
  upstream("canonicalize", createCanonicalizerPass());
  upstream("cse", createCSEPass());
  own("limit-size", limit_size);
  own("reserve-exchange", reserve_exchange);
  own("plan-shared-memory", plan_shared_memory);
  own("budget-registers", budget_registers);
  own("guard-scopes", guard_scopes);
  own("specialize-warpgroups", specialize_warpgroups);
  upstream("canonicalize-roles", createCanonicalizerPass());
  own("route-copies", route_copies);
  own("order-accesses", order_accesses);
  own("lower-copies", lower_copies);
  own("lower-thread-copies", lower_thread_copies);
  own("lower-to-threads", [&launch](KernelOp kernel) { return lower_to_threads(kernel, launch); });
  upstream("convert-scf", createSCFToControlFlowPass());
  upstream("convert-arith", createArithToLLVMConversionPass());
  upstream("convert-cf", createConvertControlFlowToLLVMPass());
  return stages;
}

std::unique_ptr<MLIRContext> create_context() {
  auto context = std::make_unique<MLIRContext>(MLIRContext::Threading::DISABLED);
  context->printOpOnDiagnostic(false);
  context->loadDialect<InlayDialect>();
  return context;
}

}  // namespace inlay::ir
