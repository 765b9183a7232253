#include "inlay/dsl/kernels/collective/config.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "inlay/dsl/kernels/config_checks.h"
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/variants.h"

namespace inlay {
namespace {

using detail::MatmulTiling;
using detail::Sharing;

// Of a thread of each of four warpgroups together.
constexpr int64_t register_pool = 512;

// At most, for a collective's tickets, tables and scans, which a matmul's configuration knows
// nothing of.
constexpr int64_t own_shared_bytes = 4096;

// Any other lack is left for `compile` to refuse.
int64_t excess_shared_bytes(const Kernel& kernel) try {
  dump_after(kernel, "plan-shared-memory");
  return 0;
} catch (const SharedMemoryError& error) {
  return error.need() - error.limit();
} catch (const ResourceError&) {
  return 0;
}

TuningConfig default_for_few_rows(const MatmulProblem& problem) {
  TuningConfig config =
      detail::default_config_within(problem, /*has_epilogue=*/true, /*most_registers=*/96);
  // The weights are read once, and would push what the ranks exchange out of the L2 cache.
  config.b_cache = CachePolicy::evict_first;
  return config;
}

// It leaves the helper few registers, so the first rows arrive later. Many waves make up for that.
bool pays_to_defer(const MatmulTiling& t) {
  constexpr int64_t least_waves = 32;
  if (!t.m || !t.n || !t.k || t.gated || t.ping_pong || t.tile_registers() > 128) return false;
  const int64_t tiles = ceil_div(*t.m, t.tile().cta_m()) * ceil_div(*t.n, t.tile().cta_n());
  return bit_width(t.dtype) == 16 && bit_width(*t.out_dtype) == 16 && t.loads_by_tma() &&
         tiles >= least_waves * t.target.sm_count;
}

TuningConfig default_for(Sharing sharing, const MatmulProblem& problem, int ranks) {
  return sharing == Sharing::summed ? default_all_reduce_config(problem, ranks)
                                    : default_collective_matmul_config(problem, ranks);
}

}  // namespace

MatmulProblem detail::of_all_ranks(MatmulProblem problem, int ranks) {
  if (problem.m) *problem.m *= ranks;
  if (problem.max_m) problem.max_m = std::min<int64_t>(*problem.max_m * ranks, INT32_MAX);
  return problem;
}

void detail::check_collective(Sharing sharing, const MatmulProblem& problem, int ranks,
                              int most_ranks) {
  const MatmulProblem p = checked(problem);
  require_ranks(ranks, most_ranks, sharing == Sharing::summed ? std::nullopt : p.m);
  require(kernel_name(p) == "matmul" && !p.batch && p.a_layout == ALayout::mk,
          "a collective matmul has no batch, groups, quantised weights or transposed a");
  require(sharing == Sharing::gathered || !p.keeps_gathered,
          "keeps_gathered is for all_gather_matmul");
  require(sharing == Sharing::summed || (!p.adds_residual && !p.norm_eps),
          "adds_residual and norm_eps are for matmul_all_reduce");
  if (sharing == Sharing::gathered) return;
  require(p.dtype != i8 || p.a_scale != Scale::none || p.b_scale != Scale::none,
          "the ranks' products travel as floats, so an i8 product needs scales");
  if (sharing == Sharing::scattered) return;
  require_one_of("an all-reduce's out_dtype", *p.out_dtype, {f16, bf16, f32});
  require(!p.gated, "an all-reduce is not gated");
  require(!p.norm_eps || (*p.norm_eps >= 1e-30 && *p.norm_eps <= 1e30),
          "norm_eps is from 1e-30 to 1e30");
}

void detail::require_two_consumers(const TuningConfig& config) {
  require(config.consumers == 2, "a collective matmul has 2 consumers");
}

void detail::add_helper(MatmulTiling& t, int64_t most_of_consumer) {
  const int64_t need = ceil_div(t.tile_registers(), 8) * 8;
  const int64_t consumer = std::clamp<int64_t>(
      std::max(need + (t.defer_stores ? 24 : 32), std::min(need + 72, most_of_consumer)), 128, 232);
  const int64_t rest = register_pool - 2 * consumer;
  t.own_producer_registers = std::min(producer_registers(t), rest / 16 * 8);
  t.helper_registers = std::min<int64_t>(rest - *t.own_producer_registers, 136);
}

void detail::on_helper(const MatmulTiling& t, const Body& body) {
  on_warpgroups({.first = t.consumers + 1, .registers = t.helper_registers}, body);
}

int64_t detail::room_in(int64_t registers) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(
      std::clamp<int64_t>(std::min(registers / 2, registers - 32), 8, 64)));
}

Kernel detail::record_alone(std::string_view name, Sharing sharing, const MatmulTiling& tiling,
                            const std::optional<Epilogue>& epilogue) {
  return record_tiled(name, tiling, [&](const MatmulTiling& t) {
    const MatmulOperands x(t, sharing);
    const Epilogue::Body finish = declare_epilogue(t, x, epilogue);
    multiply(t, declare_axes(t), x, finish);
  });
}

Kernel detail::build_to_fit(const MatmulProblem& problem, const TuningConfig& config,
                            const TuningConfig& usual, const BuildCollective& build) {
  for (TuningConfig leaner = config;;) {
    Kernel kernel = build(problem, leaner);
    const int64_t excess = excess_shared_bytes(kernel);
    if (excess == 0 || leaner.max_concurrent_steps == 2 ||
        (config != usual && excess > own_shared_bytes))
      return kernel;
    --leaner.max_concurrent_steps;
    leaner.stagger = std::min(leaner.stagger, leaner.max_concurrent_steps - 1);
  }
}

std::vector<int64_t> detail::collective_rungs(Sharing sharing, const MatmulProblem& problem,
                                              int ranks) {
  std::vector<int64_t> rungs;
  if (problem.m || ranks < 1) return rungs;
  for (const int64_t rows : {8, 16, 32, 64, 128, 256}) {
    const int64_t own = sharing == Sharing::summed ? rows : rows / ranks;
    if (own >= 1 && own < most_rows(problem)) rungs.push_back(own);
  }
  // Taller tiles would be half empty, where each rank's rows have tiles of their own.
  const int64_t one_band = sharing == Sharing::summed ? 64 * ranks : 64;
  if (!rungs.empty() && rungs.back() < one_band && one_band < most_rows(problem))
    rungs.push_back(one_band);
  return rungs;
}

Kernel detail::build_collective(Sharing sharing, const MatmulProblem& problem, int ranks,
                                const std::optional<TuningConfig>& config,
                                const BuildCollective& build) {
  check_collective(sharing, problem, ranks, max_fused_ranks);
  const auto build_one = [&](const MatmulProblem& each) {
    const TuningConfig usual = default_for(sharing, each, ranks);
    require_two_consumers(config.value_or(usual));
    return build_to_fit(each, config.value_or(usual), usual, build);
  };
  Kernel general = build_one(problem);
  if (config) return general;
  std::vector<Kernel> variants;
  for (const int64_t rung : collective_rungs(sharing, problem, ranks)) {
    MatmulProblem bounded = problem;
    bounded.max_m = rung;
    variants.push_back(build_one(bounded));
  }
  return with_matching_variants(general, std::move(variants));
}

TuningConfig default_collective_matmul_config(const MatmulProblem& problem, int ranks) {
  detail::require_ranks(ranks, INT32_MAX, problem.m);
  if (detail::most_rows(problem) * ranks <= detail::few_rows) {
    MatmulProblem all = detail::of_all_ranks(problem, ranks);
    // Both of CollectiveMatmul's paths then give the same bits.
    all.batch_invariant = true;
    return default_for_few_rows(all);
  }
  MatmulProblem largest = problem;
  if (problem.max_m) largest.m = std::exchange(largest.max_m, std::nullopt);
  TuningConfig config = detail::with_usual_schedule(
      problem, detail::simplest_config(largest, ranks, detail::helped_tile_registers));
  config.grid_tile_width = 0;
  config.defer_stores = pays_to_defer(MatmulTiling(detail::of_all_ranks(problem, ranks), config));
  return config;
}

TuningConfig default_all_reduce_config(const MatmulProblem& problem, int ranks) {
  detail::require_ranks(ranks, INT32_MAX, std::nullopt);
  if (detail::most_rows(problem) <= detail::few_rows) return default_for_few_rows(problem);
  MatmulProblem own = problem;
  for (std::optional<int64_t>* rows : {&own.m, &own.max_m}) {
    if (*rows) *rows = ceil_div(**rows, ranks);
  }
  return default_collective_matmul_config(own, ranks);
}

}  // namespace inlay
