// What the collective matmuls share: their checks, registers and variants. It is not installed.
#pragma once

#include "inlay/dsl/kernels/matmul/setup.h"

namespace inlay::detail {

/// Up to this many rows of a whole product, latency counts for more than bytes.
inline constexpr int64_t few_rows = 256;
/// What a helper leaves of a consumer's registers for its tile.
inline constexpr int64_t helped_tile_registers = 160;

/// The most rows that a launch has.
inline int64_t most_rows(const MatmulProblem& problem) {
  return problem.m.value_or(problem.max_m.value_or(INT32_MAX));
}
/// The problem with `ranks` times the rows.
MatmulProblem of_all_ranks(MatmulProblem problem, int ranks);

/// Throws ConfigError for what the collective cannot do, and for too many ranks.
void check_collective(Sharing sharing, const MatmulProblem& problem, int ranks, int most_ranks);
/// Throws ConfigError unless there are two consumers, which leave room for a helper.
void require_two_consumers(const TuningConfig& config);

/// Gives each CTA a helper, with the registers that the others can spare.
/// A consumer has more than `most_of_consumer` only if its tile needs them.
void add_helper(MatmulTiling& t, int64_t most_of_consumer = 200);
void on_helper(const MatmulTiling& t, const Body& body);
/// How many of a thread's registers may hold loads in flight: a power of two.
int64_t room_in(int64_t registers);

/// On one rank, where nothing travels.
Kernel record_alone(std::string_view name, Sharing sharing, const MatmulTiling& tiling,
                    const std::optional<Epilogue>& epilogue);

using BuildCollective = std::function<Kernel(const MatmulProblem&, const TuningConfig&)>;

/// With `config`; or with fewer stages if it does not fit an SM, and is `usual` or nearly fits.
Kernel build_to_fit(const MatmulProblem& problem, const TuningConfig& config,
                    const TuningConfig& usual, const BuildCollective& build);
/// Without a configuration it has the default, and if m is open, variants.
Kernel build_collective(Sharing sharing, const MatmulProblem& problem, int ranks,
                        const std::optional<TuningConfig>& config, const BuildCollective& build);
// Each kernel's file has its own.
Kernel build_all_gather(const MatmulProblem& problem, int ranks,
                        const std::optional<TuningConfig>& config,
                        const std::optional<Epilogue>& epilogue);
Kernel build_reduce_scatter(const MatmulProblem& problem, int ranks,
                            const std::optional<TuningConfig>& config,
                            const std::optional<Epilogue>& epilogue);
Kernel build_all_reduce(const MatmulProblem& problem, int ranks,
                        const std::optional<TuningConfig>& config);

/// The bounds on m that get a variant, from the lowest.
std::vector<int64_t> collective_rungs(Sharing sharing, const MatmulProblem& problem, int ranks);

}  // namespace inlay::detail
