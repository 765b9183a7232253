// Chapter 2: tiles, reductions and debugging.
#include <cmath>
#include <inlay/inlay.h>

using namespace inlay;

Kernel cross_entropy(int64_t classes, bool verbose) {
  return record("cross_entropy", [&] {
    Value rows = extent("rows");
    Ref logits = input("logits", bf16, {rows, classes});
    Ref labels = input("labels", u32, {rows});
    Ref losses = output("losses", f32, {rows});
    Axis block = grid_axis("block", ceil_div(rows, 4));
    Slice part = slice(block * 4, 4);

    Value x = logits[part].load().as(f32);  // [4, classes]
    Value label = labels[part].load();      // [4]
    device_assert(label < classes, "a label is not one of the classes");

    Value shifted = x - reduce_max(x, {.dim = 1, .keep_dim = true});
    Value is_label = iota({4, classes}, 1) == reshape(label.as(i32), {4, 1});
    Value loss = log(sum(exp(shifted), {.dim = 1})) - sum(select(is_label, shifted, 0), {.dim = 1});
    if (verbose) {
      when(block == 0, [&] { debug_print("labels {} have losses {}", {label, loss}); });
    }
    losses[part].store(loss);
  });
}

Expected cross_entropy_reference(const Inputs& in, const OutputElement& at) {
  const InputArray& logits = in["logits"];
  double total = 0;
  for (int64_t j = 0; j < logits.shape()[1]; ++j) total += std::exp(logits(at[0], j));
  return std::log(total) - logits(at[0], std::lround(in["labels"](at)));
}

const Export cross_entropy_export({
    .name = "cross_entropy",
    .build =
        [](const Parameters& p) { return cross_entropy(p.integer("classes"), p.flag("verbose")); },
    .parameters = {{"rows", "10"}, {"classes", "1000"}, {"verbose", "false"}},
    .reference = cross_entropy_reference,
});
