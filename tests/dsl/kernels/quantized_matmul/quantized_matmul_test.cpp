#include "inlay/tests/dsl/kernels/matmul/exact_product.h"
#include "inlay/tests/dsl/lines.h"

namespace inlay::test {
namespace {

TEST_CASE("weights of each type and group are exact, dense and grouped", "[device]") {
  const int seed = GENERATE(range(0, seed_count(21)));
  std::mt19937_64 random(seed);
  const DType weights = std::array{u4, u4, i4, e2m1, u8, i8, e4m3}.at(seed % 7);
  const int64_t group = pick(random, {0, 32, 64, 128});
  MatmulProblem problem{.m = pick(random, {1, 20, 140}),
                        .n = pick(random, {24, 70, 136}),
                        .k = group == 0 ? pick(random, {96, 200}) : group * pick(random, {1, 3, 5}),
                        .dtype = pick(random, {f16, bf16}),
                        .gated = random() % 4 == 0,
                        .groups = pick(random, {0, 0, 3}),
                        .weight_dtype = weights,
                        .weight_group = group,
                        .zeros = is_unsigned_integer(weights) && random() % 3 != 0};
  problem.gathers = problem.scatters = problem.groups > 0 && random() % 2 == 0;
  check_exact_product(problem, random);
}

TEST_CASE("thin products of weights are exact, however the consumers share them", "[device]") {
  const int seed = GENERATE(range(0, seed_count(16)));
  std::mt19937_64 random(seed);
  const DType weights = std::array{u4, i4, u4, e2m1}.at(seed % 4);
  const int64_t group = pick(random, {0, 128});
  MatmulProblem problem{.m = pick(random, {1, 8, 13}),
                        .n = pick(random, {72, 300}),
                        .k = group == 0 ? pick(random, {96, 608}) : pick(random, {128, 1152}),
                        .dtype = pick(random, {f16, bf16}),
                        .groups = pick(random, {0, 0, 3}),
                        .weight_dtype = weights,
                        .weight_group = group,
                        .zeros = weights == u4 && random() % 2 == 0};
  problem.gathers = problem.groups > 0 && random() % 2 == 0;
  TuningConfig config{.tile_m = seed < 12 ? 8 : 16,
                      .tile_n = 64,
                      .tile_k = pick(random, {64, 128, 256}),
                      .max_concurrent_steps = 3,
                      .wg_dimension = pick(random, {MatmulDimension::n, MatmulDimension::k}),
                      .swap_operands = true,
                      .split_k = pick(random, {1, 2}),
                      .consumers = pick(random, {2, 4})};
  if (config.wg_dimension == MatmulDimension::k) config.tile_k *= config.consumers;
  const ExactProduct product(problem, random);
  INFO(to_string(product.problem, config));
  CHECK_SAME(product.run(product.kernel(config, seed % 2 == 0)), product.expected());
}

TEST_CASE("thin defaults for weights fit an SM at the widths of real models") {
  const auto [m, n, groups] =
      GENERATE(table<int64_t, int64_t, int64_t>({{32, 24576, 0}, {1, 152064, 0}, {1, 24576, 8}}));
  const MatmulProblem problem{.m = m, .n = n, .k = 4096, .groups = groups, .weight_dtype = u4};
  MatmulProblem gated = problem;
  gated.gated = true;
  const Epilogue join([](const OutputPiece& x) { return x.sums * x.gated_sums(); });
  for (const Kernel& kernel : {quantized_matmul(problem), quantized_matmul(gated, join)})
    CHECK_NOTHROW(compile(kernel));
}

TEST_CASE("a large scale makes no NaN of what lies past k", "[device]") {
  const Kernel kernel = quantized_matmul(
      {.m = 1, .n = 8, .k = 48, .dtype = f16, .weight_dtype = u8, .weight_group = 0});
  CHECK(run(kernel, {{"a", Numbers(48, 1)}, {"b", Numbers(384, 129)}, {"scales", Numbers(8, 600)}})
            .at("out") == Numbers(8, 28'800));
}

TEST_CASE("quantised problems that make no sense are refused") {
  const auto refusal = [](const MatmulProblem& problem) {
    return message_of<ConfigError>([&] { quantized_matmul(problem); });
  };
  CHECK_CONTAINS(refusal({.k = 192, .weight_dtype = u4}), "the group of 'scales' must divide k");
  CHECK_CONTAINS(refusal({.weight_dtype = u4, .weight_group = 96}), "the group of 'scales'");
  CHECK_CONTAINS(refusal({.weight_dtype = i4, .zeros = true}), "'zeros' go only with");
  CHECK_CONTAINS(refusal({.weight_dtype = f16}), "weight_dtype must be");
  CHECK_CONTAINS(refusal({.piece_columns = 32, .weight_dtype = u4}), "piece_columns is 64 or 128");
  CHECK_CONTAINS(refusal({}), "a problem for matmul, not quantized_matmul");
  CHECK_CONTAINS(
      message_of<ConfigError>([] { quantized_matmul({.weight_dtype = u4}, TuningConfig()); }),
      "needs swap_operands");
  const auto config_refusal = [](const MatmulProblem& problem, const TuningConfig& config) {
    return message_of<ConfigError>([&] { matmul(problem, config); });
  };
  using enum MatmulDimension;
  CHECK_CONTAINS(config_refusal({}, {.consumers = 5}), "consumers must be");
  CHECK_CONTAINS(config_refusal({}, {.consumers = 4}), "use a smaller tile");
  CHECK_CONTAINS(config_refusal({}, {.grid_minor_dim = k}), "only wg_dimension can be k");
  CHECK_CONTAINS(config_refusal({}, {.tile_k = 64, .wg_dimension = k}), "tile_k must be");
  CHECK_CONTAINS(config_refusal({.batch_invariant = true}, {.tile_k = 128, .wg_dimension = k}),
                 "batch-invariant");
}

// Weight (column, i) has the code (column + 3 * i) % 16, in groups of 32.
struct Checkpoint {
  static constexpr int64_t n = 16;
  static constexpr int64_t k = 96;

  static int code(int64_t column, int64_t i) { return static_cast<int>((column + 3 * i) % 16); }
  static int zero(int64_t column, int64_t group) {
    return static_cast<int>((5 * column + group) % 16);
  }
  static double scale(int64_t column, int64_t group) {
    return static_cast<double>(1 + (column + group) % 3);
  }

  static void put(std::vector<int32_t>& words, int64_t word, int64_t nibble, int value) {
    words.at(word) =
        static_cast<int32_t>(words.at(word) | static_cast<uint32_t>(value & 15) << 4 * nibble);
  }

  Checkpoint() {
    for (int64_t at = 0; at < 3 * n; ++at)
      scales.push_back(encode_element(f16, scale(at % n, at / n)));
    for (int64_t i = 0; i < k; ++i) group_of.push_back(static_cast<int32_t>(i / 32));
  }

  // With an identity for `a`, the product is the weights.
  void check(const QuantizedWeights& packed) const {
    const Device device = test_device();
    const auto upload = [&](DType dtype, const Shape& shape, const std::vector<std::byte>& bytes) {
      const Buffer buffer = device.allocate(dtype, shape);
      buffer.write_bytes(bytes);
      return buffer;
    };
    Numbers identity(k * k);
    Numbers expected;
    for (int64_t i = 0; i < k; ++i) {
      identity[(packed.k_order.empty() ? i : packed.k_order[i]) * k + i] = 1;
      for (int64_t j = 0; j < n; ++j)
        expected.push_back((code(j, i) - zero(j, group_of[i])) * scale(j, group_of[i]));
    }
    const Buffer a = device.allocate(bf16, {k, k});
    const Buffer out = device.allocate(bf16, {k, n});
    a.write(identity);
    jit(quantized_matmul(
            {.m = k, .n = n, .k = k, .weight_dtype = u4, .weight_group = 32, .zeros = true}),
        device)(device.create_stream(), a, upload(u4, {n, k}, packed.b),
                upload(bf16, {n, 3}, packed.scales), upload(u4, {n, 3}, packed.zeros), out);
    CHECK_SAME(out.read(), expected);
  }

  CheckpointLayer layer() const { return {n, k, 32, qweight, qzeros, scales}; }

  std::vector<int32_t> qweight = std::vector<int32_t>(n * k / 8);
  std::vector<int32_t> qzeros = std::vector<int32_t>(3 * n / 8);
  std::vector<uint16_t> scales;
  std::vector<int32_t> group_of;
};

TEST_CASE_METHOD(Checkpoint, "a GPTQ layer gives its weights", "[device]") {
  const GptqOptions options{GENERATE(GptqFormat::gptq, GptqFormat::gptq_v2), GENERATE(false, true)};
  if (options.permutes_k) std::ranges::shuffle(group_of, std::mt19937_64(1));
  for (int64_t j = 0; j < n; ++j) {
    for (int64_t i = 0; i < k; ++i) put(qweight, i / 8 * n + j, i % 8, code(j, i));
    for (int64_t g = 0; g < 3; ++g)
      put(qzeros, g * n / 8 + j / 8, j % 8,
          zero(j, g) - (options.format == GptqFormat::gptq ? 1 : 0));
  }
  CheckpointLayer given = layer();
  given.g_idx = group_of;
  check(repack_gptq(given, bf16, options));
  if (options.permutes_k)
    CHECK_CONTAINS(message_of<ArgumentError>([&] { repack_gptq(given, bf16); }),
                   "'g_idx' is out of order");
}

TEST_CASE_METHOD(Checkpoint, "an AWQ layer gives its weights", "[device]") {
  for (int64_t at = 0; at < n; ++at) {
    const int64_t j = at / 8 * 8 + std::array{0, 2, 4, 6, 1, 3, 5, 7}.at(at % 8);
    for (int64_t i = 0; i < k; ++i) put(qweight, i * n / 8 + at / 8, at % 8, code(j, i));
    for (int64_t g = 0; g < 3; ++g) put(qzeros, g * n / 8 + at / 8, at % 8, zero(j, g));
  }
  check(repack_awq(layer(), bf16));
}

TEST_CASE_METHOD(Checkpoint, "a layer that is not what it says is refused") {
  const auto refusal = [](const CheckpointLayer& given) {
    return message_of<ArgumentError>([&] { repack_gptq(given, f16); });
  };
  CHECK_CONTAINS(refusal({n, k, 64, qweight, qzeros, scales}), "'scales' must divide k");
  CHECK_CONTAINS(refusal({n, k, -1, qweight, qzeros, scales}), "'qzeros' must have 2 elements");
  CHECK_CONTAINS(refusal({n, k, 32, qzeros, qzeros, scales}), "'qweight' must have 192 elements");
  CHECK_CONTAINS(refusal({n + 1, k, 32, qweight, qzeros, scales}), "multiples of 8");
  group_of.back() = 7;
  CHECK_CONTAINS(refusal({n, k, 32, qweight, qzeros, scales, f16, group_of}),
                 "'g_idx' must name each group");
  scales.back() = encode_element(bf16, 1e9);
  CHECK_CONTAINS(refusal({n, k, 32, qweight, qzeros, scales, bf16}), "which f16 cannot hold");
}

}  // namespace
}  // namespace inlay::test
