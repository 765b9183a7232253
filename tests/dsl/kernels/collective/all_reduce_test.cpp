#include <algorithm>
#include <cmath>
#include <set>

#include "inlay/tests/dsl/kernels/collective/sharded.h"

namespace inlay::test {
namespace {

Numbers normal_numbers(int64_t count, std::mt19937_64& random) {
  Numbers values(count);
  std::ranges::generate(values, [&] { return std::normal_distribution()(random); });
  return values;
}

TEST_CASE("all ranks get the sum in rank order, by each way of adding it up", "[device]") {
  const int ranks = GENERATE(1, 2, 3, 8);
  const auto [m, n] = GENERATE(table<int64_t, int64_t>({{1, 40}, {3, 33}, {100, 1100}, {260, 72}}));
  const DType partial = m == 3 ? bf16 : f32;
  CAPTURE(ranks, m, n);
  const MatmulProblem problem{.m = m, .n = n, .k = 16, .out_dtype = f32, .partial_dtype = partial};
  const Sharded data(Collective::all_reduce, problem, ranks, m);
  const Harness harness(matmul_all_reduce(problem, ranks), {.is_checked = ranks < 8});
  for (const Arrays& result : harness.launch({data.inputs(), data.inputs()}))
    CHECK_SAME(result.at("out"), data.expected());
}

TEST_CASE("an all-reduce of nothing does nothing", "[device]") {
  for (const MatmulProblem& problem : {MatmulProblem{0, 32, 32}, {8, 0, 32}, {8, 32, 0}}) {
    const Sharded data(Collective::all_reduce, problem, 3, 1);
    CHECK_SAME(run(matmul_all_reduce(problem, 3), data.inputs()).at("out"), data.expected());
  }
}

TEST_CASE("a normalised row's bits depend on neither the rank nor m", "[device]") {
  constexpr int ranks = 3;
  constexpr int64_t k = 16;
  const int64_t n = GENERATE(1040, 5000);
  const Mesh mesh = test_mesh(ranks);
  const MeshInstance instance = jit(matmul_all_reduce({.n = n,
                                                       .k = k,
                                                       .batch_invariant = true,
                                                       .max_m = 260,
                                                       .adds_residual = true,
                                                       .norm_eps = 1e-5},
                                                      ranks),
                                    mesh);
  std::mt19937_64 random(1);
  const auto noise = [&](const Shape& shape, bool is_shared) {
    const std::vector<Buffer> buffers = mesh.allocate_symmetric(bf16, shape);
    const Numbers shared = normal_numbers(size_of(shape), random);
    for (const Buffer& each : buffers)
      each.write(is_shared ? shared : normal_numbers(size_of(shape), random));
    return buffers;
  };
  const std::vector<Buffer> a = noise({260, k}, false);
  const std::vector<Buffer> b = noise({k, n}, false);
  const std::vector<Buffer> weight = noise({n}, true);
  const Numbers first_row = normal_numbers(n, random);
  std::set<std::pair<Numbers, Numbers>> results;
  for (const int64_t m : {1, 20, n < 2000 ? 260 : 2}) {
    std::vector<TensorView> rows;
    for (const Buffer& each : a) rows.emplace_back(each.view()).shape[0] = m;
    const std::vector<Buffer> out = mesh.allocate_symmetric(bf16, {m, n});
    const std::vector<Buffer> residual = mesh.allocate_symmetric(bf16, {m, n});
    Numbers earlier = first_row;
    earlier.resize(m * n);
    for (const Buffer& each : residual) each.write(earlier);
    instance(rows, b, out, residual, weight, residual);
    mesh.synchronize();
    for (int rank = 0; rank < ranks; ++rank) {
      std::pair got(out[rank].read(), residual[rank].read());
      got.first.resize(n);
      got.second.resize(n);
      results.insert(got);
    }
  }
  CHECK(results.size() == 1);
}

TEST_CASE("a row whose squares overflow is normalised all the same", "[device]") {
  const int64_t n = GENERATE(8, 20000);
  const Kernel kernel = matmul_all_reduce({.m = 1, .n = n, .k = 1, .norm_eps = 1e-6}, 2);
  const Arrays inputs{
      {"a", {0x1p100, 0x1p100}}, {"b", Numbers(2 * n, -1)}, {"weight", Numbers(2 * n, 3)}};
  CHECK_SAME(run(kernel, inputs).at("out"), Numbers(2 * n, -3));
}

TEST_CASE("an all-reduce refuses what it cannot do") {
  const auto refusal = [](const MatmulProblem& problem) {
    return message_of<ConfigError>([&] { matmul_all_reduce(problem, 2); });
  };
  CHECK_CONTAINS(refusal({.gated = true}), "not gated");
  CHECK_CONTAINS(refusal({.out_dtype = e4m3}), "out_dtype");
  CHECK_CONTAINS(refusal({.norm_eps = 0}), "norm_eps is from");
  CHECK_CONTAINS(refusal({.norm_eps = std::nan("")}), "norm_eps is from");
  CHECK_CONTAINS(refusal({.dtype = i8, .b_layout = BLayout::nk}), "needs scales");
  CHECK_CONTAINS(refusal({.keeps_gathered = true}), "for all_gather_matmul");
  CHECK_CONTAINS(message_of<ConfigError>([] { matmul({.adds_residual = true}); }), "collective");
  CHECK_CONTAINS(message_of<ConfigError>([] { all_gather_matmul({.norm_eps = 1}, 2); }),
                 "for matmul_all_reduce");
}

}  // namespace
}  // namespace inlay::test
