#include "inlay/tests/dsl/kernels/collective/sharded.h"

#include <cmath>

namespace inlay::test {
namespace {

constexpr double gap_filler = 7;

double rounded(DType dtype, double value) {
  return decode_element(dtype, encode_element(dtype, value));
}

Numbers with_gaps(const Numbers& dense, int64_t rows, int64_t pitch) {
  Numbers stored(rows * pitch, gap_filler);
  const int64_t columns = rows == 0 ? 0 : std::ssize(dense) / rows;
  for (int64_t i = 0; i < std::ssize(dense); ++i)
    stored[i / columns * pitch + i % columns] = dense[i];
  return stored;
}

}  // namespace

CollectiveMatmul prepare(Collective kind, const MatmulProblem& problem, const Mesh& mesh,
                         const CollectiveOptions& options) {
  if (kind == Collective::all_reduce) return CollectiveMatmul::all_reduce(problem, mesh, options);
  return kind == Collective::all_gather ? CollectiveMatmul::all_gather(problem, mesh, options)
                                        : CollectiveMatmul::reduce_scatter(problem, mesh, options);
}

std::vector<Buffer> filled(const Mesh& mesh, DType dtype, const Shape& shape, double value) {
  std::vector<Buffer> buffers = mesh.allocate_symmetric(dtype, shape);
  for (const Buffer& each : buffers) each.write(Numbers(size_of(shape), value));
  return buffers;
}

Sharded::Sharded(Collective kind, const MatmulProblem& problem, int ranks, uint64_t seed)
    : problem_(problem), by_rank_(ranks) {
  const bool gathers = kind == Collective::all_gather;
  const bool is_kn = problem.b_layout == BLayout::kn;
  const int64_t m = *problem.m;
  const int64_t n = *problem.n;
  const int64_t k = *problem.k;
  const int64_t rows = kind == Collective::all_reduce ? m : ranks * m;
  shapes_ = {Shape{gathers ? m : rows, k}, is_kn ? Shape{k, n} : Shape{n, k},
             Shape{gathers ? ranks * m : m, n}};
  std::mt19937_64 random(seed);
  Numbers all_of_a;
  for (auto& [a, b, out] : by_rank_) {
    a = small_integers(size_of(shapes_[0]), random, 9);
    b = small_integers(k * n, random, 9);
    const int scale = gathers ? 0 : pick(random, {0, 0, -11, -19});
    for (double& element : a) element = std::ldexp(element, scale);
    all_of_a.insert(all_of_a.end(), a.begin(), a.end());
  }
  std::vector<float> total(rows * n);
  for (auto& [a, b, out] : by_rank_) {
    out = product(gathers ? all_of_a : a, b, rows, n, k);
    for (size_t i = 0; i < total.size(); ++i) {
      total[i] += static_cast<float>(ranks > 1 ? rounded(problem.partial_dtype, out[i]) : out[i]);
    }
    if (!is_kn) b = transpose(b, k, n);
  }
  for (int rank = 0; rank < ranks; ++rank) {
    Numbers& out = by_rank_[rank][2];
    const auto first = total.begin() + (kind == Collective::reduce_scatter ? rank * m * n : 0);
    if (!gathers) out.assign(first, first + m * n);
    for (double& element : out)
      element = rounded(problem.out_dtype.value_or(problem.dtype), element);
  }
}

Arrays Sharded::inputs() const {
  Arrays arrays{{"a", {}}, {"b", {}}};
  for (const auto& [a, b, out] : by_rank_) {
    arrays["a"].insert(arrays["a"].end(), a.begin(), a.end());
    arrays["b"].insert(arrays["b"].end(), b.begin(), b.end());
  }
  return arrays;
}

Numbers Sharded::expected() const {
  Numbers all;
  for (const auto& [a, b, out] : by_rank_) all.insert(all.end(), out.begin(), out.end());
  return all;
}

void Sharded::check(const Mesh& mesh, const CollectiveMatmul& multiply) const {
  std::array<std::vector<Buffer>, 3> buffers;
  std::array<std::vector<TensorView>, 3> views;
  for (size_t operand = 0; operand < 3; ++operand) {
    const Shape& shape = shapes_[operand];
    const int64_t pitch = problem_.strided ? shape[1] / 8 * 8 + 16 : shape[1];
    const DType dtype = operand == 2 ? problem_.out_dtype.value_or(problem_.dtype) : problem_.dtype;
    for (const int rank : mesh.local_ranks()) {
      const Buffer& buffer =
          buffers[operand].emplace_back(mesh.device(rank).allocate(dtype, {shape[0], pitch}));
      buffer.write(with_gaps(operand == 2 ? Numbers() : by_rank_[rank][operand], shape[0], pitch));
      views[operand].push_back({buffer.view().address, dtype, shape, {pitch, 1}});
    }
  }
  for (int launch = 0; launch < 2; ++launch) multiply(views[0], views[1], views[2]);
  mesh.synchronize();
  for (size_t local = 0; local < buffers[2].size(); ++local) {
    const Buffer& out = buffers[2][local];
    CHECK_SAME(out.read(),
               with_gaps(by_rank_[mesh.local_ranks()[local]][2], out.shape()[0], out.shape()[1]));
  }
}

}  // namespace inlay::test
