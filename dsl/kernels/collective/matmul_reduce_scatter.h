#pragma once

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/kernels/matmul/config.h"
#include "inlay/dsl/parts/epilogue.h"

namespace inlay {

/// Adds up the ranks' products in rank order, and leaves each rank its rows, after the epilogue.
/// `problem.m` and `problem.k` are one rank's. Operands: a [ranks * m, k], b, out [m, n], any
/// scales, and the epilogue's. Throws ConfigError.
Kernel matmul_reduce_scatter(const MatmulProblem& problem, int ranks, const TuningConfig& config,
                             const std::optional<Epilogue>& epilogue = {});
/// With the default configuration, and variants if m is open.
Kernel matmul_reduce_scatter(const MatmulProblem& problem, int ranks, const Epilogue& epilogue);
Kernel matmul_reduce_scatter(const MatmulProblem& problem, int ranks);

}  // namespace inlay
