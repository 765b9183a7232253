// Keeps the memory busy while a launch makes its plan. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/operands.h"

namespace inlay::detail {

/// Has the L2 cache fetch this CTA's part of an even sample of the keys and values that are
/// decoded.
void prefetch_sample(const PagedTiling& t, const PagedOperands& x, const Axis& cta);

}  // namespace inlay::detail
