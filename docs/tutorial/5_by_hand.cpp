// Chapter 5: scopes, copies, barriers, wgmma and emit_pipeline.
#include <inlay/inlay.h>

#include "product.h"

using namespace inlay;

Kernel manual_matmul(int64_t n, int64_t k) {
  return record("manual_matmul", [&] {
    Value m = extent("m");
    Ref a = input("a", bf16, {m, k});
    Ref b = input("b", bf16, {k, n});
    Ref out = output("out", bf16, {m, n});
    Slice rows = slice(grid_axis("row", ceil_div(m, 128)) * 128, 128);
    Slice columns = slice(grid_axis("column", ceil_div(n, 128)) * 128, 128);
    const int64_t steps = ceil_div(k, 64);
    constexpr int64_t stages = 2;

    run_scoped([&](Scope& scope) {
      Ref a_ring = scope.shared("a ring", bf16, {stages, 128, 64}, {.swizzle = 128});
      Ref b_ring = scope.shared("b ring", bf16, {stages, 64, 128}, {.swizzle = 128});
      Ref staging = scope.shared("staging", bf16, {128, 128}, {.swizzle = 128});
      Barrier landed = scope.barriers("landed", stages, /*arrivals=*/2);
      Ref sums = scope.accumulator(f32, {128, 128});

      const auto fetch = [&](Value step) {
        Value stage = step % stages;
        Slice depth = slice(step * 64, 64);
        copy_gmem_to_smem(a[{rows, depth}], a_ring[stage], landed[stage]);
        copy_gmem_to_smem(b[{depth, columns}], b_ring[stage], landed[stage]);
      };
      loop(min(stages, steps), fetch);
      loop(steps, [&](Value step) {
        Value stage = step % stages;
        landed[stage].wait();
        wgmma(sums, a_ring[stage], b_ring[stage]);
        wgmma_wait();  // The next copies overwrite what it reads.
        when(step + stages < steps, [&] { fetch(step + stages); });
      });
      staging.store(sums.load().as(bf16));
      copy_smem_to_gmem(staging, out[{rows, columns}]);
    });
  });
}

Kernel pipelined_matmul(int64_t n, int64_t k) {
  return record("pipelined_matmul", [&] {
    Value m = extent("m");
    Ref a = input("a", bf16, {m, k});
    Ref b = input("b", bf16, {k, n});
    Ref out = output("out", bf16, {m, n});
    Axis row = grid_axis("row", ceil_div(m, 128));
    Axis column = grid_axis("column", ceil_div(n, 128));

    run_scoped([&](Scope& scope) {
      Ref sums = scope.accumulator(f32, {128, 128});
      emit_pipeline({.grid = {sequential(ceil_div(k, 64))},
                     .inputs = {{a, {128, 64}, [&](Value s) { return BlockIndex{row, s}; }},
                                {b, {64, 128}, [&](Value s) { return BlockIndex{s, column}; }}}},
                    [&](Ref a, Ref b) { wgmma(sums, a, b); });
      out[{slice(row * 128, 128), slice(column * 128, 128)}].store(sums.load().as(bf16));
    });
  });
}

const Export manual_matmul_export({
    .name = "manual_matmul",
    .build = [](const Parameters& p) { return manual_matmul(p.integer("n"), p.integer("k")); },
    .parameters = {{"m", "150"}, {"n", "160"}, {"k", "200"}},
    .reference = product_reference,
});

const Export pipelined_matmul_export({
    .name = "pipelined_matmul",
    .build = [](const Parameters& p) { return pipelined_matmul(p.integer("n"), p.integer("k")); },
    .parameters = {{"m", "150"}, {"n", "160"}, {"k", "328"}},
    .reference = product_reference,
});
