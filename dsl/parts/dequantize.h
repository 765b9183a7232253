// The arithmetic that turns codes into 16-bit floats, two at a time, in the type of `zero`.
#pragma once

#include <optional>

#include "inlay/dsl/value.h"

namespace inlay::detail {

/// (code - zero) * scale.
Value dequantize(const Value& codes, const Value& zero, const std::optional<Value>& scale);

/// code - zero for a matrix of 4-bit integers, in fewer instructions, but with each 32 columns in
/// another order.
Value dequantize_reordered(const Value& codes, const Value& zero);
/// The columns of a matrix of 16-bit elements in that order.
Value reorder_like_codes(const Value& a);

}  // namespace inlay::detail
