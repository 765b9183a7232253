#include "inlay/dsl/kernels/matmul/candidates.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

namespace inlay::detail {
namespace {

bool suits_weights(const MatmulProblem& problem, const TuningConfig& config) {
  // A thin product is bound by memory, which is slow to give rows of 32 bytes.
  if (config.tile_m < 128 && config.tile_k * bit_width(*problem.weight_dtype) < 512) return false;
  const MatmulTiling t(problem, config);
  if (t.tile().own_k() > 256) return false;
  // The producer holds a step's scales, and the consumers the codes beside the weights.
  return t.scale_bytes() <= 2048 &&
         t.tile_registers() <= t.most_tile_registers() - (t.consumers > 2 ? 8 : 0);
}

// Stricter than the tiling, which also throws, and that takes too long for so many.
bool is_worth_trying(const MatmulProblem& problem, const TuningConfig& config) {
  const int64_t out_columns = config.tile_n / (problem.gated ? 2 : 1);
  // Rows of b that are cut finer than this lose their swizzle.
  const int64_t unit = config.swap_operands ? 64 : problem.b_layout == BLayout::kn ? 32 : 16;
  const int64_t piece = problem.piece_columns;
  if (out_columns % std::max(unit, piece) != 0) return false;
  if (find_conflict(problem, config) != nullptr) return false;
  // Other widths straddle blocks, and are slower.
  if (problem.a_scale == Scale::block && !std::has_single_bit<uint64_t>(out_columns)) return false;
  if (!config.swap_operands) return true;
  if (problem.a_layout == ALayout::km && config.tile_m % 32 != 0) return false;
  // A thread holds the scales of a quarter of the rows.
  if (problem.a_scale == Scale::block && config.tile_m * config.tile_n > 64 * 64) return false;
  if (problem.weight_dtype && !suits_weights(problem, config)) return false;
  return piece % unit == 0 &&
         (problem.dtype != i8 || config.tile_m <= 24 || config.tile_m % 16 == 0);
}

// Alone, a warpgroup with a small tile waits for its loads, and one that promotes for its sums.
int64_t best_stagger(const MatmulTiling& t) {
  if (t.ping_pong || t.promotes() || t.weight_dtype ||
      t.tile().cta_m() * t.tile().cta_n() < 128 * 160)
    return 0;
  return std::min<int64_t>(3, t.max_concurrent_steps - 1);
}

// What a `grid_tile_width` of 0 comes to on the whole target. A kernel starts sooner if it is
// known.
int64_t best_strip_width(const MatmulTiling& t) {
  const std::optional<int64_t> m = t.m ? t.m : t.max_m;
  if (!m || !t.n || t.groups > 0) return 0;
  const int64_t rows = t.tile().cta_m() * t.tile().cluster_m();
  const int64_t columns = t.tile().cta_n() * t.tile().cluster_n();
  const bool is_m = t.grid_minor_dim == MatmulDimension::m;
  const int64_t side = is_m ? rows : columns;
  const int64_t length = is_m ? ceil_div(*t.n, columns) : ceil_div(*m, rows);
  const int64_t area = t.target.sm_count * t.tile().cta_m() * t.tile().cta_n();
  int64_t width = 32;
  while (width > 1 && (width * side * width * side > 2 * area || width > length)) width /= 2;
  return width;
}

}  // namespace

std::vector<TuningConfig> matmul_tiles(const MatmulProblem& problem, int64_t most_sums) {
  const MatmulProblem whole = checked(problem);
  const int64_t depth = 1024 / bit_width(problem.dtype);
  std::vector<TuningConfig> configs;
  // Scaling and dequantising have a cost for each step, and gaps that more consumers fill.
  const bool has_scales = problem.weight_dtype || problem.a_scale == Scale::block;
  const int64_t deepest = problem.weight_dtype ? 1024 : (has_scales ? 4 : 2) * depth;
  const auto add = [&](TuningConfig config) {
    const bool is_thin = config.tile_m * config.tile_n <= 64 * 128;
    // Smaller subtiles leave room for a stage that the largest tiles need.
    if (problem.weight_dtype && config.tile_m >= 128 && config.tile_n == 64)
      config.epi_tile_m = std::gcd<int64_t>(config.tile_m, config.tile_m > 192 ? 16 : 32);
    if (problem.a_scale == Scale::block && !config.swap_operands && !is_thin &&
        problem.piece_columns == 0)
      config.epi_tile_n = std::min<int64_t>(32, config.tile_n / 2);
    for (const int64_t consumers : {2, 4}) {
      if (consumers > 2 && (!problem.weight_dtype || !is_thin)) break;
      for (int64_t tile_k = depth; tile_k <= deepest; tile_k *= 2) {
        config.consumers = consumers;
        config.tile_k = tile_k;
        std::vector<TuningConfig> ways(2, config);
        ways.back().wg_dimension = MatmulDimension::n;
        if (consumers == 2) ways.emplace_back(config).ping_pong = true;
        if (has_scales && is_thin && tile_k >= consumers * depth)
          ways.emplace_back(config).wg_dimension = MatmulDimension::k;
        std::ranges::copy_if(ways, std::back_inserter(configs),
                             std::bind_front(is_worth_trying, std::cref(whole)));
      }
    }
  };
  for (const bool swaps : {false, true}) {
    for (const int64_t rows : {64, 128, 192}) {
      for (int64_t columns = 256; columns > 0; columns -= 8) {
        // Other widths are stored in many small subtiles, which pays only where it saves a wave.
        const bool is_round = columns <= 64 || columns % 16 == 0 || columns % 24 == 0;
        const int64_t sums = rows * columns;
        if (sums > most_sums || (!is_round && sums <= usual_sums)) continue;
        TuningConfig config{.tile_m = swaps ? columns : rows,
                            .tile_n = swaps ? rows : columns,
                            .swap_operands = swaps};
        add(config);
        // With these subtiles, a last tile can move almost wholly inside.
        config.epi_tile_m = 8;
        if (swaps && !problem.m && problem.groups == 0 && !has_scales && rows == 64 &&
            columns > 32 && columns <= 64)
          add(config);
      }
    }
  }
  return configs;
}

TuningConfig with_usual_schedule(const MatmulProblem& problem, TuningConfig config) {
  const MatmulTiling tiling(problem, config);
  config.stagger = best_stagger(tiling);
  config.grid_tile_width = best_strip_width(tiling);
  config.hold_next_launch = true;
  return config;
}

// First with fewer stages, and then the smallest tile, at last with the shallowest steps.
std::vector<TuningConfig> with_leaner_defaults(const MatmulProblem& problem, TuningConfig config) {
  if (config != default_matmul_config(problem, /*has_epilogue=*/true) &&
      config != default_matmul_config(problem)) {
    return {config};
  }
  const MatmulTiling t(problem, config);
  std::vector<TuningConfig> configs;
  const auto add_with_fewer_stages = [&](TuningConfig each) {
    each.stagger = 0;  // It depends on the stages.
    for (; each.max_concurrent_steps >= 2; --each.max_concurrent_steps)
      configs.push_back(with_usual_schedule(problem, each));
  };
  add_with_fewer_stages(config);
  if (t.weight_dtype) return configs;
  config = {.tile_n = std::max<int64_t>(32, t.piece_columns * t.tile().halves()),
            .tile_k = 1024 / bit_width(t.dtype)};
  add_with_fewer_stages(config);
  if (!t.promotes()) config.tile_k /= 4;
  add_with_fewer_stages(config);
  return configs;
}

}  // namespace inlay::detail
