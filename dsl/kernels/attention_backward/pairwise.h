// The backward pass's slow path, for gradients that came out NaN or infinite. It is not installed.
#pragma once

#include "inlay/dsl/kernels/attention_backward/operands.h"

namespace inlay::detail {

/// Stores again what is not finite in `columns` of d_k and of d_v, for 64 keys of a block from
/// `first_key`.
void redo_keys(const BackwardOperands& x, const AttentionVariant& variant, const BackwardItem& item,
               const Value& first_key, const std::array<Slice, 2>& columns);
/// Stores those rows of a tile of d_q again that may have been spoilt by a key that they do not
/// see.
void redo_queries(const BackwardOperands& x, const AttentionVariant& variant,
                  const BackwardItem& item, const Value& tile);

}  // namespace inlay::detail
