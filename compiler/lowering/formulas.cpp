#include "inlay/compiler/lowering/formulas.h"

#include "inlay/compiler/analysis/signature.h"

namespace inlay::ir {
namespace {

// These bound the host's work in a launch whose extents have changed.
constexpr int most_terms = 64;
constexpr size_t most_formulas = 32;

}  // namespace

// Ops are lowered in order, so this seldom goes deeper than the operands.
int Formulas::terms_of(Value value) {
  if (const auto known = terms_.find(value); known != terms_.end()) return known->second;
  int terms = most_terms + 1;
  if (is_host_operation(value) && facts_.of(value).is_between(INT64_MIN / 2, INT64_MAX / 2)) {
    terms = 1;
    for (const Value operand : value.getDefiningOp()->getOperands()) terms += terms_of(operand);
  }
  return terms_[value] = std::min(terms, most_terms + 1);
}

bool Formulas::lower(Operation* op) {
  // Only roles with budgets are short of registers for the whole launch.
  if (!b_.kernel.getRegisters() || op->getNumResults() != 1) return false;
  const Value value = op->getResult(0);
  const int terms = terms_of(value);
  if (terms == 1 || terms > most_terms) return false;
  const bool is_part = llvm::all_of(op->getUsers(), [&](Operation* user) {
    return user->getNumResults() == 1 && terms_of(user->getResult(0)) <= most_terms;
  });
  if (is_part) return false;

  std::vector<Expr>& formulas = b_.launch.formulas;
  const Expr formula = host_expression(value);
  const auto index = static_cast<size_t>(llvm::find(formulas, formula) - formulas.begin());
  if (index == most_formulas) return false;
  if (index == formulas.size()) formulas.push_back(formula);
  const Value word = b_.parameter(Emitter::ParameterKind::formula, static_cast<int>(index));
  const bool is_narrow = facts_.of(value).is_between(0, INT32_MAX);
  b_.define(value, is_narrow ? b_.resize(b_.resize(word, 32), 64) : word);
  return true;
}

}  // namespace inlay::ir
