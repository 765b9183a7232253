// A transposed a, a batch, and block scales.
#include "inlay/tests/dsl/kernels/matmul/exact_product.h"
#include "inlay/tests/dsl/lines.h"

namespace inlay::test {
namespace {

TEST_CASE("a may be transposed, and there may be a batch", "[device]") {
  const int seed = GENERATE(range(0, seed_count(12)));
  std::mt19937_64 random(seed);
  MatmulProblem problem{.m = pick(random, {8, 72, 131}),
                        .n = pick(random, {40, 130, 144}),
                        .k = pick(random, {48, 77, 200}),
                        .b_layout = pick(random, {BLayout::kn, BLayout::nk}),
                        .a_scale = pick(random, {Scale::none, Scale::tensor, Scale::row}),
                        .b_scale = pick(random, {Scale::none, Scale::tensor, Scale::row}),
                        .gated = random() % 4 == 0};
  if (seed % 3 != 0) problem.a_layout = ALayout::km;
  if (seed % 3 != 1) problem.batch = pick(random, {1, 3});
  check_exact_product(problem, random);
}

TEST_CASE("block scales apply to each 128 of k, at ragged edges too", "[device]") {
  std::mt19937_64 random(GENERATE(range(0, seed_count(10))));
  const bool gated = random() % 4 == 0;
  check_exact_product(
      {.m = pick(random, {5, 70, 130}),
       .n = gated ? 256 : pick(random, {72, 272}),
       .k = pick(random, {128, 272, 400}),
       .dtype = pick(random, {e4m3, e5m2}),
       .b_layout = BLayout::nk,
       .a_scale = Scale::block,
       .b_scale = Scale::block,
       .gated = gated,
       .batch = pick<std::optional<int64_t>>(random, {std::nullopt, std::nullopt, 2})},
      random);
}

TEST_CASE("a strided batch may share one b", "[device]") {
  const Device device = test_device();
  const Stream stream = device.create_stream();
  const Buffer a = device.allocate(bf16, {2, 1, 8});
  const Buffer b = device.allocate(bf16, {8, 8});
  const Buffer out = device.allocate(bf16, {2, 1, 8});
  a.write(counting(16));
  b.write(Numbers(64, 1));
  jit(matmul({.m = 1, .n = 8, .k = 8, .strided = true, .batch = open_size}), device)(
      stream, a, TensorView{b.view().address, bf16, {2, 8, 8}, {0, 8, 1}}, out);
  const Numbers sums = out.read();
  CHECK(sums.front() == 28);
  CHECK(sums.back() == 92);
}

TEST_CASE("problems that the tensor cores cannot take are refused") {
  const auto refusal = [](const MatmulProblem& problem) {
    return message_of<ConfigError>([&] { matmul(problem); });
  };
  const MatmulProblem blocks{.m = 8,
                             .n = 384,
                             .k = 128,
                             .dtype = e4m3,
                             .b_layout = BLayout::nk,
                             .a_scale = Scale::block,
                             .b_scale = Scale::block};
  const auto with = [&]<typename T>(T MatmulProblem::* field, std::type_identity_t<T> value) {
    MatmulProblem changed = blocks;
    changed.*field = value;
    return refusal(changed);
  };
  CHECK_CONTAINS(with(&MatmulProblem::b_scale, Scale::row), "both block, or neither");
  CHECK_CONTAINS(with(&MatmulProblem::dtype, bf16),
                 "with block scales, dtype must be e4m3 or e5m2");
  CHECK_CONTAINS(with(&MatmulProblem::fast_accumulation, true), "without fast_accumulation");
  CHECK_CONTAINS(with(&MatmulProblem::gated, true), "a gated n must be a multiple of 256");
  CHECK_CONTAINS(with(&MatmulProblem::a_layout, ALayout::km), "a_layout must be mk");
  CHECK_CONTAINS(with(&MatmulProblem::groups, 2), "a problem for grouped_matmul, not matmul");
  CHECK_CONTAINS(with(&MatmulProblem::gathers, true), "need groups");
  CHECK_CONTAINS(message_of<ConfigError>([&] { matmul(blocks, {.tile_n = 96, .tile_k = 64}); }),
                 "tile_k must be a multiple of 128");
  CHECK_CONTAINS(message_of<ConfigError>([] { all_gather_matmul({.m = 8, .batch = 2}, 2); }),
                 "no batch");

  const Device device = Device::emulator();
  const auto scales = [&](int64_t rows) { return device.allocate(f32, {rows, 1}); };
  CHECK_CONTAINS(message_of<ArgumentError>([&] {
                   jit(matmul(blocks), device)(
                       device.create_stream(), device.allocate(e4m3, {8, 128}),
                       device.allocate(e4m3, {384, 128}), device.allocate(bf16, {8, 384}),
                       scales(8), scales(384));
                 }),
                 "operand 'b_scale' must have size 3");
}

}  // namespace
}  // namespace inlay::test
