#include "inlay/tests/dsl/kernels/products.h"

namespace inlay::test {
namespace {

void check_matmul(const MatmulProblem& problem, const TuningConfig& config, const Setup& setup) {
  INFO(to_string(problem, config) << " --sms " << setup.sms << " --seed " << setup.seed);
  check_products(Harness(matmul(problem, config), setup), problem, *problem.m, 1, 1);
}

std::string config_error(const MatmulProblem& problem, const TuningConfig& config = {}) {
  return message_of<ConfigError>([&] { matmul(problem, config); });
}

}  // namespace

TEST_CASE("the ring of stages carries on from tile to tile", "[device]") {
  // Of three tiles, one block takes all, two take two and one, and five leave two idle.
  const int sms = GENERATE(1, 2, 5);
  const int64_t steps = GENERATE(1, 3, 4, 5, 8, 9);
  check_matmul({.m = 384, .n = 64, .k = steps * 32},
               {.tile_n = 64, .tile_k = 32, .max_concurrent_steps = 4},
               {.sms = sms, .seed = static_cast<uint64_t>(steps)});
}

TEST_CASE("the default configuration serves ragged, tiny and empty problems", "[device]") {
  const auto [m, n, k] = GENERATE(table<int64_t, int64_t, int64_t>({{1, 8, 8},
                                                                    {63, 56, 72},
                                                                    {129, 264, 56},
                                                                    {300, 520, 136},
                                                                    {0, 64, 64},
                                                                    {64, 0, 64},
                                                                    {70, 72, 0}}));
  const MatmulProblem problem{
      .m = m, .n = n, .k = k, .b_layout = GENERATE(BLayout::kn, BLayout::nk)};
  check_matmul(problem, default_config(problem), {.sms = 3});
}

TEST_CASE("one kernel serves every m", "[device]") {
  const MatmulProblem problem{.n = 264, .k = 72, .dtype = f16};
  Harness harness(matmul(problem), {.extents = {{"m", 0}}, .sms = 4});
  for (const int64_t m : {0, 1, 127, 128, 129, 700}) {
    harness.set_extent("m", m);
    check_products(harness, problem, m, 1, 2);
  }
}

TEST_CASE("every configuration is right, or exceeds a resource", "[device]") {
  std::mt19937_64 random(9);
  int ran = 0;
  int refused = 0;
  for (uint64_t trial = 0; trial < 100; ++trial) {
    const MatmulProblem problem{.m = pick(random, {1, 100, 256, 390}),
                                .n = pick(random, {8, 72, 192, 328}),
                                .k = pick(random, {8, 64, 136, 264}),
                                .dtype = pick(random, {f16, bf16}),
                                .out_dtype = pick(random, {f16, bf16, f32}),
                                .b_layout = pick(random, {BLayout::kn, BLayout::nk})};
    const TuningConfig config = random_config(random);
    try {
      check_matmul(problem, config, {.sms = pick(random, {1, 2, 4, 6}), .seed = trial});
      ++ran;
    } catch (const ResourceError& error) {
      CHECK(error.need() > error.limit());
      ++refused;
    }
  }
  CHECK(ran == 84);
  CHECK(refused == 16);
}

TEST_CASE("a whole GPU multiplies exactly", "[.gpu]") {
  const auto [m, n, k] =
      GENERATE(table<int64_t, int64_t, int64_t>({{4096, 4096, 136}, {1000, 1000, 2056}}));
  const MatmulProblem problem{.m = m, .n = n, .k = k, .out_dtype = f32};
  check_matmul(problem, default_config(problem), {.sms = 0});
}

TEST_CASE("a bad problem or configuration names the rule and the value") {
  const MatmulProblem fine{.m = 64, .n = 64, .k = 64};
  CHECK_CONTAINS(config_error({.m = 64, .n = 64, .k = 60}), "k must be a multiple of 8, not 60");
  CHECK_CONTAINS(config_error({.m = 64, .n = 68, .k = 64, .out_dtype = f32}), "the rows of b");
  CHECK_CONTAINS(config_error({.m = 64, .n = 68, .k = 64, .b_layout = BLayout::nk}),
                 "the rows of out");
  CHECK_CONTAINS(config_error({.m = -1, .n = 64, .k = 64}),
                 "m must be from 0 to 2147483647, not -1");
  CHECK_CONTAINS(config_error({.m = 64, .n = 64, .k = 64, .dtype = f32}), "f16 or bf16, not f32");
  CHECK_CONTAINS(config_error({.m = 64, .n = 64, .k = 64, .out_dtype = i32}), "not i32");
  CHECK_CONTAINS(config_error(fine, {.tile_m = 96}), "tile_m must be a multiple of 64");
  CHECK_CONTAINS(config_error(fine, {.tile_n = 264}), "from 8 to 256, not 264");
  CHECK_CONTAINS(config_error(fine, {.tile_k = 0}), "tile_k");
  CHECK_CONTAINS(config_error(fine, {.max_concurrent_steps = 1}), "from 2 to 64, not 1");
  CHECK_CONTAINS(config_error(fine, {.epi_tile_n = 96}), "96 does not divide 256");
  CHECK_CONTAINS(config_error(fine, {.grid_tile_width = -1}), "grid_tile_width");
  CHECK_THROWS_AS(compile(matmul(fine, {.max_concurrent_steps = 5})), SharedMemoryError);
  CHECK_THROWS_AS(compile(matmul(fine, {.tile_m = 256, .tile_n = 128, .max_concurrent_steps = 2})),
                  RegisterError);
}

TEST_CASE("the default configuration always fits") {
  std::mt19937_64 random(10);
  for (int trial = 0; trial < 30; ++trial) {
    const MatmulProblem problem{.m = pick(random, {1, 128, 1024, 3072, 8192}),
                                .n = pick(random, {64, 576, 1024, 6144}),
                                .k = 512,
                                .out_dtype = pick(random, {bf16, f32}),
                                .b_layout = pick(random, {BLayout::kn, BLayout::nk})};
    INFO(to_string(problem, default_config(problem)));
    CHECK_NOTHROW(compile(matmul(problem)));
  }
}

}  // namespace inlay::test
