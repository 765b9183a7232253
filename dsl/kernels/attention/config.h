// Attention's checks, and what follows from its configuration. It is not installed.
#pragma once

#include <vector>

#include "inlay/dsl/kernels/attention/scoring.h"

namespace inlay::detail {

/// Throws ConfigError. It fills in the defaults.
AttentionProblem checked(AttentionProblem problem, const AttentionConfig& config = {},
                         int64_t widest_head = 256);

/// The same functions, which now throw KernelError for a result of the wrong type.
AttentionVariant checked(AttentionVariant variant);

/// `config`, and if it is a default, others that leave a variant more and more of the SM.
std::vector<AttentionConfig> with_leaner_defaults(const AttentionProblem& problem,
                                                  const AttentionConfig& config);

int64_t loader_registers(const AttentionProblem& problem, const AttentionConfig& config);

/// One more than the keys have, where that takes nothing from the output's staging or a variant.
int64_t value_stages(const AttentionProblem& problem, const AttentionConfig& config,
                     bool has_variant);

/// How many columns of the output the spare shared memory holds. With none, threads store it.
int64_t staged_columns(const AttentionProblem& problem, const AttentionConfig& config);

}  // namespace inlay::detail
