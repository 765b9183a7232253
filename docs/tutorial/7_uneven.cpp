// Chapter 7: uneven work, with dynamic_scheduling_loop.
#include <algorithm>
#include <cmath>
#include <inlay/inlay.h>

using namespace inlay;

Kernel mean_pool(int64_t width) {
  return record("mean_pool", [&] {
    Value batch = extent("batch"), longest = extent("longest");
    Ref x = input("x", bf16, {batch, longest, width});
    Ref lengths = input("lengths", u32, {batch});
    Ref means = output("means", f32, {batch, width});
    grid_axis("block", sm_count());

    dynamic_scheduling_loop({batch, ceil_div(width, 256)}, [&](const LoopInfo& work) {
      Value sequence = work.index[0];
      Slice columns = slice(work.index[1] * 256, 256);
      Value length = min(lengths[sequence].load().as(i64), longest);
      Ref tokens = x[{sequence, slice(0, length), columns}];

      Var total(full(f32, {16, 256}, 0));
      emit_pipeline({.grid = {sequential(ceil_div(length, 16))},
                     .inputs = {{tokens, {16, 256}, [](Value s) { return BlockIndex{s, 0}; }}}},
                    [&](Ref block) { total.store(total.load() + block.load().as(f32)); });
      means[{sequence, columns}].store(sum(total.load(), {.dim = 0}) / max(length, 1).as(f32));
    });
  });
}

Expected mean_pool_reference(const Inputs& in, const OutputElement& at) {
  const InputArray& x = in["x"];
  const int64_t length = std::min(std::lround(in["lengths"](at[0])), x.shape()[1]);
  double total = 0;
  for (int64_t token = 0; token < length; ++token) total += x(at[0], token, at[1]);
  return total / std::max<int64_t>(length, 1);
}

const Export mean_pool_export({
    .name = "mean_pool",
    .build = [](const Parameters& p) { return mean_pool(p.integer("width")); },
    .parameters = {{"batch", "12"}, {"longest", "90"}, {"width", "320"}},
    .reference = mean_pool_reference,
});
