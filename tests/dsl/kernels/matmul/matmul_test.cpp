#include <limits>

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
                                                                    {70, 72, 0},
                                                                    {130, 257, 300},
                                                                    {1, 1, 1},
                                                                    {65, 63, 129}}));
  const MatmulProblem problem{
      .m = m, .n = n, .k = k, .b_layout = GENERATE(BLayout::kn, BLayout::nk)};
  check_matmul(problem, default_matmul_config(problem), {.sms = 3});
}

TEST_CASE("one kernel serves every m", "[device]") {
  const MatmulProblem problem{.n = 264, .k = 72, .dtype = f16};
  Harness harness(matmul(problem), {.extents = {{"m", 0}}, .sms = 4});
  for (const int64_t m : {0, 1, 127, 128, 129, 700}) {
    harness.set_extent("m", m);
    check_products(harness, problem, m, 1, 2);
  }
}

TEST_CASE("one kernel serves every shape that meets its alignment", "[device]") {
  const int64_t alignment = GENERATE(2, 16);
  const MatmulProblem open{.b_layout = GENERATE(BLayout::kn, BLayout::nk), .alignment = alignment};
  Harness harness(matmul(open), {.extents = {{"m", 0}, {"n", 0}, {"k", 0}}});
  const int64_t unit = alignment / 2;
  for (const auto [m, n, k] :
       {std::array{130, 33, 9}, {0, 1, 1}, {3, 0, 1}, {3, 1, 0}, {1, 1, 1}}) {
    MatmulProblem problem = open;
    harness.set_extent("m", m);
    harness.set_extent("n", problem.n.emplace(n * unit));
    harness.set_extent("k", problem.k.emplace(k * unit));
    check_products(harness, problem, m, 1, 1);
  }
  harness.set_extent("k", 4);
  const auto launch = [&] { harness.launch({{{"a", Numbers(4)}, {"b", Numbers(4 * unit)}}}); };
  if (alignment == 16) CHECK_CONTAINS(message_of<ArgumentError>(launch), "a multiple of 8");
}

TEST_CASE("strided views are multiplied, and the gaps between their rows left alone", "[device]") {
  const auto [alignment, pitch] = GENERATE(table<int64_t, int64_t>({{16, 304}, {2, 301}}));
  constexpr int64_t m = 70;
  constexpr int64_t n = 259;
  constexpr int64_t k = 67;
  const double gap = std::numeric_limits<double>::quiet_NaN();
  const auto spread = [&](const Numbers& dense, int64_t width) {
    Numbers rows;
    for (int64_t at = 0; at < std::ssize(dense); ++at) {
      rows.resize(at / width * pitch + at % width, gap);
      rows.push_back(dense[at]);
    }
    return rows;
  };
  std::mt19937_64 random(28);
  const Numbers a = small_integers(m * k, random, 1);
  const Numbers b = small_integers(k * n, random, 1);
  const Kernel kernel = matmul({.m = m, .n = n, .k = k, .strided = true, .alignment = alignment});
  const Setup setup{.extents = {{"a_pitch", pitch}, {"b_pitch", pitch}, {"out_pitch", pitch}}};
  CHECK_SAME(run(kernel, {{"a", spread(a, k)}, {"b", spread(b, n)}}, setup).at("out"),
             spread(product(a, b, m, n, k), n));
}

TEST_CASE("operands past 2^31 elements are multiplied to their last row", "[.gpu]") {
  const int64_t width = GENERATE(64, 65);
  const int64_t m = (int64_t{1} << 31) / 64 + 3;
  const Device device = test_device();
  const Stream stream = device.create_stream();
  const Buffer a = device.allocate(f16, {m, width});
  const Buffer b = device.allocate(f16, {width, width});
  const Buffer out = device.allocate(f16, {m, width});
  const Buffer wrong = device.allocate(i32, {});
  const auto for_each_tile = [&](const Kernel& kernel) {
    jit(kernel, device)(stream, out, a, wrong);
  };
  // Row i of a holds i % 31, so with b all ones that row of out holds width times as much.
  const auto over_rows = [&](bool checks) {
    return record("rows", [&] {
      const Ref sums = in_out("out", f16, {m, width});
      const Ref rows = in_out("a", f16, {m, width});
      const Ref count = in_out("wrong", i32, {});
      const Value first = grid_axis("block", ceil_div(m, 32)) * 32;
      const Value row = first + iota({32, width}, 0).as(i64);
      const Value number = select(row < m, row % 31, 0).as(f16);
      if (!checks) return rows[slice(first, 32)].store(number);
      const Value misses = sum((sums[slice(first, 32)].load() != number * width).as(i32));
      when(misses > 0, [&] { Elements(count).atomic_add(1); });
    });
  };
  b.write(Numbers(width * width, 1));
  for_each_tile(over_rows(false));
  for (const Kernel& kernel : {matmul({.n = width, .k = width, .dtype = f16}),
                               block_matmul({.n = width, .k = width, .dtype = f16})}) {
    out.fill_bytes(std::byte{0xFF});
    wrong.write(Numbers{0});
    jit(kernel, device)(stream, a, b, out);
    for_each_tile(over_rows(true));
    stream.synchronize();
    CHECK(wrong.read() == Numbers{0});
  }
}

TEST_CASE("every configuration is right, or exceeds a resource", "[device]") {
  std::mt19937_64 random(9);
  int ran = 0;
  int refused = 0;
  for (uint64_t trial = 0; trial < 100; ++trial) {
    const MatmulProblem problem{.m = pick(random, {1, 100, 256, 390}),
                                .n = pick(random, {8, 73, 192, 328}),
                                .k = pick(random, {8, 64, 134, 264}),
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
  check_matmul(problem, default_matmul_config(problem), {.sms = 0});
}

TEST_CASE("a bad problem or configuration names the rule and the value") {
  const MatmulProblem fine{.m = 64, .n = 64, .k = 64};
  CHECK_CONTAINS(config_error({.alignment = 1}), "from 2 to 256, not 1");
  CHECK_CONTAINS(config_error({.alignment = 24}), "a power of two");
  CHECK_CONTAINS(config_error({.out_dtype = u8}), "e5m2, i8 or i32, not u8");
  CHECK_CONTAINS(config_error({.m = -1, .n = 64, .k = 64}),
                 "m must be from 0 to 2147483647, not -1");
  CHECK_CONTAINS(config_error({.m = 64, .n = 64, .k = 64, .dtype = f32}), "e5m2 or i8, not f32");
  CHECK_CONTAINS(config_error({.dtype = e4m3}), "b_layout must be nk");
  CHECK_CONTAINS(config_error({.dtype = e4m3, .b_layout = BLayout::nk}), "multiple of 128");
  CHECK_CONTAINS(config_error({.dtype = i8, .b_layout = BLayout::nk}, {.tile_n = 40}),
                 "for i8, tile_n must be a multiple of 16");
  CHECK_CONTAINS(config_error({.n = 63, .gated = true}), "a gated n must be a multiple of 2");
  CHECK_CONTAINS(config_error({.gated = true}), "needs an epilogue");
  CHECK_CONTAINS(config_error({.batch_invariant = true}, {.split_k = 2}), "needs split_k = 1");
  CHECK_CONTAINS(config_error({.out_dtype = f32}, {.defer_stores = true}), "to 192, not 256");
  CHECK_CONTAINS(config_error(fine, {.tile_n = 32, .swap_operands = true}), "a multiple of 64");
  CHECK_CONTAINS(config_error(fine, {.split_k = 0}), "split_k must be from 1 to 64, not 0");
  CHECK_CONTAINS(message_of<ConfigError>([&] { all_gather_matmul(fine, 2, {.consumers = 3}); }),
                 "a collective matmul has 2 consumers");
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
    INFO(to_string(problem, default_matmul_config(problem)));
    CHECK_NOTHROW(compile(matmul(problem)));
  }
}

}  // namespace inlay::test
