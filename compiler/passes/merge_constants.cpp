// Lowering makes a constant wherever it needs one, and converting them all would take a tenth of a
// compilation. CSE would merge them too, but takes about as long.
#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {

LogicalResult merge_constants(ModuleOp module) {
  for (Operation& function : *module.getBody()) {
    if (function.getNumRegions() == 0 || function.getRegion(0).empty()) continue;
    Block& entry = function.getRegion(0).front();
    DenseMap<Attribute, Value> kept;
    function.walk([&](arith::ConstantOp constant) {
      const auto [first, is_new] = kept.try_emplace(constant.getValue(), constant);
      if (is_new) return constant->moveBefore(&entry, entry.begin());
      constant.replaceAllUsesWith(first->second);
      constant.erase();
    });
  }
  return success();
}

}  // namespace inlay::ir
