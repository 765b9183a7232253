// Attention's backward pass: the gradients of q, k and v, from that of the output.
#pragma once

#include "inlay/dsl/kernels/attention/attention.h"

namespace inlay {

/// What `attention_backward` takes beside the forward pass's problem.
struct BackwardOptions {
  /// Adds up d_q in a fixed order, so that each launch gives the same bits. It is slower.
  bool deterministic = false;
};

/// Operands: q, k, v, out and lse, as the forward pass has them, and d_out, as out; then the
/// outputs d_q, d_k and d_v, as q, k and v. If it is packed, q_offsets and kv_offsets follow.
/// `strided` frees the strides of q, k, v and d_out. A variant with a `score` needs a `slope`.
/// Its scratch is sized by `PrepareOptions::largest_extents`. Throws ConfigError.
Kernel attention_backward(const AttentionProblem& problem, const BackwardOptions& options = {},
                          const DeclareVariant& variant = {});

}  // namespace inlay
