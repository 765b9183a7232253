// Upstream's patterns, under a driver that keeps no journal. Upstream's passes record each change
// in case it must be undone, which none here is, and in a large kernel that outgrows the caches.
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"

#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

using Populate = void(const LLVMTypeConverter&, RewritePatternSet&);

LogicalResult convert(ModuleOp module, function_ref<Populate> populate) {
  const LLVMTypeConverter types(module.getContext());
  RewritePatternSet patterns(module.getContext());
  populate(types, patterns);
  ConversionConfig config;
  config.allowPatternRollback = false;
  return applyPartialConversion(module, LLVMConversionTarget(*module.getContext()),
                                std::move(patterns), config);
}

}  // namespace

LogicalResult convert_arithmetic(ModuleOp module) {
  return convert(module, [](const LLVMTypeConverter& types, RewritePatternSet& patterns) {
    arith::populateCeilFloorDivExpandOpsPatterns(patterns);
    arith::populateArithToLLVMConversionPatterns(types, patterns);
  });
}

LogicalResult convert_branches(ModuleOp module) {
  return convert(module, cf::populateControlFlowToLLVMConversionPatterns);
}

}  // namespace inlay::ir
