// Chapter 6: the warp-specialised, persistent matmul.
#include <inlay/inlay.h>

#include "product.h"

using namespace inlay;

// A block's tile. Each of its two compute warpgroups has 64 of the rows.
constexpr int64_t tile_m = 128, tile_n = 256, tile_k = 64;

// Stores 64 columns at a time, so that one piece is converted while the last is copied out.
void store_in_pieces(Ref sums, Ref buffers, Ref out, Value row, Value column) {
  for (int64_t piece = 0; piece < tile_n / 64; ++piece) {
    Ref buffer = buffers[piece % 2];
    wait_smem_to_gmem_reads(/*pending=*/1);
    buffer.store(sums[{whole, slice(piece * 64, 64)}].load().as(bf16));
    copy_smem_to_gmem(buffer, out[{slice(row, 64), slice(column + piece * 64, 64)}]);
  }
}

Kernel specialized_matmul(int64_t m, int64_t n, int64_t k) {
  return record("specialized_matmul", [&] {
    Ref a = input("a", bf16, {m, k});
    Ref b = input("b", bf16, {k, n});
    Ref out = output("out", bf16, {m, n});
    Axis cluster = grid_axis("cluster", max(sm_count() / 2, 1));
    Axis block = cluster_axis("block", 2);
    Axis warpgroup = warpgroup_axis("warpgroup", 3);
    const int64_t rows = ceil_div(m, 2 * tile_m), columns = ceil_div(n, tile_n);

    run_scoped([&](Scope& scope) {
      Pipeline pipeline(
          scope, warpgroup,
          {{"a stages", bf16, {tile_m, tile_k}, /*swizzle=*/128},
           {"b stages", bf16, {tile_k, tile_n}, /*swizzle=*/128, /*multicast=*/block}},
          {.stages = 4, .delay_release = 1});
      Ref staging = scope.shared("staging", bf16, {2, 2, 64, 64}, {.swizzle = 128});

      nd_loop({rows * columns}, cluster, [&](const LoopInfo& tile) {
        auto [i, j] =
            planar_snake(tile.index[0], {rows, columns}, /*minor_dim=*/0, /*tile_width=*/8);
        Value row = (2 * i + block) * tile_m, column = j * tile_n;
        run_scoped([&](Scope& tile_scope) {
          Ref sums = tile_scope.accumulator(f32, {64, tile_n});
          pipeline.run(
              ceil_div(k, tile_k),
              [&](Value step) {
                Slice depth = slice(step * tile_k, tile_k);
                return std::vector{a[{slice(row, tile_m), depth}],
                                   b[{depth, slice(column, tile_n)}]};
              },
              [&](const Step& step) {
                wgmma(sums, step.blocks[0][slice(warpgroup * 64, 64)], step.blocks[1]);
              });
          pipeline.on_compute([&] {
            store_in_pieces(sums, staging[warpgroup], out, row + warpgroup * 64, column);
          });
        });
      });
    });
  });
}

const Export specialized_matmul_export({
    .name = "specialized_matmul",
    .build =
        [](const Parameters& p) {
          return specialized_matmul(p.integer("m"), p.integer("n"), p.integer("k"));
        },
    .parameters = {{"m", "300"}, {"n", "272"}, {"k", "200"}},
    .reference = product_reference,
});
