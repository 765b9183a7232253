// The variants of a matmul whose m is open: a ladder of bounds on m, each with its best tile.
#pragma once

#include <functional>
#include <vector>

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/kernels/matmul/config.h"

namespace inlay::detail {

/// The values of m that a configuration is chosen for: its own, or some from the rung below `max_m`
/// up to that. There are none for an m that is open and may be large.
std::vector<int64_t> typical_rows(const MatmulProblem& problem);

/// The problem, once with each lower `max_m` that the cost model finds worth a variant.
std::vector<MatmulProblem> variant_problems(const MatmulProblem& problem, bool has_epilogue);

/// With only those that a launch cannot tell from `general`: an epilogue's operands may follow its
/// subtile.
Kernel with_matching_variants(const Kernel& general, std::vector<Kernel> variants);

/// Builds the problem and each of its variants.
Kernel build_with_variants(const MatmulProblem& problem, bool has_epilogue,
                           const std::function<Kernel(const MatmulProblem&)>& build);

}  // namespace inlay::detail
