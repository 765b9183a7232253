// Thousands of configurations are legal. The cost model picks the best of each kind, so that a kind
// which it misjudges still gets timed, and the very best are varied in ways that it cannot see.
#include <algorithm>
#include <map>

#include "inlay/dsl/kernels/config_checks.h"
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/cost.h"
#include "inlay/dsl/kernels/matmul/settings.h"

namespace inlay {
namespace {

using detail::estimate_microseconds;
using detail::MatmulTiling;
using Configs = std::vector<TuningConfig>;
using Dimension = MatmulDimension;

constexpr size_t most_kinds = 20;
constexpr size_t most_configs = 64;
constexpr int64_t largest_tile = 128 * 192;
/// A configuration that the model finds this much slower than the best is not tried.
constexpr double hopeless = 1.3;
/// One of the largest tiles is varied too, if it comes this close.
constexpr double promising = 1.05;

// Each configuration with each value of one field.
template <typename T, typename Values = std::initializer_list<T>>
Configs expand(const Configs& configs, T TuningConfig::* field, const Values& values) {
  Configs expanded;
  for (TuningConfig config : configs) {
    for (const T& value : values) {
      config.*field = value;
      expanded.push_back(config);
    }
  }
  return expanded;
}

Configs all_configs(const MatmulProblem& problem) {
  const Configs configs = expand(detail::matmul_tiles(problem, largest_tile),
                                 &TuningConfig::cluster_dimension, detail::cluster_choices);
  return problem.batch_invariant ? configs
                                 : expand(configs, &TuningConfig::split_k, detail::split_choices);
}

// With the pinned values and as many stages as fit, or nothing if it does not suit the problem.
std::optional<TuningConfig> completed(const MatmulProblem& problem, TuningConfig config,
                                      const Parameters& pinned) {
  config = to_matmul_config(pinned, config);
  if (detail::find_conflict(problem, config) != nullptr) return std::nullopt;
  try {
    const MatmulTiling t(problem, config);
    if (t.tile_m * t.tile_n > (t.promotes() ? detail::usual_sums : largest_tile))
      return std::nullopt;
    const bool has_stages = pinned.has("max_concurrent_steps");
    const int64_t room = stages_that_fit(t);
    if (room < (has_stages ? config.max_concurrent_steps : 3)) return std::nullopt;
    if (!has_stages) config.max_concurrent_steps = std::min(room, detail::most_stages);
    if (config.stagger >= config.max_concurrent_steps) return std::nullopt;
    return config;
  } catch (const ConfigError&) {
    return std::nullopt;
  }
}

// Whether swapping the operands only mirrors a configuration that is as fast without.
bool has_plain_twin(const MatmulProblem& problem, const Parameters& pinned, TuningConfig config) {
  if (!config.swap_operands || pinned.has("swap_operands")) return false;
  const double time = estimate_microseconds({problem, config});
  const auto mirror = [](Dimension& each) {
    if (each != Dimension::k) each = each == Dimension::m ? Dimension::n : Dimension::m;
  };
  config.swap_operands = false;
  std::swap(config.tile_m, config.tile_n);
  mirror(config.wg_dimension);
  if (config.cluster_dimension) mirror(*config.cluster_dimension);
  const std::optional<TuningConfig> twin = completed(problem, config, pinned);
  return twin && estimate_microseconds({problem, *twin}) <= 1.005 * time;
}

// With the usual schedule, and with deferred stores where they fit and gain.
TuningConfig polished(const MatmulProblem& problem, TuningConfig config) {
  config = detail::with_usual_schedule(problem, config);
  const MatmulTiling t(problem, config);
  TuningConfig deferred = config;
  deferred.defer_stores = true;
  if (config.split_k > 1 || t.promotes() || !completed(problem, deferred, Parameters(Settings())))
    return config;
  return estimate_microseconds({problem, deferred}) < estimate_microseconds(t) ? deferred : config;
}

// The largest tiles, whatever the model makes of them.
Configs staples(const MatmulProblem& problem, const Parameters& pinned) {
  const int64_t depth = 1024 / bit_width(problem.dtype);
  Configs kinds{{}, {.tile_m = 128, .tile_n = 128, .ping_pong = true}};
  if (bit_width(problem.dtype) == 8) {
    if (problem.a_scale == Scale::block) kinds.push_back({.epi_tile_n = 32});
    kinds.push_back({.tile_m = 128, .tile_n = 192, .ping_pong = true});
    kinds.push_back({.tile_n = 192, .epi_tile_n = 32});
    kinds.push_back({.tile_m = 128, .tile_n = 96, .epi_tile_n = 32, .wg_dimension = Dimension::n});
  }
  Configs configs;
  for (const TuningConfig& each :
       expand(expand(kinds, &TuningConfig::tile_k, {depth}), &TuningConfig::cluster_dimension,
              {std::nullopt, Dimension::m})) {
    if (const auto config = completed(problem, each, pinned)) configs.push_back(*config);
  }
  return configs;
}

// The smallest tile that makes one wave, and so keeps the most SMs at work.
Configs tightest(const MatmulProblem& problem, const Parameters& pinned) {
  if (!problem.m || !problem.n) return {};
  std::multimap<std::pair<int64_t, double>, TuningConfig> by_size;
  for (const TuningConfig& each : detail::matmul_tiles(problem, largest_tile)) {
    const std::optional<TuningConfig> config = completed(problem, each, pinned);
    if (!config) continue;
    const MatmulTiling t(problem, *config);
    if (t.block_tiles(*t.m) > t.target.sm_count) continue;
    by_size.emplace(std::pair(t.tile().cta_m() * t.tile().cta_n(), estimate_microseconds(t)),
                    *config);
  }
  return by_size.empty() ? Configs() : Configs{by_size.begin()->second};
}

Configs best_of_each_kind(const MatmulProblem& problem, const Parameters& pinned) {
  const auto estimate = [&](const TuningConfig& config) {
    return estimate_microseconds({problem, config});
  };
  std::multimap<double, TuningConfig> by_time;
  for (const TuningConfig& each : all_configs(problem)) {
    const std::optional<TuningConfig> config = completed(problem, each, pinned);
    if (!config) continue;
    // Pinning makes many alike.
    const double time = estimate(*config);
    const auto [first, last] = by_time.equal_range(time);
    if (std::any_of(first, last, [&](const auto& tie) { return tie.second == *config; })) continue;
    // A larger split has to gain something, or it only repeats a simpler configuration.
    TuningConfig less_split = *config;
    less_split.split_k = std::max<int64_t>(config->split_k - 1, 1);
    const bool gains =
        to_matmul_config(pinned, less_split) == *config || time < estimate(less_split);
    if (gains && !has_plain_twin(problem, pinned, *config)) by_time.emplace(time, *config);
  }
  // First the best of every kind, then the runners-up.
  std::map<std::array<bool, 5>, int> seen;
  std::multimap<int, TuningConfig> by_place;
  for (const auto& [time, c] : by_time) {
    if (time > hopeless * by_time.begin()->first) break;
    by_place.emplace(seen[{c.ping_pong, c.swap_operands, c.split_k > 1,
                           c.cluster_dimension.has_value(), c.wg_dimension == Dimension::k}]++,
                     c);
  }
  Configs best;
  for (const auto& [place, config] : by_place) {
    if (best.size() < most_kinds) best.push_back(config);
  }
  return best;
}

Configs variations(const MatmulProblem& problem, const TuningConfig& config) {
  const MatmulTiling t(problem, config);
  Configs configs;
  if (!t.m || *t.m > t.tile().cta_m()) {
    configs = expand(expand({config}, &TuningConfig::grid_minor_dim, {Dimension::m, Dimension::n}),
                     &TuningConfig::grid_tile_width, {4, 16});
  }
  // On a smaller operand, a hint would only keep the timer's other sets in the cache.
  if (t.n && t.k && 1.0 * *t.n * *t.k * bit_width(t.dtype) / 8 > t.target.l2_bytes) {
    TuningConfig& streaming = configs.emplace_back(config);
    streaming.b_cache = streaming.out_cache = CachePolicy::evict_first;
    streaming.grid_tile_width = 16;
    configs.emplace_back(TuningConfig(streaming)).hold_next_launch = false;
  }
  // CTAs that start early run in another order, which may suit other strips.
  TuningConfig early = config;
  early.hold_next_launch = false;
  configs.push_back(early);
  early.grid_minor_dim = Dimension::n;
  early.grid_tile_width = 4;
  configs.push_back(early);
  if (t.epilogue_subtiles() == 1 && t.epi_tile_n == 64 && !t.swap_operands &&
      t.piece_columns == 0) {
    configs.emplace_back(early).epi_tile_n = 32;
  }
  return configs;
}

std::vector<Settings> space_of(const MatmulProblem& problem, const Parameters& pinned,
                               const TuningConfig& first) {
  Configs space{first};
  const auto add = [&](const Configs& configs) {
    for (const TuningConfig& each : configs) {
      const TuningConfig config = to_matmul_config(pinned, each);
      if (space.size() < most_configs && std::ranges::count(space, config) == 0)
        space.push_back(config);
    }
  };
  const auto add_polished = [&](const Configs& configs) {
    for (const TuningConfig& each : configs) {
      const auto config = completed(problem, polished(problem, each), pinned);
      add({config.value_or(each)});
    }
  };
  add_polished(best_of_each_kind(problem, pinned));
  Configs varied(space.begin(), space.begin() + std::min<size_t>(space.size(), 2));
  const double default_time = estimate_microseconds({problem, default_matmul_config(problem)});
  for (const TuningConfig& staple : staples(problem, pinned)) {
    const double slowness = estimate_microseconds({problem, staple}) / default_time;
    if (slowness < hopeless) add_polished({staple});
    if (slowness < promising && !staple.cluster_dimension)
      varied.push_back(polished(problem, staple));
  }
  for (const TuningConfig& each : tightest(problem, pinned)) {
    add_polished({each});
    varied.push_back(polished(problem, each));
  }
  for (const TuningConfig& each : varied) {
    // The default may not go with what is pinned.
    if (const auto config = completed(problem, each, pinned)) add(variations(problem, *config));
  }
  std::vector<Settings> settings;
  std::ranges::transform(space, std::back_inserter(settings), to_matmul_settings);
  return settings;
}

// The tiles are those of one matmul of `row_factor` times the rows.
std::vector<Settings> space_of_kind(const MatmulProblem& problem, const Parameters& pinned,
                                    detail::MatmulKind kind, int64_t row_factor = 1) {
  detail::require_config_fields(pinned.settings());
  MatmulProblem all = problem;
  if (all.m) *all.m *= row_factor;
  return space_of(all, pinned, detail::default_config_with(problem, pinned, kind));
}

}  // namespace

std::vector<Settings> matmul_space(const MatmulProblem& problem, const Settings& pinned) {
  return space_of_kind(problem, Parameters(pinned), detail::MatmulKind::plain);
}

std::vector<Settings> collective_matmul_space(const MatmulProblem& problem, int ranks,
                                              const Settings& pinned) {
  detail::require_ranks(ranks, detail::max_fused_ranks, problem.m);
  return space_of_kind(problem, Parameters(pinned, ranks), detail::MatmulKind::collective, ranks);
}

std::vector<Settings> all_reduce_space(const MatmulProblem& problem, int ranks,
                                       const Settings& pinned) {
  detail::require_ranks(ranks, detail::max_fused_ranks, std::nullopt);
  return space_of_kind(problem, Parameters(pinned, ranks), detail::MatmulKind::all_reduce);
}

}  // namespace inlay
