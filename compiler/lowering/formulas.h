// Values that follow from the extents alone, which the host computes and passes as parameters.
// A parameter takes no register while it waits for its use, and no time when the kernel starts.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

class Formulas {
 public:
  explicit Formulas(Emitter& emitter) : b_(emitter) {}

  /// Defines the op's result as a parameter, if that pays. Returns whether it did.
  bool lower(Operation* op);

 private:
  /// The terms of a host expression that cannot overflow, and otherwise more than a formula has.
  int terms_of(Value value);

  Emitter& b_;
  Facts facts_;  // Of no branch, since the host evaluates a formula whichever is taken.
  DenseMap<Value, int> terms_;
};

}  // namespace inlay::ir
