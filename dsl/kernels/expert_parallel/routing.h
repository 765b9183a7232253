// What both products of an expert-parallel layer know of its routing. It is not installed.
#pragma once

#include "inlay/dsl/kernels/collective/config.h"
#include "inlay/dsl/kernels/expert_parallel/expert_parallel.h"

namespace inlay::detail {

/// A slot is a token's choice: `token * top + j`. A row's origin is `rank * most_slots + slot`.
inline int64_t most_slots(const Routing& routing) { return routing.max_tokens * routing.top; }

/// Throws ConfigError.
void check_routing(const MatmulProblem& problem, const Routing& routing, int ranks);
/// For the rows that a rank gets when all have their most tokens, and choose evenly.
TuningConfig default_expert_config(const MatmulProblem& problem, const Routing& routing,
                                   bool dispatches, bool has_epilogue);

// These declare operands and extents.
Value declare_tokens(const Routing& routing);
Value declare_capacity(const MatmulProblem& problem, const Routing& routing, int ranks);
/// Sets the sizes, `b` and `m`.
MatmulOperands declare_experts(const MatmulTiling& t, const Value& capacity);
void declare_expert_scales(const MatmulTiling& t, MatmulOperands& x);
/// Each rank has its own rows of these.
inline const OperandOptions by_rows{.sharded_dim = 0};
inline const OperandOptions loose_rows{.alignment = 4, .sharded_dim = 0};

}  // namespace inlay::detail
