// The two products of an MoE layer whose experts are spread over the ranks. Rank r has the
// `problem.groups` experts from `r * groups` on. The counts never leave the devices.
#pragma once

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/kernels/matmul/config.h"
#include "inlay/dsl/parts/epilogue.h"

namespace inlay {

/// How tokens choose their experts. Both products of a layer take the same.
struct Routing {
  int64_t top = 2;  ///< The experts of each token: 1 to 64.
  /// The most tokens of one rank in a launch. Each rank has as many as it likes, up to that.
  int64_t max_tokens = 0;
  /// Of the tokens, if `problem.dtype` is e4m3: f16 or bf16. They are quantised on their way.
  DType token_dtype = bf16;
};

/// Sends each token to the ranks of its experts, which multiply an expert's rows once they have
/// landed. `problem.m` is the most rows that a rank can take, and n and k are known.
/// Operands: x [tokens, k], i32 ids [tokens, top] with -1 for no expert, b [groups, n, k], out,
/// i32 offsets [groups + 1], i32 origins [m], any b_scale, and the epilogue's. Throws ConfigError.
Kernel dispatch_matmul(const MatmulProblem& problem, const Routing& routing, int ranks,
                       const std::optional<Epilogue>& epilogue = {},
                       const std::optional<TuningConfig>& config = {});

/// Multiplies those rows, sends each result back to its token's rank, and adds up a token's there,
/// weighted and in the order of its `ids`. Operands: a [m, k], b [groups, n, k], offsets, origins,
/// ids, f32 weights [tokens, top], out [tokens, n], any scales. Throws ConfigError.
Kernel matmul_combine(const MatmulProblem& problem, const Routing& routing, int ranks,
                      const std::optional<TuningConfig>& config = {});

}  // namespace inlay
