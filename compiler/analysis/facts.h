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
  Fact of(Value value);
  Fact of_sum(ArrayRef<Value> terms);
  /// Whether `0 <= start` and `start + size <= limit`, always. A null `size` is 1.
  bool fits(Value start, Value size, Value limit);

 private:
  Fact derive(Value value);
  Fact derive_result(Operation* op);

  DenseMap<Value, Fact> known_;
  int depth_ = 0;
};

}  // namespace inlay::ir
