#pragma once

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/kernels/matmul_config.h"

namespace inlay {

/// Operands: a, b, out. Throws ConfigError.
Kernel matmul(const MatmulProblem& problem, const TuningConfig& config);
Kernel matmul(const MatmulProblem& problem);

}  // namespace inlay
