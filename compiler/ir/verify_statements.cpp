// In `f(a.load(), Elements(a).atomic_add(1))` g++ records the atomic first and clang the load, so
// one source would be two kernels. All that the IR knows of statements is their lines.
#include <map>

#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/ir/diagnostics.h"

namespace inlay::ir {
namespace {

// Whether `later` needs what `earlier` gives, and so has to come after it.
bool feeds(Operation* earlier, Operation* later) {
  SetVector<Operation*> sources;
  sources.insert(later);
  for (size_t at = 0; at < sources.size(); ++at) {
    for (const Value operand : sources[at]->getOperands()) {
      Operation* source = operand.getDefiningOp();
      if (source == earlier) return true;
      if (source != nullptr && source->getBlock() == earlier->getBlock() &&
          earlier->isBeforeInBlock(source)) {
        sources.insert(source);
      }
    }
  }
  return false;
}

}  // namespace

LogicalResult verify_atomics_stand_alone(KernelOp kernel) {
  std::map<std::pair<Block*, Operation*>, Operation*> last_reads;
  const WalkResult result = kernel.walk([&](Operation* op) -> WalkResult {
    if (!isa<LoadOp, GatherOp, AtomicOp>(op)) return success();
    auto atomic = dyn_cast<AtomicOp>(op);
    Operation* root = View(atomic ? atomic.getRef() : op->getOperand(0)).root;
    Operation* last = std::exchange(last_reads[{op->getBlock(), root}], op);
    if (last == nullptr || isa<AtomicOp>(last) == isa<AtomicOp>(op)) return success();
    const SourceLine line = author_line(op->getLoc());
    if (line.file.empty() || line != author_line(last->getLoc()) || feeds(last, op))
      return success();
    return LogicalResult(
        reject(op,
               "this line both loads \"{}\" and updates it atomically, in an order "
               "that C++ may leave open; give the atomic a line of its own",
               root->getAttrOfType<StringAttr>("label").str()));
  });
  return failure(result.wasInterrupted());
}

}  // namespace inlay::ir
