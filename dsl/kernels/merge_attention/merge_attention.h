// Attention over two sets of keys, from its result over each.
#pragma once

#include "inlay/compiler/kernel.h"
#include "inlay/runtime/core/dtype.h"

namespace inlay {

/// The number of tokens is bound at launch.
struct MergeProblem {
  int64_t heads = 1;
  int64_t dim = 128;   ///< Of the results: a multiple of 8, up to 512.
  DType dtype = bf16;  ///< f16 or bf16.
};

/// Operands: out_a [tokens, heads, dim] and its f32 lse_a [heads, tokens]; out_b and lse_b; and the
/// outputs out and lse, which may be either of those. Throws ConfigError.
Kernel merge_attention(const MergeProblem& problem);

}  // namespace inlay
