// From an author's calls of `allow_in_place` to the operands' `in_place` attributes.
#pragma once

#include "inlay/compiler/ir/dialect.h"

namespace inlay::detail {

/// Call it when the kernel is complete, and all the uses of its operands are known.
void settle_in_place(ir::KernelOp kernel);

}  // namespace inlay::detail
