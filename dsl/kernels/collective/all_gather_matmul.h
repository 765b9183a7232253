#pragma once

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/kernels/matmul/config.h"
#include "inlay/dsl/parts/epilogue.h"

namespace inlay {

/// Multiplies the rows of `a` from all ranks by this rank's columns of `b`, while the rows travel.
/// `problem.m` and `problem.n` are one rank's. Operands: a [m, k], b, out [ranks * m, n], any
/// scales, gathered [ranks * m, k] if it is kept, and the epilogue's. Throws ConfigError.
Kernel all_gather_matmul(const MatmulProblem& problem, int ranks, const TuningConfig& config,
                         const std::optional<Epilogue>& epilogue = {});
/// With the default configuration, and variants if m is open.
Kernel all_gather_matmul(const MatmulProblem& problem, int ranks, const Epilogue& epilogue);
Kernel all_gather_matmul(const MatmulProblem& problem, int ranks);

}  // namespace inlay
