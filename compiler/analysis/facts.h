// What is known at compile time about a scalar integer: its range and a divisor.
// These prove alignment, drop masks, and narrow 64-bit divisions.
#pragma once

#include "inlay/compiler/ir/dialect.h"

namespace inlay::ir {

/// The value is read as signed.
struct Fact {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;
  int64_t divisor = 1;  ///< 0 only for the value 0, which everything divides.

  static Fact exactly(int64_t value);

  bool is_multiple_of(int64_t factor) const { return divisor % factor == 0; }
  bool is_between(int64_t low, int64_t high) const { return low <= min && max <= high; }
};

Fact operator+(const Fact& a, const Fact& b);
Fact operator*(const Fact& a, const Fact& b);

/// Answers on demand and remembers, so the values that it has seen must not be erased.
class Facts {
 public:
  /// Also bounds a variable by all that is stored in it, so the kernel has to be complete.
  static Facts with_variables() {
    Facts facts;
    facts.follows_variables_ = true;
    return facts;
  }

  /// What is known in a branch that is taken when `condition` is `holds`; nothing if that is no
  /// more.
  std::optional<Facts> given(Value condition, bool holds);

  Fact of(Value value);
  Fact of_sum(ArrayRef<Value> terms);
  /// Whether `0 <= start` and `start + size <= limit`, always. A null `size` is 1.
  bool fits(Value start, Value size, Value limit);

 private:
  Fact derive(Value value);
  Fact derive_result(Operation* op);
  Fact derive_select(arith::SelectOp select);
  /// Narrows `assumed` by what a condition says of a value plus a constant.
  void assume(Value condition, bool holds, DenseMap<Value, Fact>& assumed);
  /// Nothing if the condition never has that value.
  std::optional<Fact> of_when(Value value, Value condition, bool holds);
  Fact of_variable(Value variable);
  /// The least constant seen so far, or one less, that is at least `max`.
  int64_t widen(int64_t max) const;

  DenseMap<Value, Fact> known_;
  DenseMap<Value, Fact> assumed_;
  DenseMap<Value, Fact> variables_;
  bool follows_variables_ = false;
  int depth_ = 0;
};

/// While it lives, `facts` are those of one arm of a branch.
class FactsInBranch {
 public:
  FactsInBranch(Facts& facts, Block& arm) : facts_(facts) {
    auto branch = dyn_cast<scf::IfOp>(arm.getParentOp());
    if (branch) other_ = facts.given(branch.getCondition(), &arm == branch.thenBlock());
    if (other_) std::swap(facts_, *other_);
  }
  FactsInBranch(const FactsInBranch&) = delete;
  FactsInBranch& operator=(const FactsInBranch&) = delete;
  ~FactsInBranch() {
    if (other_) facts_ = std::move(*other_);
  }

 private:
  Facts& facts_;
  std::optional<Facts> other_;
};

}  // namespace inlay::ir
