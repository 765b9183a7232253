#include "inlay/dsl/kernels/matmul/variants.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "inlay/dsl/kernels/matmul/cost.h"

namespace inlay::detail {
namespace {

// Past the last there are so many waves that one tile suits all.
constexpr std::array<int64_t, 19> dense_rungs{8,   16,  32,  48,  64,  80,  96,   112,  128, 160,
                                              192, 224, 256, 384, 512, 768, 1024, 1536, 2048};
constexpr int64_t samples = 4;
// What a variant has to gain, to be worth compiling. With another size open the model only guesses.
constexpr double worth_a_variant = 1.015;
constexpr double worth_a_guess = 1.4;
constexpr double least_gain_us = 0.25;
// Of all the variants together.
constexpr int64_t most_scratch_bytes = 64 << 20;

// With groups they are the rows of each, and few.
std::vector<int64_t> rungs_of(const MatmulProblem& problem) {
  std::vector<int64_t> rungs(dense_rungs.begin(), dense_rungs.end());
  if (problem.groups == 0) return rungs;
  rungs = {2, 8, 16, 32, 64, 128, 256};
  for (int64_t& rung : rungs) rung *= problem.groups;
  return rungs;
}

int64_t scratch_bytes(const MatmulTiling& t) {
  return t.split_k == 1 ? 0 : 2 * t.target.sm_count * t.tile().cta_m() * t.tile().cta_n() * 4;
}

}  // namespace

std::vector<int64_t> typical_rows(const MatmulProblem& problem) {
  if (problem.m) return {*problem.m};
  const std::vector<int64_t> rungs = rungs_of(problem);
  const int64_t most = problem.max_m.value_or(INT32_MAX);
  if (most > rungs.back()) return {};
  const auto rung = std::ranges::lower_bound(rungs, most);
  const int64_t least = rung == rungs.begin() ? 0 : rung[-1];
  // The model tells apart no rows within the smallest tile's unit.
  const int64_t step = std::max((most - least) / samples, rungs.front());
  // Engines pad their batches to round sizes, so the largest counts most.
  std::vector<int64_t> rows(3, most);
  while (rows.back() - step > least) rows.push_back(rows.back() - step);
  // A tile overhangs the most there.
  if (rows.back() > least + 1) rows.push_back(least + 1);
  return rows;
}

std::vector<MatmulProblem> variant_problems(const MatmulProblem& problem, bool has_epilogue) {
  std::vector<MatmulProblem> kept;
  if (problem.m) return kept;
  TuningConfig above = default_matmul_config(problem, has_epilogue);
  if (!MatmulTiling(problem, above).loads_by_tma()) return kept;
  int64_t room = most_scratch_bytes - scratch_bytes({problem, above});
  const std::vector<int64_t> rungs = rungs_of(problem);
  for (const int64_t rung : std::views::reverse(rungs)) {
    if (rung >= problem.max_m.value_or(INT32_MAX)) continue;
    // The rows of a transposed a come in whole units of the alignment.
    if (problem.a_layout == ALayout::km && rung * 2 < problem.alignment) continue;
    MatmulProblem bounded = problem;
    bounded.max_m = rung;
    const TuningConfig own = default_matmul_config(bounded, has_epilogue);
    const auto time_of = [&](const TuningConfig& config) {
      return estimate_microseconds(MatmulTiling(bounded, config), typical_rows(bounded));
    };
    const double bar = time_of(own) * (problem.n && problem.k ? worth_a_variant : worth_a_guess);
    const int64_t scratch = scratch_bytes({bounded, own});
    if (time_of(above) < std::max(bar, time_of(own) + least_gain_us) || scratch > room) continue;
    room -= scratch;
    kept.insert(kept.begin(), bounded);
    above = own;
  }
  return kept;
}

Kernel with_matching_variants(const Kernel& general, std::vector<Kernel> variants) {
  std::erase_if(variants, [&](const Kernel& variant) {
    try {
      general.with_variants({variant});
      return false;
    } catch (const ArgumentError&) {
      return true;
    }
  });
  return general.with_variants(std::move(variants));
}

Kernel build_with_variants(const MatmulProblem& problem, bool has_epilogue,
                           const std::function<Kernel(const MatmulProblem&)>& build) {
  const Kernel general = build(problem);
  std::vector<Kernel> variants;
  std::ranges::transform(variant_problems(problem, has_epilogue), std::back_inserter(variants),
                         build);
  return with_matching_variants(general, std::move(variants));
}

}  // namespace inlay::detail
