// Lowering makes a constant or a thread's share of an address wherever it needs one, so half of its
// ops are repeats. Upstream's CSE would merge them too, but takes as long as converting them.
#include "llvm/ADT/ScopedHashTable.h"

#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

// These have no attribute but flags, which lowering never sets.
bool is_integer_term(Operation* op) {
  return isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::DivUIOp, arith::RemUIOp,
             arith::MaxSIOp, arith::ExtUIOp>(op);
}

class Merger {
 public:
  explicit Merger(Block& entry) : entry_(entry) { merge_in(entry); }

 private:
  using Term = std::tuple<OperationName, Type, Value, Value>;

  void merge_in(Block& block) {
    const llvm::ScopedHashTableScope<Term, Value> scope(terms_);
    for (Operation& op : llvm::make_early_inc_range(block)) {
      if (const Value first = find_first(&op)) {
        op.getResult(0).replaceAllUsesWith(first);
        op.erase();
        continue;
      }
      for (Region& region : op.getRegions()) {
        for (Block& inner : region) merge_in(inner);
      }
    }
  }

  // Null unless an earlier op has this one's value.
  Value find_first(Operation* op) {
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      const auto [first, is_new] = constants_.try_emplace(constant.getValue(), constant);
      if (!is_new) return first->second;
      constant->moveBefore(&entry_, entry_.begin());
    } else if (is_integer_term(op) && !op->use_empty()) {  // A dead one would lengthen a lifetime.
      const Term term{op->getName(), op->getResult(0).getType(), op->getOperands().front(),
                      op->getOperands().back()};
      if (const Value first = terms_.lookup(term)) return first;
      terms_.insert(term, op->getResult(0));
    }
    return {};
  }

  Block& entry_;
  DenseMap<Attribute, Value> constants_;
  llvm::ScopedHashTable<Term, Value> terms_;
};

}  // namespace

LogicalResult merge_constants(ModuleOp module) {
  for (Operation& function : *module.getBody()) {
    if (function.getNumRegions() != 0 && !function.getRegion(0).empty())
      Merger{function.getRegion(0).front()};
  }
  return success();
}

}  // namespace inlay::ir
