#pragma once

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/kernels/matmul/config.h"

namespace inlay {

/// Adds up the ranks' products in rank order, so that all get the same bits. `problem.k` is one
/// rank's. Operands: a [m, k], b, out [m, n], any scales; with `adds_residual`, residual [m, n];
/// with `norm_eps`, weight [n]; with both, residual_out [m, n]. Throws ConfigError.
Kernel matmul_all_reduce(const MatmulProblem& problem, int ranks, const TuningConfig& config);
/// With the default configuration, and variants if m is open.
Kernel matmul_all_reduce(const MatmulProblem& problem, int ranks);

}  // namespace inlay
