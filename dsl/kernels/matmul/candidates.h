// The tiles and schedules that suit a problem, for the default and the tuner to choose from.
#pragma once

#include <array>
#include <vector>

#include "inlay/dsl/kernels/matmul/tiling.h"

namespace inlay::detail {

/// A warpgroup's tile of up to this many elements leaves room for promotion, and for any epilogue.
inline constexpr int64_t usual_sums = 64 * 256;
inline constexpr int64_t most_stages = 16;
inline constexpr std::array<int64_t, 6> split_choices{1, 2, 3, 4, 6, 8};
inline constexpr std::array<std::optional<MatmulDimension>, 3> cluster_choices{
    std::nullopt, MatmulDimension::m, MatmulDimension::n};

/// Each sensible tile of up to `most_sums` elements, the largest first, with each way to share it
/// between the warpgroups.
std::vector<TuningConfig> matmul_tiles(const MatmulProblem& problem, int64_t most_sums);

/// As a bound on `MatmulTiling::tile_registers`, none.
inline constexpr int64_t any_registers = INT32_MAX;

// config.cpp has these two.
/// The best of a few plain tiles for `ranks` such products. It goes with most other settings.
TuningConfig simplest_config(const MatmulProblem& problem, int ranks = 1,
                             int64_t most_registers = any_registers);
TuningConfig default_config_within(const MatmulProblem& problem, bool has_epilogue,
                                   int64_t most_registers);

/// With what the cost model does not see, as it is mostly best: the stagger, the strips' width and
/// the hold on the next launch.
TuningConfig with_usual_schedule(const MatmulProblem& problem, TuningConfig config);

/// `config`, and if it is a default, others that leave an epilogue more and more of the SM.
std::vector<TuningConfig> with_leaner_defaults(const MatmulProblem& problem, TuningConfig config);

}  // namespace inlay::detail
