// The tiles and schedules that suit a problem, for the default and the tuner to choose from.
#pragma once

#include <vector>

#include "inlay/dsl/kernels/matmul_tiling.h"

namespace inlay::detail {

/// Each legal tile of up to `most_sums` elements, the largest first, with each way to share it
/// between the warpgroups. Unless `is_plain`, they also suit the collective matmuls.
std::vector<TuningConfig> matmul_tiles(const MatmulProblem& problem, int64_t most_sums,
                                       bool is_plain);

/// For a tile whose epilogue is worth hiding, and otherwise 0.
int64_t best_stagger(const MatmulTiling& tiling);

/// What a `grid_tile_width` of 0 comes to on a whole H100. A kernel starts sooner if it is known.
int64_t best_strip_width(const MatmulTiling& tiling);

}  // namespace inlay::detail
