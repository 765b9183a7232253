// Chapter 1: a first kernel.
#include <inlay/inlay.h>

using namespace inlay;

Kernel saxpy() {
  return record("saxpy", [] {
    Value n = extent("n");
    Value alpha = scalar("alpha", f32);
    Ref x = input("x", f32, {n});
    Ref y = in_out("y", f32, {n});
    Axis block = grid_axis("block", ceil_div(n, 1024));
    Slice part = slice(block * 1024, 1024);
    y[part].store(alpha * x[part].load() + y[part].load());
  });
}

Expected saxpy_reference(const Inputs& in, const OutputElement& at) {
  return in["alpha"]() * in["x"](at) + in["y"](at);
}

const Export saxpy_export({
    .name = "saxpy",
    .build = saxpy,
    .parameters = {{"n", "5000"}, {"alpha", "2.5"}},
    .reference = saxpy_reference,
});
