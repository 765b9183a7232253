// Each expert multiplies by a small integer of its own, twice.
#include "inlay/tests/dsl/kernels/collective/soak.h"

namespace inlay::test {
namespace {

constexpr int64_t top = 4;
constexpr int64_t groups = 4;

// In one launch of five all go to rank 0's experts. Some slots have none.
Value choices(const Value& launch, const Value& rank, const Value& row, int ranks) {
  const Value slot =
      (iota({soaked_rows, top}, 0) + row.as(i32)) * top + iota({soaked_rows, top}, 1);
  const Value dice =
      ((slot.as(u32) + launch.as(u32) * 977 + rank.as(u32) * 131) * 2654435761U >> 12).as(i32);
  return dice % (select(launch % 5 == 0, constant(i32, groups), ranks * groups) + 1) - 1;
}

Value weights_of(const Value& ids) { return (ids + 2) % 2 + 1; }

Kernel route(int ranks, int64_t width) {
  return record("route", [&] {
    const Value rank = scalar("rank", i64);
    const Tally tally;
    const Value tokens = extent("tokens");
    const Ref x = output("x", bf16, {tokens, width});
    const Ref ids = output("ids", i32, {tokens, top});
    const Ref weights = output("weights", f32, {tokens, top});
    const Value row = grid_axis("tile", ceil_div(tokens, soaked_rows)) * soaked_rows;
    when(row == 0, [&] { tally.dawdle(rank); });
    const Slice rows = slice(row, soaked_rows);
    const Value chosen = choices(tally.launch(), rank, row, ranks);
    x[rows].store(soaked_tile(tally.launch(), rank, row, width).as(bf16));
    ids[rows].store(chosen);
    weights[rows].store(weights_of(chosen).as(f32));
  });
}

Kernel judge_tokens(int ranks, int64_t width) {
  return record("judge", [&] {
    const Value rank = scalar("rank", i64);
    const Tally tally;
    const Value tokens = extent("tokens");
    const Ref out = input("out", bf16, {tokens, width});
    const Value row = grid_axis("tile", ceil_div(tokens, soaked_rows)) * soaked_rows;
    const Value ids = choices(tally.launch(), rank, row, ranks);
    const Value factor = ids % 3 + 1;
    const Value gain =
        sum(select(ids < 0, 0, weights_of(ids) * factor * factor), {.dim = 1, .keep_dim = true});
    tally.judge(out[slice(row, soaked_rows)].load(),
                soaked_tile(tally.launch(), rank, row, width) * gain, row, tokens);
  });
}

}  // namespace

void soak_experts(const Mesh& mesh, int launches) {
  const int ranks = mesh.size();
  const int64_t width = on_gpu() ? 256 : 32;
  const Routing routing{top, on_gpu() ? 600 : 20};
  const int64_t rows = ranks * routing.max_tokens * top;
  const MatmulProblem problem{
      .m = rows, .n = width, .k = width, .target = target_of(mesh), .groups = groups};
  const MeshInstance dispatch = jit(dispatch_matmul(problem, routing, ranks), mesh);
  const MeshInstance combine = jit(matmul_combine(problem, routing, ranks), mesh);
  const MeshInstance routing_kernel = jit(route(ranks, width), mesh);
  const MeshInstance judging = jit(judge_tokens(ranks, width), mesh);
  const auto allocate = std::bind_front(&Mesh::allocate_symmetric, mesh);
  const std::vector<Buffer> x = allocate(bf16, Shape{routing.max_tokens, width});
  const std::vector<Buffer> out = allocate(bf16, Shape{routing.max_tokens, width});
  const std::vector<Buffer> ids = allocate(i32, Shape{routing.max_tokens, top});
  const std::vector<Buffer> weights = allocate(f32, Shape{routing.max_tokens, top});
  const std::vector<Buffer> b = allocate(bf16, Shape{groups, width, width});
  const std::vector<Buffer> h = allocate(bf16, Shape{rows, width});
  const std::vector<Buffer> offsets = allocate(i32, Shape{groups + 1});
  const std::vector<Buffer> origins = allocate(i32, Shape{rows});
  const std::vector locals(mesh.local_ranks().begin(), mesh.local_ranks().end());
  for (size_t local = 0; local < locals.size(); ++local) {
    Numbers diagonals(groups * width * width);
    for (int64_t row = 0; row < groups * width; ++row) {
      const int64_t expert = locals[local] * groups + row / width;
      diagonals[row * width + row % width] = static_cast<double>(expert % 3 + 1);
    }
    b[local].write(diagonals);
  }

  const std::array<int64_t, 5> counts{routing.max_tokens, 0, 1, 13, routing.max_tokens / 2};
  const auto tokens_of = [&](int shape, int rank) {
    return counts.at((shape + (shape < 5 ? rank : 0)) % counts.size());
  };
  Soak soak{"an expert-parallel layer", allocate(i64, Shape{3}), 7};
  soak.launch = [&](int shape) {
    const auto own = [&](const std::vector<Buffer>& buffers) {
      std::vector<TensorView> views;
      for (const int rank : locals)
        views.emplace_back(buffers[views.size()].view()).shape[0] = tokens_of(shape, rank);
      return views;
    };
    routing_kernel(locals, soak.tallies, own(x), own(ids), own(weights));
    dispatch(own(x), own(ids), b, h, offsets, origins);
    combine(h, b, offsets, origins, own(ids), own(weights), own(out));
    judging(locals, soak.tallies, own(out));
  };
  soak.elements = [&](int shape, int rank) { return tokens_of(shape, rank) * width; };
  soak.run(mesh, launches);
}

}  // namespace inlay::test
