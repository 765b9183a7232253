// out = relu(x @ w1) @ w2 in one kernel. A tile of the second product waits only for its own rows
// of the first, so no SM idles between the two.
#include <inlay/inlay.h>

using namespace inlay;

Kernel two_matmuls(int64_t m, int64_t width, int64_t inner) {
  return record("two_matmuls", [&] {
    const Ref x = input("x", bf16, {m, width});
    const Ref w1 = input("w1", bf16, {width, inner});
    const Ref w2 = input("w2", bf16, {inner, width});
    const Ref out = output("out", bf16, {m, width});
    const Ref hidden = scratch("hidden", bf16, {m, inner});
    const parts::Tiling tiling({.m = 64, .n = 128, .k = 64});
    // Each counts the consumers' tiles of `hidden` that are stored, in one row of tiles.
    const Semaphore stored = semaphores("stored", {ceil_div(m, tiling.cta_m())});
    const int64_t tiles_in_row = ceil_div(inner, tiling.cta_n()) * tiling.consumers;

    run_scoped([&](Scope& scope) {
      const parts::Mainloop mainloop(scope, tiling);
      const parts::TileStore activate(scope, tiling, {},
                                      [](const OutputPiece& piece) { return max(piece.sums, 0); });
      const parts::TileStore store(scope, tiling);

      parts::TileScheduler(tiling, hidden.size(0), hidden.size(1))
          .for_each([&](const parts::WorkItem& work) {
            const parts::TileCorner corner = corner_of(tiling, work);
            mainloop.run({x, w1, corner.row.first, corner.column.first},
                         [&](const Ref& accumulator) {
                           activate.write(accumulator, hidden, corner);
                           wait_smem_to_gmem();
                           semaphore_signal(stored[work.row]);
                         });
          });

      parts::TileScheduler(tiling, out.size(0), out.size(1))
          .for_each([&](const parts::WorkItem& work) {
            const parts::TileCorner corner = corner_of(tiling, work);
            mainloop.on_producer(
                [&] { semaphore_wait(stored[work.row], tiles_in_row, {.decrement = false}); });
            mainloop.run({hidden, w2, corner.row.first, corner.column.first},
                         [&](const Ref& accumulator) { store.write(accumulator, out, corner); });
          });
    });
  });
}

// Each hidden element is rounded to bf16, by up to 2^-8 of its size.
Expected reference(const Inputs& in, const OutputElement& at) {
  const InputArray& x = in["x"];
  const InputArray& w1 = in["w1"];
  double total = 0;
  double magnitude = 0;
  for (int64_t j = 0; j < w1.shape()[1]; ++j) {
    double hidden = 0;
    for (int64_t i = 0; i < w1.shape()[0]; ++i) hidden += x(at[0], i) * w1(i, j);
    const double term = std::max(hidden, 0.0) * in["w2"](j, at[1]);
    total += term;
    magnitude += std::abs(term);
  }
  return {total, magnitude / 256};
}

const Export exported({
    .name = "two_matmuls",
    .build =
        [](const Parameters& p) {
          return two_matmuls(p.integer("m"), p.integer("width"), p.integer("inner"));
        },
    .parameters = {{"m", "300"}, {"width", "136"}, {"inner", "264"}},
    .reference = reference,
});
