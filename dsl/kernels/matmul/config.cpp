#include "inlay/dsl/kernels/matmul/config.h"

#include <algorithm>
#include <array>

#include "inlay/dsl/kernels/config_checks.h"
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/cost.h"
#include "inlay/dsl/kernels/matmul/variants.h"

namespace inlay {
namespace {

using detail::MatmulTiling;

// More than usual, which moves less data and may save a wave.
constexpr int64_t most_sums = 96 * 192;
// Splitting takes scratch, and the model is less sure of it and of clusters.
constexpr double worth_splitting = 1.03;
// Among variants it also takes scratch from the others, and serves a range of rows less evenly.
constexpr double worth_splitting_a_variant = 1.08;
constexpr double worth_a_cluster = 1.01;

TuningConfig fastest_by_the_model(const MatmulProblem& problem, bool has_epilogue,
                                  std::span<const int64_t> rows, TuningConfig best,
                                  int64_t most_registers) {
  double shortest = estimate_microseconds(MatmulTiling(problem, best), rows);
  for (const TuningConfig& tile : detail::matmul_tiles(problem, most_sums)) {
    MatmulTiling t(problem, tile);
    if (t.tile_registers() > most_registers) continue;
    t.max_concurrent_steps = std::min(stages_that_fit(t), detail::most_stages);
    if (t.max_concurrent_steps < (t.weight_dtype ? 3 : 4)) continue;
    if (t.tile_m * t.tile_n > detail::usual_sums && (t.promotes() || has_epilogue || !t.m))
      continue;
    const auto leaves_sms_idle = [&](int64_t m) {
      return 2 * ((t.block_tiles(m) - 1) % t.target.sm_count) < t.target.sm_count;
    };
    const bool may_split = !t.batch_invariant && t.groups == 0 && t.n && t.k &&
                           std::ranges::any_of(rows, leaves_sms_idle);
    for (const auto cluster : detail::cluster_choices) {
      // It would part the neighbours that share `b`.
      if (cluster == MatmulDimension::n &&
          ((rows.front() > t.tile().cta_m() && !t.weight_dtype) || t.gathers))
        continue;
      for (const int64_t split_k : detail::split_choices) {
        if (split_k > 1 && !may_split) break;
        t.cluster_dimension = cluster;
        t.split_k = split_k;
        const double time = estimate_microseconds(t, rows) *
                            (split_k == 1            ? 1
                             : t.m || t.weight_dtype ? worth_splitting
                                                     : worth_splitting_a_variant) *
                            (cluster ? worth_a_cluster : 1);
        if (time >= shortest) continue;
        shortest = time;
        best = t;
        best.epi_tile_m = tile.epi_tile_m;
        best.epi_tile_n = tile.epi_tile_n;
      }
    }
  }
  return best;
}

// The weights are on the tensor cores' left, where a tile has bands of 64.
TuningConfig default_for_weights(const MatmulProblem& problem) {
  const int64_t columns = std::max<int64_t>(problem.piece_columns, 64) * (problem.gated ? 2 : 1);
  TuningConfig config{.tile_m = detail::usual_sums / columns,
                      .tile_n = columns,
                      .tile_k = 64,
                      .wg_dimension = MatmulDimension::n,
                      .swap_operands = true};
  if (columns > 128) config.tile_m /= 2;
  if (problem.m && *problem.m < config.tile_m)
    config.tile_m = std::max<int64_t>(ceil_div(*problem.m, 32), 1) * 32;
  config.max_concurrent_steps =
      std::min<int64_t>(stages_that_fit(MatmulTiling(problem, config)), 8);
  return config;
}

// A taller tile spares threads some copying of b, but leaves a collective too few registers.
TuningConfig best_plain_tile(const MatmulProblem& problem, int ranks, bool may_be_tall,
                             int64_t most_registers) {
  using enum MatmulDimension;
  detail::require_ranks(ranks, INT32_MAX, problem.m);
  if (problem.weight_dtype) return default_for_weights(problem);
  // From the largest tile, which wins a tie.
  const std::array<TuningConfig, 6> tiles{{
      {.tile_n = 256, .max_concurrent_steps = 4},
      {.tile_m = 128, .tile_n = 128, .max_concurrent_steps = 4},
      {.tile_n = 192, .max_concurrent_steps = 4},
      {.tile_n = 128, .max_concurrent_steps = 6},
      {.tile_n = 64, .max_concurrent_steps = 8, .wg_dimension = n},
      {.tile_n = 32, .max_concurrent_steps = 8, .wg_dimension = n},
  }};
  const int64_t narrowest = detail::checked(problem).piece_columns * (problem.gated ? 2 : 1);
  std::vector<TuningConfig> candidates;
  for (TuningConfig config : tiles) {
    if (narrowest != 0 && config.tile_n % narrowest != 0) continue;
    config.tile_k = 1024 / bit_width(problem.dtype);
    if (detail::find_conflict(problem, config) != nullptr) continue;
    const MatmulTiling tiling(problem, config);
    if (tiling.tile_registers() > most_registers && config.tile_n > narrowest) continue;
    if (config.tile_m > 64 && (!may_be_tall || tiling.b_run_bits() == 128)) continue;
    config.max_concurrent_steps = std::min(config.max_concurrent_steps, stages_that_fit(tiling));
    if (config.max_concurrent_steps < 2) continue;
    // A producer that copies by itself needs the registers more than a large tile does.
    if (!tiling.loads_by_tma() && tiling.tile_registers() > 128 && narrowest < 256) continue;
    candidates.push_back(config);
    config.cluster_dimension = m;
    if (tiling.loads_by_tma()) candidates.push_back(config);
  }
  return std::ranges::min(candidates, {}, [&](const TuningConfig& config) {
    // Among other kernels, CTAs cannot count on their neighbours to share their reads.
    const double sharing = config.cluster_dimension ? 0.987 : 1;
    return sharing * estimate_microseconds(MatmulTiling(problem, config), ranks);
  });
}

}  // namespace

TuningConfig detail::simplest_config(const MatmulProblem& problem, int ranks,
                                     int64_t most_registers) {
  return best_plain_tile(problem, ranks, /*may_be_tall=*/false, most_registers);
}

TuningConfig detail::default_config_within(const MatmulProblem& problem, bool has_epilogue,
                                           int64_t most_registers) {
  TuningConfig config = best_plain_tile(problem, 1, /*may_be_tall=*/true, most_registers);
  const std::vector<int64_t> rows = typical_rows(problem);
  const bool is_bounded = problem.m ? problem.n && problem.k : !rows.empty();
  if (is_bounded && MatmulTiling(problem, config).loads_by_tma()) {
    config =
        fastest_by_the_model(problem, has_epilogue || problem.gated, rows, config, most_registers);
  }
  return with_usual_schedule(problem, config);
}

TuningConfig default_matmul_config(const MatmulProblem& problem, bool has_epilogue) {
  return detail::default_config_within(problem, has_epilogue, detail::any_registers);
}

}  // namespace inlay
