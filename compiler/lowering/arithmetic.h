#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

/// Repeats a constant, a splat or an elementwise op for each element that the thread holds.
void lower_arithmetic(Emitter& b, Operation* op);

}  // namespace inlay::ir
