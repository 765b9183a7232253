// Moves the buffers that products are summed in into registers, for lower-dots.
#pragma once

#include "inlay/compiler/ir/dialect.h"

namespace inlay::ir {

/// Memory that only this warpgroup uses, and only whole, may as well be registers.
void promote_sums(KernelOp kernel, ArrayRef<DotOp> dots);

}  // namespace inlay::ir
