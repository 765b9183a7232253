// b is the identity, so the result is what the ranks' rows gather or add up to.
#include <fmt/format.h>

#include "inlay/tests/dsl/kernels/collective/soak.h"

namespace inlay::test {
namespace {

Kernel fill(int64_t width) {
  return record("fill", [&] {
    const Value rank = scalar("rank", i64);
    const Tally tally;
    const Ref a = output("a", bf16, {extent("rows"), width});
    const Value row = grid_axis("tile", ceil_div(a.size(0), soaked_rows)) * soaked_rows;
    when(row == 0, [&] { tally.dawdle(rank); });
    a[slice(row, soaked_rows)].store(soaked_tile(tally.launch(), rank, row, width).as(bf16));
  });
}

Kernel judge(Collective kind, int ranks, int64_t width) {
  return record("judge", [&] {
    const Value rank = scalar("rank", i64);
    const Tally tally;
    const Value rows = extent("rows");
    const Ref out = input("out", bf16, {rows, width});
    const Value launch = tally.launch();
    const Value row = grid_axis("tile", ceil_div(rows, soaked_rows)) * soaked_rows;
    const Value first = kind == Collective::reduce_scatter ? rank * rows + row : row;
    const auto add_rank = [&](const Value& sender, const Value& total) {
      return total + soaked_tile(launch, sender, first, width);
    };
    const Value expected =
        kind == Collective::all_gather
            ? soaked_tile(launch, row / (rows / ranks), row % (rows / ranks), width)
            : loop(ranks, full(i32, {soaked_rows, width}, 0), add_rank);
    tally.judge(out[slice(row, soaked_rows)].load(), expected, row, rows);
  });
}

std::vector<TensorView> first_rows(const std::vector<Buffer>& buffers, int64_t rows) {
  std::vector<TensorView> views;
  for (const Buffer& buffer : buffers) views.emplace_back(buffer.view()).shape[0] = rows;
  return views;
}

}  // namespace

void soak(Collective kind, const Mesh& mesh, CollectivePath path, int launches,
          const CompileOptions& options) {
  const int ranks = mesh.size();
  const bool for_all = kind == Collective::all_reduce;
  const int64_t width = !on_gpu() ? 32 : for_all ? 1024 : 256;
  std::vector<int64_t> sizes{on_gpu() ? 512 : 64, 8, 16};
  if (for_all) sizes = {on_gpu() ? 700 : 270, 1, 2, 7, 32, 33, 100, 257};
  const CollectiveMatmul multiply = prepare(kind, {.n = width, .k = width, .max_m = sizes.front()},
                                            mesh, {.path = path, .compiling = options});
  const MeshInstance filling = jit(fill(width), mesh, {}, options);
  const MeshInstance judging = jit(judge(kind, ranks, width), mesh, {}, options);
  const int64_t of_a = kind == Collective::reduce_scatter ? ranks : 1;
  const int64_t of_out = kind == Collective::all_gather ? ranks : 1;
  const std::vector<Buffer> a = mesh.allocate_symmetric(bf16, {of_a * sizes.front(), width});
  const std::vector<Buffer> b = mesh.allocate_symmetric(bf16, {width, width});
  const std::vector<Buffer> out = mesh.allocate_symmetric(bf16, {of_out * sizes.front(), width});
  Numbers identity(width * width);
  for (int64_t i = 0; i < width; ++i) identity[i * width + i] = 1;
  for (const Buffer& each : b) each.write(identity);

  constexpr std::array names{"all-gather", "reduce-scatter", "all-reduce"};
  Soak soak{fmt::format("the {} {}", names.at(static_cast<size_t>(kind)),
                        path == CollectivePath::mapped ? "on mapped peers" : "by transfers"),
            mesh.allocate_symmetric(i64, {3}), static_cast<int>(sizes.size())};
  const std::vector locals(mesh.local_ranks().begin(), mesh.local_ranks().end());
  soak.launch = [&](int shape) {
    const std::vector<TensorView> own_a = first_rows(a, of_a * sizes[shape]);
    const std::vector<TensorView> own_out = first_rows(out, of_out * sizes[shape]);
    filling(locals, soak.tallies, own_a);
    multiply(own_a, b, own_out);
    judging(locals, soak.tallies, own_out);
  };
  soak.elements = [&](int shape, int) { return of_out * sizes[shape] * width; };
  // Transfers within one process tie the ranks' streams together, which their graphs cannot be.
  soak.can_be_captured = path == CollectivePath::mapped || locals.size() == 1;
  soak.run(mesh, launches);
}

}  // namespace inlay::test
