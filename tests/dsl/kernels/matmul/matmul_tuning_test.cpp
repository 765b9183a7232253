// The cost model, and the tuner's space.
#include <set>

#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/cost.h"
#include "inlay/dsl/kernels/matmul/settings.h"
#include "inlay/tests/dsl/kernels/products.h"

namespace inlay::test {
namespace {

double estimate(const MatmulProblem& problem, const TuningConfig& config) {
  return detail::estimate_microseconds({problem, config});
}

}  // namespace

TEST_CASE("ranks that share a GPU share its rates in the estimate") {
  MatmulProblem problem{.m = 8, .n = 4096, .k = 4096, .target = {.sm_count = 16}};
  const TuningConfig config = default_matmul_config(problem);
  const double alone = estimate(problem, config);
  problem.target.sharers = 8;
  CHECK(estimate(problem, config) > 1.2 * alone);
}

TEST_CASE("a space starts with the default, repeats nothing, and fits an SM") {
  std::mt19937_64 random(40);
  for (int trial = 0; trial < 12; ++trial) {
    MatmulProblem problem{.m = pick(random, {1, 16, 200, 4096}),
                          .n = pick(random, {576, 8192}),
                          .k = pick(random, {512, 4096}),
                          .dtype = pick(random, {bf16, bf16, e4m3, i8}),
                          .out_dtype = pick(random, {bf16, f32, e4m3}),
                          .b_layout = BLayout::nk,
                          .batch_invariant = trial % 3 == 0,
                          .gated = trial % 4 == 0};
    if (problem.dtype == bf16) problem.b_layout = pick(random, {BLayout::kn, BLayout::nk});
    const std::vector<Settings> space = matmul_space(problem);
    INFO(to_string(problem, default_matmul_config(problem)));
    CHECK(space.front() == to_matmul_settings(default_matmul_config(problem)));
    CHECK(std::set(space.begin(), space.end()).size() == space.size());
    CHECK(space.size() > 20);
    CHECK(space.size() <= 64);
    for (size_t at = trial % 4; at < space.size(); at += 4) {
      INFO(inlay::to_string(space[at]));
      const Kernel kernel = matmul(problem, to_matmul_config(Parameters(space[at])),
                                   [](const OutputPiece& x) { return x.sums; });
      CHECK_NOTHROW(dump_after(kernel, "budget-registers"));
    }
  }
}

TEST_CASE("a space has the smallest tile that makes one wave") {
  const MatmulProblem problem{.m = 128, .n = 112 * 128, .k = 4096, .b_layout = BLayout::nk};
  CHECK(std::ranges::any_of(matmul_space(problem), [](const Settings& settings) {
    const TuningConfig config = to_matmul_config(Parameters(settings));
    return config.tile_n == 112 && !config.cluster_dimension && config.split_k == 1;
  }));
}

TEST_CASE("a space has the pinned values, and still fits an SM") {
  const MatmulProblem problem{.m = 512, .n = 512, .k = 256};
  for (const Settings& pinned : {Settings{{"tile_m", "128"}},
                                 {{"tile_n", "256"}},
                                 {{"tile_k", "128"}},
                                 {{"max_concurrent_steps", "7"}},
                                 {{"split_k", "2"}, {"grid_tile_width", "3"}}}) {
    const std::vector<Settings> space = matmul_space(problem, pinned);
    CHECK(space.size() > 10);
    CHECK(std::set(space.begin(), space.end()).size() == space.size());
    for (const Settings& settings : space) {
      INFO(inlay::to_string(settings));
      CHECK(std::ranges::includes(settings, pinned));
      CHECK_NOTHROW(
          dump_after(matmul(problem, to_matmul_config(Parameters(settings))), "budget-registers"));
    }
  }
  CHECK_THROWS_AS(matmul_space(problem, {{"tile", "64"}}), ArgumentError);
}

TEST_CASE("a changed default keeps the stages that fit, unless they are given") {
  const MatmulProblem problem{.m = 16, .n = 8192, .k = 8192};
  const auto stages = [&](const Settings& changes) {
    return detail::default_config_with(problem, Parameters(changes), detail::MatmulKind::plain)
        .max_concurrent_steps;
  };
  CHECK(stages({}) == default_matmul_config(problem).max_concurrent_steps);
  CHECK(stages({{"tile_k", "32"}}) == detail::simplest_config(problem).max_concurrent_steps);
  CHECK(stages({{"tile_k", "256"}, {"tile_n", "32"}, {"wg_dimension", "n"}}) == 3);
  CHECK(stages({{"tile_k", "256"}, {"max_concurrent_steps", "5"}}) == 5);
}

TEST_CASE("a collective matmul takes all of its space") {
  const MatmulProblem problem{.m = 1024, .n = 4096, .k = 4096};
  for (const Settings& settings : collective_matmul_space(problem, 2)) {
    CHECK_NOTHROW(all_gather_matmul(problem, 2, to_matmul_config(Parameters(settings))));
  }
  CHECK_THROWS_AS(collective_matmul_space(problem, 0), ConfigError);
}

TEST_CASE("a collective default needs a rank") {
  CHECK_CONTAINS(message_of<ConfigError>([] { default_collective_matmul_config({}, 0); }),
                 "ranks must be from 1");
}

TEST_CASE("a default configuration fills the SMs of its target in one wave") {
  const int64_t sms = GENERATE(78, 114);
  // The widest tiles of these make one wave there, and leave an H100's SMs idle.
  MatmulProblem problem{.m = 128 * 6, .n = 256 * sms / 6, .k = 4096};
  const TuningConfig on_h100 = default_matmul_config(problem);
  problem.target.sm_count = sms;
  const TuningConfig own = default_matmul_config(problem);
  CHECK(detail::MatmulTiling(problem, own).block_tiles(*problem.m) == sms);
  CHECK(estimate(problem, own) <= estimate(problem, on_h100));
  problem.target = {};
  CHECK(estimate(problem, on_h100) < estimate(problem, own));
}

TEST_CASE("the model sees idle SMs, exposed stores and long sums") {
  const MatmulProblem few_tiles{.m = 128, .n = 512, .k = 16384};
  CHECK(estimate(few_tiles, {.tile_n = 64, .split_k = 8}) <
        estimate(few_tiles, {.tile_n = 64}) / 3);
  const MatmulProblem full_wave{.m = 128 * 12, .n = 256 * 11, .k = 4096};
  CHECK(estimate(full_wave, {.split_k = 8}) == estimate(full_wave, {}));
  CHECK(default_matmul_config(full_wave).tile_n == 256);
  const MatmulProblem shallow{.m = 8192, .n = 8192, .k = 512};
  CHECK(estimate(shallow, {.defer_stores = true}) < estimate(shallow, {}));
}

TEST_CASE("the default suits the kind of shape, and compiles for any") {
  const TuningConfig thin = default_matmul_config({.m = 16, .n = 8192, .k = 8192});
  CHECK((thin.swap_operands && thin.tile_m <= 16 && thin.split_k == 1));
  CHECK(default_matmul_config({.m = 8, .n = 512, .k = 16384}).split_k > 1);
  CHECK(default_matmul_config({.m = 8, .n = 512, .k = 16384, .batch_invariant = true}).split_k ==
        1);
  CHECK(default_matmul_config({.m = 4000, .n = 4008, .k = 4104}).cluster_dimension);
  const auto sums = [](const MatmulProblem& problem) {
    const TuningConfig config = default_matmul_config(problem);
    return config.tile_m * config.tile_n;
  };
  // A larger tile than usual makes one wave of it, but leaves no room to promote.
  MatmulProblem tight{.m = 144 * 11, .n = 256 * 12, .k = 8192, .b_layout = BLayout::nk};
  CHECK(sums(tight) == 144 * 128);
  tight.gated = true;
  CHECK(sums(tight) <= 64 * 256);
  tight.gated = false;
  tight.dtype = e4m3;
  CHECK(sums(tight) <= 64 * 256);

  std::mt19937_64 random(42);
  for (int trial = 0; trial < 60; ++trial) {
    const MatmulProblem problem{.m = pick(random, {0, 1, 9, 70, 333, 5000, 1 << 29}),
                                .n = pick(random, {0, 16, 576, 4160, 16384}),
                                .k = pick(random, {0, 64, 4096, 16384}),
                                .dtype = pick(random, {bf16, bf16, e4m3, i8}),
                                .out_dtype = pick(random, {bf16, f32, e4m3}),
                                .b_layout = BLayout::nk,
                                .gated = trial % 4 == 0,
                                .piece_columns = pick(random, {0, 0, 16, 64, 128})};
    INFO(to_string(problem, default_matmul_config(problem)));
    CHECK_NOTHROW(dump_after(matmul(problem, [](const OutputPiece& x) { return x.sums; }),
                             "budget-registers"));
  }
}

TEST_CASE("a configuration survives being spelled, and equal problems are spelled alike") {
  std::mt19937_64 random(41);
  for (int trial = 0; trial < 50; ++trial) {
    const TuningConfig config =
        trial % 2 == 0 ? random_config(random) : random_plain_config({}, random);
    CHECK(to_matmul_config(Parameters(to_matmul_settings(config))) == config);
  }
  CHECK(detail::problem_settings({.n = 8}) ==
        detail::problem_settings({.n = 8, .out_dtype = bf16}));
  CHECK(inlay::to_string(detail::problem_settings(
            {.n = 8, .k = 16, .b_layout = BLayout::nk, .a_scale = Scale::row})) ==
        "a_scale=row b_layout=nk k=16 m=open n=8 out_dtype=bf16");
}

}  // namespace inlay::test
