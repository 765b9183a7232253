#include "inlay/tests/dsl/kernels/matmul/exact_product.h"

#include <numeric>

#include "inlay/dsl/kernels/matmul/cost.h"

namespace inlay::test {
namespace {

constexpr int64_t rows_to_gather = 37;

int64_t matrices_of(const MatmulProblem& p) {
  return p.batch.value_or(std::max<int64_t>(p.groups, 1));
}
int64_t rows_of_a(const MatmulProblem& p) { return p.gathers ? rows_to_gather : *p.m; }
int64_t groups_along_k(const MatmulProblem& p) {
  return p.weight_group == 0 ? 1 : *p.k / p.weight_group;
}

// Some groups are empty, and at times one has every row.
Numbers random_offsets(int64_t groups, int64_t rows, std::mt19937_64& random) {
  const bool has_one = random() % 4 == 0;
  Numbers offsets{0, static_cast<double>(rows)};
  while (std::ssize(offsets) <= groups) {
    const bool repeats = has_one || random() % 3 == 0;
    offsets.push_back(repeats ? offsets[random() % offsets.size()]
                              : static_cast<double>(random() % (rows + 1)));
  }
  std::ranges::sort(offsets);
  return offsets;
}

}  // namespace

ExactProduct::ExactProduct(const MatmulProblem& given, std::mt19937_64& random) : problem(given) {
  problem.out_dtype = f32;
  const MatmulProblem& p = problem;
  const auto draw = [&](int64_t count, const auto& one) {
    Numbers values(count);
    for (double& value : values) value = static_cast<double>(one());
    return values;
  };
  const auto powers = [&](int64_t count) {
    return draw(count, [&] { return pick(random, {0.5, 1.0, 2.0}); });
  };
  const auto codes = [&](int64_t count) {
    if (!p.weight_dtype || !is_unsigned_integer(*p.weight_dtype))
      return small_integers(count, random, 2);
    return draw(count, [&] { return random() % (1 << bit_width(*p.weight_dtype)); });
  };
  const int64_t a_count = p.batch.value_or(1) * rows_of_a(p);
  const int64_t b_count = matrices_of(p) * *p.n;
  const int64_t depth = ceil_div(*p.k, 128);
  inputs["a"] = small_integers(a_count * *p.k, random, 2);
  inputs["b"] = codes(b_count * *p.k);
  if (p.weight_dtype) inputs["scales"] = powers(b_count * groups_along_k(p));
  if (p.zeros) inputs["zeros"] = codes(b_count * groups_along_k(p));
  if (p.a_scale != Scale::none)
    inputs["a_scale"] = powers(p.a_scale == Scale::tensor ? 1
                               : p.a_scale == Scale::row  ? a_count
                                                          : a_count * depth);
  if (p.b_scale != Scale::none) {
    const int64_t each = p.b_scale == Scale::tensor ? 1
                         : p.b_scale == Scale::row  ? *p.n
                                                    : ceil_div(*p.n, 128) * depth;
    inputs["b_scale"] = powers(matrices_of(p) * each);
  }
  if (p.groups > 0) inputs["offsets"] = random_offsets(p.groups, *p.m, random);
  if (p.gathers) inputs["a_rows"] = draw(*p.m, [&] { return random() % rows_to_gather; });
  if (p.scatters) std::ranges::shuffle(inputs["out_rows"] = counting(*p.m), random);
  if (p.weighted) inputs["weights"] = powers(*p.m);
}

Numbers ExactProduct::expected() const {
  const MatmulProblem& p = problem;
  const int64_t m = *p.m;
  const int64_t n = *p.n;
  const int64_t k = *p.k;
  const int64_t depth = ceil_div(k, 128);
  const auto in = [&](const char* name, int64_t at) { return inputs.at(name).at(at); };
  const bool is_kn = p.b_layout == BLayout::kn && p.groups == 0 && !p.weight_dtype;
  // As [matrices, n, k], with all its factors.
  Numbers b(matrices_of(p) * n * k);
  for (int64_t at = 0; at < std::ssize(b); ++at) {
    const auto [matrix, column, i] = std::array{at / k / n, at / k % n, at % k};
    b[at] = in("b", is_kn ? (matrix * k + i) * n + column : at);
    if (p.b_scale == Scale::tensor) b[at] *= in("b_scale", matrix);
    if (p.b_scale == Scale::row) b[at] *= in("b_scale", at / k);
    if (p.b_scale == Scale::block)
      b[at] *= in("b_scale", (matrix * ceil_div(n, 128) + column / 128) * depth + i / 128);
    if (!p.weight_dtype) continue;
    const int64_t group = at / (k / groups_along_k(p));
    const double middle = p.weight_dtype == u4 ? 8 : p.weight_dtype == u8 ? 128 : 0;
    b[at] = (b[at] - (p.zeros ? in("zeros", group) : middle)) * in("scales", group);
  }
  const int64_t width = p.gated ? n / 2 : n;
  Numbers out(p.batch.value_or(1) * m * width);
  for (int64_t row = 0; row < p.batch.value_or(1) * m; ++row) {
    int64_t matrix = row / m;
    while (p.groups > 0 && in("offsets", matrix + 1) <= row) ++matrix;
    const auto source = p.gathers ? static_cast<int64_t>(in("a_rows", row)) : row;
    const auto target = p.scatters ? static_cast<int64_t>(in("out_rows", row)) : row;
    for (int64_t i = 0; i < k; ++i) {
      double a =
          in("a", p.a_layout == ALayout::km ? (row / m * k + i) * m + row % m : source * k + i);
      if (p.a_scale != Scale::none)
        a *= in("a_scale", p.a_scale == Scale::tensor ? 0
                           : p.a_scale == Scale::row  ? source
                                                      : source * depth + i / 128);
      if (p.weighted) a *= in("weights", target);
      for (int64_t column = 0; column < n; ++column)
        out[target * width + column % width] += a * b[(matrix * n + column) * k + i];
    }
  }
  return out;
}

Kernel ExactProduct::kernel(const std::optional<TuningConfig>& config, bool opens) const {
  MatmulProblem p = problem;
  if (opens && (p.a_layout == ALayout::mk || *p.m % 8 == 0)) p.m.reset();
  if (opens && p.batch) p.batch = open_size;
  std::optional<Epilogue> join;
  if (p.gated) join = [](const OutputPiece& x) { return x.sums + x.gated_sums(); };
  const TuningConfig chosen = config.value_or(default_matmul_config(problem, p.gated));
  if (p.weight_dtype) return quantized_matmul(p, chosen, join);
  return p.groups > 0 ? grouped_matmul(p, chosen, join) : matmul(p, chosen, join);
}

Numbers ExactProduct::run(const Kernel& kernel, bool is_checked) const {
  const std::map<std::string, int64_t> sizes{
      {"m", *problem.m}, {"a_length", rows_to_gather}, {"batch", problem.batch.value_or(0)}};
  Setup setup{.sms = 4, .is_checked = is_checked};
  for (const ExtentSpec& extent : kernel.signature().extents)
    setup.extents[extent.name] = sizes.at(extent.name);
  return test::run(kernel, inputs, setup).at("out");
}

TuningConfig random_config_for(const MatmulProblem& problem, std::mt19937_64& random) {
  while (true) {
    TuningConfig config = random_plain_config(problem, random);
    if (problem.weight_dtype) config.tile_k = pick(random, {64, 128, 256});
    if (problem.a_scale == Scale::block) config.tile_k = pick(random, {128, 256});
    if (problem.a_scale == Scale::block && random() % 3 == 0)
      config.tile_n = pick(random, {128, 256});
    config.consumers = pick(random, {2, 2, 3, 4});
    if (!config.ping_pong && random() % 3 == 0) {
      config.wg_dimension = MatmulDimension::k;
      config.tile_k = std::max<int64_t>(config.tile_k, 64) * config.consumers;
    }
    if (config.consumers > 2) config.defer_stores = false;
    if (detail::find_conflict(problem, config) != nullptr) continue;
    const detail::MatmulTiling tiling(problem, config);
    if (tiling.tile_registers() <= tiling.most_tile_registers() - (config.consumers > 2 ? 16 : 0) &&
        stages_that_fit(tiling) >= config.max_concurrent_steps)
      return config;
  }
}

void check_exact_product(const MatmulProblem& problem, std::mt19937_64& random) {
  const ExactProduct product(problem, random);
  const TuningConfig config = random() % 4 == 0
                                  ? default_matmul_config(product.problem, problem.gated)
                                  : random_config_for(product.problem, random);
  const bool opens = random() % 2 == 0;
  INFO(to_string(product.problem, config) << (opens ? ", open" : ""));
  CHECK_SAME(product.run(product.kernel(config, opens)), product.expected());
}

}  // namespace inlay::test
