// A mixture-of-experts layer whose experts are spread over the ranks, in three launches: route,
// dispatch and multiply, multiply and combine. Each rank has another number of tokens, and the host
// never sees the routing. It runs on Hopper GPUs, or else on the emulator. On GPUs under mpirun,
// srun or torchrun, each process is a rank. It compares its result with plain C++.
#include <algorithm>
#include <cmath>
#include <inlay/inlay.h>
#include <iostream>
#include <numeric>
#include <random>

using namespace inlay;

namespace {

constexpr int64_t own_experts = 4, top = 2, width = 128, hidden = 64, max_tokens = 40;
using Numbers = std::vector<double>;

Kernel route(int64_t experts) {
  return record("route", [&] {
    const Value tokens = extent("tokens");
    const Ref logits = input("logits", f32, {tokens, experts});
    const Ref ids = output("ids", i32, {tokens, top});
    const Ref weights = output("weights", f32, {tokens, top});
    const Slice rows = slice(grid_axis("tile", ceil_div(tokens, 16)) * 16, 16);
    const Ranked best = top_k(logits[rows].load(), top);
    const Value p = exp(best.values - slice(best.values, 1, 0, 1));
    ids[rows].store(best.indices);
    weights[rows].store(p / sum(p, {.dim = 1, .keep_dim = true}));
  });
}

Mesh make_mesh() {
  const std::vector<int> gpus = Device::hopper_ordinals();
  if (gpus.empty()) return Mesh::emulated(4);
  if (launched_process()) return Mesh::from_environment();
  std::vector<Device> devices;
  devices.reserve(4);
  for (size_t rank = 0; rank < 4; ++rank) devices.push_back(Device::cuda(gpus[rank % gpus.size()]));
  return Mesh(devices);
}

/// Each rank's part. Every process makes them all, for the reference, and uploads its own.
struct Shards {
  Shards(const Mesh& mesh, DType dtype, const std::function<Shape(int rank)>& shape_of,
         double deviation) {
    static std::mt19937_64 random(1);
    for (int rank = 0; rank < mesh.size(); ++rank) {
      const Shape shape = shape_of(rank);
      Numbers& values = by_rank.emplace_back(
          std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{}));
      for (double& value : values)
        value = decode_element(
            dtype, encode_element(dtype, deviation * std::normal_distribution()(random)));
      if (std::ranges::count(mesh.local_ranks(), rank) > 0)
        local.emplace_back(mesh.device(rank).allocate(dtype, shape)).write(values);
    }
  }

  std::vector<Numbers> by_rank;
  std::vector<Buffer> local;
};

Numbers reference(const Numbers& x, const Numbers& logits, const Shards& up, const Shards& down) {
  const int64_t experts = std::ssize(up.by_rank) * own_experts;
  Numbers y(x.size());
  for (int64_t token = 0; token < std::ssize(x) / width; ++token) {
    const auto odds = [&](int64_t e) { return std::exp(logits[token * experts + e]); };
    std::vector<int64_t> order(experts);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, odds);
    order.resize(top);
    double total = 0;
    for (const int64_t e : order) total += odds(e);
    for (const int64_t e : order) {
      const double* first = &up.by_rank[e / own_experts][e % own_experts * 2 * hidden * width];
      const double* second = &down.by_rank[e / own_experts][e % own_experts * width * hidden];
      const auto project = [&](int64_t row) {
        return std::inner_product(first + row * width, first + (row + 1) * width, &x[token * width],
                                  0.0);
      };
      for (int64_t j = 0; j < hidden; ++j) {
        const double gate = project(j);
        const double h = gate / (1 + std::exp(-gate)) * project(hidden + j);
        for (int64_t i = 0; i < width; ++i)
          y[token * width + i] += odds(e) / total * h * second[i * hidden + j];
      }
    }
  }
  return y;
}

}  // namespace

int main() try {
  const Mesh mesh = make_mesh();
  const int ranks = mesh.size();
  const Routing routing{top, max_tokens};
  // Room for the worst case, in which one rank's experts get every token.
  const int64_t rows = ranks * max_tokens * top;
  const Target target = target_of(mesh);

  const MeshInstance choose = jit(route(ranks * own_experts), mesh);
  const MeshInstance expand =
      jit(dispatch_matmul({.m = rows,
                           .n = 2 * hidden,
                           .k = width,
                           .gated = true,
                           .target = target,
                           .groups = own_experts},
                          routing, ranks,
                          [](const OutputPiece& x) { return silu(x.sums) * x.gated_sums(); }),
          mesh);
  const MeshInstance contract = jit(
      matmul_combine({.m = rows, .n = width, .k = hidden, .target = target, .groups = own_experts},
                     routing, ranks),
      mesh);

  const auto by_token = [](int64_t columns) {
    return [=](int rank) { return Shape{max_tokens - int64_t{rank} % 4 * 9, columns}; };
  };
  const auto alike = [](const Shape& shape) { return [=](int) { return shape; }; };
  const Shards x(mesh, bf16, by_token(width), 1);
  const Shards logits(mesh, f32, by_token(ranks * own_experts), 1);
  const Shards up(mesh, bf16, alike({own_experts, 2 * hidden, width}), 0.1);
  const Shards down(mesh, bf16, alike({own_experts, width, hidden}), 0.1);
  const auto fresh = [&](DType dtype, const std::function<Shape(int)>& shape_of) {
    std::vector<Buffer> each;
    for (const int rank : mesh.local_ranks())
      each.push_back(mesh.device(rank).allocate(dtype, shape_of(rank)));
    return each;
  };
  const auto ids = fresh(i32, by_token(top));
  const auto weights = fresh(f32, by_token(top));
  const auto h = fresh(bf16, alike({rows, hidden}));
  const auto offsets = fresh(i32, alike({own_experts + 1}));
  const auto origins = fresh(i32, alike({rows}));
  const auto y = fresh(bf16, by_token(width));

  choose(logits.local, ids, weights);
  expand(x.local, ids, up.local, h, offsets, origins);
  contract(h, down.local, offsets, origins, ids, weights, y);
  mesh.synchronize();

  bool is_right = true;
  for (size_t local = 0; local < y.size(); ++local) {
    const int rank = mesh.local_ranks()[local];
    const Numbers exact = reference(x.by_rank[rank], logits.by_rank[rank], up, down);
    const Numbers got = y[local].read();
    double error = 0;
    double size = 0;
    for (size_t at = 0; at < exact.size(); ++at) {
      error = std::hypot(error, got[at] - exact[at]);
      size = std::hypot(size, exact[at]);
    }
    is_right &= error / size < 0.01;
    std::cout << "rank " << rank << " of " << ranks << " on " << mesh.device(rank).info().name
              << ": relative error " << error / size << '\n';
  }
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
