#include "inlay/compiler/driver/pipeline.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Transforms/Passes.h"

#include "inlay/compiler/dots/passes.h"
#include "inlay/compiler/lowering/llvm_dialect.h"
#include "inlay/compiler/passes/passes.h"
#include "inlay/compiler/plain/passes.h"

namespace inlay::ir {
namespace {

class OwnPass : public PassWrapper<OwnPass, OperationPass<ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(OwnPass)

  using Transform = std::function<LogicalResult(ModuleOp)>;
  explicit OwnPass(Transform transform) : transform_(std::move(transform)) {}

  void getDependentDialects(DialectRegistry& registry) const override {
    register_llvm_dialect(registry);
    registry.insert<cf::ControlFlowDialect>();
  }

  void runOnOperation() override {
    if (failed(transform_(getOperation()))) signalPassFailure();
  }

 private:
  Transform transform_;
};

}  // namespace

std::vector<Stage> pipeline(const CompileOptions& options, inlay::detail::LaunchRecipe& launch) {
  std::vector<Stage> stages;
  const auto add = [&](StringRef name, std::unique_ptr<Pass> pass) {
    stages.push_back({name, std::move(pass)});
  };
  const auto own = [&](StringRef name, const std::function<LogicalResult(KernelOp)>& transform) {
    add(name, std::make_unique<OwnPass>([transform](ModuleOp module) {
          return transform(*module.getOps<KernelOp>().begin());
        }));
  };

  own("settle-spans", [options](KernelOp kernel) { return settle_spans(kernel, options); });
  own("note-bodies", note_bodies);
  own("peel-trips", peel_trips);
  own("choose-plan", choose_plan);
  own("stage-loads", stage_loads);
  own("schedule-grid", schedule_grid);
  own("isolate-sums", isolate_sums);
  own("swap-dots", swap_dots);
  own("promote-scratch", [](KernelOp kernel) { return promote_scratch(kernel); });
  own("lower-dots", lower_dots);
  own("pipeline-fetches",
      [options](KernelOp kernel) { return pipeline_fetches(kernel, options.profile); });
  own("relax-waits", relax_waits);
  own("narrow-picks", narrow_picks);
  // Layouts come early, so that CSE cannot merge two tiles that need different ones.
  own("infer-layouts", infer_layouts);
  add("canonicalize", createCanonicalizerPass());
  add("cse", createCSEPass());
  own("limit-size", limit_size);
  own("reserve-exchange", reserve_exchange);
  own("plan-shared-memory", plan_shared_memory);
  own("budget-registers", budget_registers);
  own("guard-scopes", guard_scopes);
  own("specialize-warpgroups", specialize_warpgroups);
  add("canonicalize-roles", createCanonicalizerPass());
  own("guard-indices", [options](KernelOp kernel) { return guard_indices(kernel, options); });
  own("merge-checks", merge_checks);
  own("route-copies", route_copies);
  own("order-accesses", order_accesses);
  own("stagger-warpgroups", stagger_warpgroups);
  own("lower-copies", lower_copies);
  own("lower-thread-copies", lower_thread_copies);
  own("share-boxes", share_boxes);
  own("overlap-launches", [options](KernelOp kernel) { return overlap_launches(kernel, options); });
  own("lower-to-threads",
      [options, &launch](KernelOp kernel) { return lower_to_threads(kernel, options, launch); });
  add("merge-constants", std::make_unique<OwnPass>(merge_constants));
  add("convert-scf", std::make_unique<OwnPass>(flatten_control_flow));
  add("convert-arith", std::make_unique<OwnPass>(convert_arithmetic));
  add("convert-cf", std::make_unique<OwnPass>(convert_branches));
  return stages;
}

std::unique_ptr<MLIRContext> create_context() {
  auto context = std::make_unique<MLIRContext>(MLIRContext::Threading::DISABLED);
  context->printOpOnDiagnostic(false);
  context->loadDialect<InlayDialect>();
  return context;
}

}  // namespace inlay::ir
