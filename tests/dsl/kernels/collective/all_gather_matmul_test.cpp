#include "inlay/tests/dsl/kernels/products.h"

namespace inlay::test {
namespace {

constexpr TuningConfig small_tiles{.tile_n = 32, .tile_k = 32, .max_concurrent_steps = 2};

void check_all_gather(const MatmulProblem& problem, int ranks, const TuningConfig& config,
                      const Setup& setup, int launches) {
  INFO(to_string(problem, config) << " --sms " << setup.sms << " --seed " << setup.seed);
  check_products(Harness(all_gather_matmul(problem, ranks, config), setup), problem, *problem.m,
                 ranks, launches);
}

}  // namespace

TEST_CASE("1 to 8 ranks gather ragged shards, launch after launch", "[device]") {
  const int ranks = GENERATE(range(1, 9));
  const MatmulProblem problem{.m = 100, .n = 72, .k = 72, .dtype = ranks % 2 == 0 ? f16 : bf16};
  check_all_gather(problem, ranks, default_collective_matmul_config(problem, ranks),
                   {.seed = static_cast<uint64_t>(ranks)}, 3);
}

TEST_CASE("shards land in rank order", "[device]") {
  constexpr size_t shard = size_t{64} * 64;
  Numbers a;
  Numbers expected;
  for (const double rank : {0, 1, 2}) a.insert(a.end(), shard, rank + 1);
  for (int rank = 0; rank < 3; ++rank) {
    for (const double sum : {64, 128, 192}) expected.insert(expected.end(), shard, sum);
  }
  const Kernel kernel = all_gather_matmul({.m = 64, .n = 64, .k = 64}, 3);
  CHECK_SAME(run(kernel, {{"a", a}, {"b", Numbers(3 * shard, 1)}}).at("out"), expected);
}

TEST_CASE("an idle block or a fast rank never stands in for a slow one", "[device]") {
  const uint64_t seed = GENERATE(range(0, 16));
  check_all_gather({.m = 128, .n = 32, .k = 32}, 3 + static_cast<int>(seed % 2), small_tiles,
                   {.sms = 2, .seed = seed}, 4);
}

TEST_CASE("a tile's last send is read before its stage is refilled", "[device]") {
  const int64_t steps = GENERATE(1, 2, 3);
  const uint64_t seed = GENERATE(range(0, 4));
  check_all_gather({.m = 384, .n = 32, .k = steps * 32}, 2, small_tiles, {.sms = 1, .seed = seed},
                   2);
}

TEST_CASE("the all-gather serves every m, and empty problems", "[device]") {
  const MatmulProblem problem{.n = 40, .k = 40};
  Harness harness(all_gather_matmul(problem, 3, small_tiles), {.extents = {{"m", 300}}});
  for (const int64_t m : {300, 0, 1, 129}) {
    harness.set_extent("m", m);
    check_products(harness, problem, m, 3, 2);
  }
  check_all_gather({.m = 0, .n = 32, .k = 32}, 2, small_tiles, {}, 2);
  check_all_gather({.m = 64, .n = 0, .k = 32}, 2, small_tiles, {}, 2);
  check_all_gather({.m = 64, .n = 32, .k = 0}, 2, small_tiles, {}, 2);
}

TEST_CASE("every all-gather configuration is right, or exceeds a resource", "[device]") {
  std::mt19937_64 random(11);
  int ran = 0;
  int refused = 0;
  for (uint64_t trial = 0; trial < 40; ++trial) {
    const MatmulProblem problem{.m = pick(random, {1, 100, 256, 270}),
                                .n = pick(random, {8, 72, 200}),
                                .k = pick(random, {8, 64, 136}),
                                .dtype = pick(random, {f16, bf16}),
                                .out_dtype = pick(random, {bf16, f32}),
                                .b_layout = pick(random, {BLayout::kn, BLayout::nk})};
    const TuningConfig config = random_config(random);
    const int ranks = pick(random, {2, 3, 4});
    try {
      check_all_gather(problem, ranks, config, {.sms = pick(random, {2, 4}), .seed = trial}, 2);
      ++ran;
    } catch (const ResourceError& error) {
      CHECK(error.need() > error.limit());
      ++refused;
    }
  }
  CHECK(ran == 36);
  CHECK(refused == 4);
}

TEST_CASE("ranks that fill a GPU stay exact over many launches", "[.gpu]") {
  const int ranks = GENERATE(2, 4, 8);
  const MatmulProblem problem{.m = 2048 / ranks, .n = 2048 / ranks, .k = 136};
  check_all_gather(problem, ranks, default_collective_matmul_config(problem, ranks), {.sms = 0},
                   10);
}

TEST_CASE("the all-gather refuses what cannot run", "[device]") {
  const MatmulProblem problem{.m = 128, .n = 256, .k = 64};
  CHECK_CONTAINS(message_of<ConfigError>([&] { all_gather_matmul(problem, 0); }), "1 to 16, not 0");
  const Device device = test_device();
  const PrepareOptions each_wants_all{.sm_count = device.info().sm_count};
  CHECK_THROWS_AS(jit(all_gather_matmul(problem, 2, {}), Mesh::split(device, 2), each_wants_all),
                  ResidencyError);
}

}  // namespace inlay::test
