// What the backward pass does to a tile of queries before its products, and after them. It is not
// installed.
#pragma once

#include "inlay/dsl/kernels/attention_backward/operands.h"

namespace inlay::detail {

/// Stores the statistics of this consumer's tile of the item, and clears its sums.
void prepare_rows(const BackwardOperands& x, const BackwardItem& item, const Value& consumer);
/// Makes d_q of those sums, and returns whether any is NaN or infinite.
Value finish_rows(const BackwardOperands& x, const BackwardItem& item, const Value& consumer);

/// Some lines of sums, as [64, strips, 8].
Ref by_rows(const Ref& lines);

}  // namespace inlay::detail
