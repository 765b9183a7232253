// Loads and stores through views.
#include <cmath>

#include "inlay/tests/dsl/harness.h"

namespace inlay::test {
namespace {

Sizes sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

}  // namespace

TEST_CASE("tiles of any shape and type pass through shared memory", "[device]") {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const DType dtype = pick(random, {i8, i16, bf16, f32, i64});
    Shape shape;
    for (uint64_t dim = random() % 3; dim > 0; --dim) shape.push_back(pick(random, {1, 2, 3, 8}));
    shape.push_back(pick(random, {1, 3, 8, 24, 64, 129, 192}));
    const int64_t row_bits = shape.back() * bit_width(dtype);
    const int64_t swizzle = shape.size() > 1 && row_bits % 128 == 0 ? find_swizzle(row_bits) : 0;
    CAPTURE(trial, to_string(dtype), shape, swizzle);

    const Kernel kernel = record("through", [&] {
      const Ref x = input("x", dtype, sizes_of(shape));
      const Ref out = output("out", dtype, sizes_of(shape));
      run_scoped([&](Scope& scope) {
        const Ref buffer = scope.shared("buffer", dtype, shape, {swizzle});
        buffer.store(x.load());
        out.store(buffer.load() + 1);
      });
    });
    Numbers x = small_integers(size_of(shape), random, 100);
    const Numbers out = run(kernel, {{"x", x}}).at("out");
    for (double& element : x) ++element;
    CHECK_SAME(out, x);
  }
}

TEST_CASE("a transposed view transposes, wherever it is", "[device]") {
  const int64_t swizzle = GENERATE(0, 32, 128);
  const Kernel kernel = record("transpose", [&] {
    const Ref x = input("x", f32, {24, 32});
    output("by_load", f32, {32, 24}).store(x.transposed().load());
    output("by_store", f32, {32, 24}).transposed().store(x.load());
    const Ref by_shared = output("by_shared", f32, {32, 24});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f32, {24, 32}, {swizzle});
      buffer.store(x.load());
      by_shared.store(buffer.transposed().load());
    });
  });
  const Arrays results = run(kernel, {{"x", counting(768)}});
  CHECK(results.size() == 3);
  for (const auto& [name, out] : results) CHECK_SAME(out, transpose(counting(768), 24, 32));
}

TEST_CASE("views compose", "[device]") {
  const Kernel kernel = record("compose", [] {
    const Ref x = input("x", i32, {3, 4, 5});
    const Value at = scalar("at", i32);
    const Ref view = x.permuted({2, 0, 1})[{slice(at, 3), whole, 2}][{slice(1, 2), slice(at, 2)}];
    CHECK(view.shape() == Shape{2, 2});
    output("out", i32, {2, 2}).store(view.load());
  });
  CHECK(run(kernel, {{"x", counting(60)}, {"at", {1}}}).at("out") == Numbers{32, 52, 33, 53});
}

TEST_CASE("a slice is clipped to its own parent, at both ends", "[device]") {
  const Harness harness(record("clip", [] {
    const Value start = scalar("start", i64);
    const Value size = scalar("size", i64);
    const Ref x = input("x", f32, {16});
    const Ref y = in_out("y", f32, {16});
    output("loaded", f32, {8}).store(x[slice(4, size)][slice(start, 8)].load());
    y[slice(4, size)][slice(start, 8)].store(-1);
  }));
  for (const int start : {-9, -2, 0, 3, 10, 20}) {
    for (const int size : {-1, 0, 5, 30}) {
      CAPTURE(start, size);
      Numbers loaded(8);
      Numbers y = counting(16, 1);
      for (int at = 0; at < 8; ++at) {
        const int position = start + at;
        if (position >= 0 && position < size && 4 + position < 16)
          loaded[at] = std::exchange(y[4 + position], -1);
      }
      const Arrays results = harness
                                 .launch({{{"start", {1.0 * start}},
                                           {"size", {1.0 * size}},
                                           {"x", counting(16, 1)},
                                           {"y", counting(16, 1)}}})
                                 .front();
      CHECK(results.at("loaded") == loaded);
      CHECK(results.at("y") == y);
    }
  }
}

TEST_CASE("one kernel serves every extent, and the empty one", "[device]") {
  const int64_t multiple = GENERATE(1, 4);
  Harness harness(record("double",
                         [&] {
                           const Value n = extent("n", {.multiple_of = multiple});
                           const Ref x = input("x", f32, {n});
                           const Ref out = output("out", f32, {x.size(0)});
                           const Slice part = slice(grid_axis("part", ceil_div(n, 512)) * 512, 512);
                           out[part].store(x[part].load() * 2);
                         }),
                  {.extents = {{"n", 0}}});
  for (const int64_t units : {0, 1, 127, 129, 513}) {
    const int64_t n = units * multiple;
    harness.set_extent("n", n);
    Numbers expected = counting(n);
    for (double& element : expected) element *= 2;
    CHECK_SAME(harness.launch({{{"x", counting(n)}}}).front().at("out"), expected);
  }
}

TEST_CASE("strides may be open, and the gaps are left alone", "[device]") {
  const Kernel kernel = record("strided", [] {
    const Value pitch = extent("pitch");
    const Ref x = input("x", i32, {2, 3}, {.strides = {1, 2}});
    output("out", i32, {2, 3}, {.strides = {pitch, 1}}).store(x.load());
  });
  CHECK(run(kernel, {{"x", counting(6)}}, {.extents = {{"pitch", 5}}}).at("out") ==
        Numbers{0, 2, 4, -1, -1, 1, 3, 5});
}

TEST_CASE("accesses are as wide as the declarations prove") {
  const auto ptx_for = [](int64_t multiple, int64_t alignment) {
    return dump(record("copy",
                       [&] {
                         const Ref x =
                             in_out("x", f32, {extent("n", {multiple})}, {.alignment = alignment});
                         x[slice(0, 512)].store(x[slice(512, 512)].load());
                       }),
                Emit::ptx);
  };
  CHECK_CONTAINS(ptx_for(4, 16), "ld.global.v4.b32");
  CHECK_CONTAINS(ptx_for(2, 16), "ld.global.v2.b32");
  CHECK_CONTAINS(ptx_for(4, 4), "ld.global.b32");
}

TEST_CASE("a warpgroup sees its own stores, whichever thread made them", "[device]") {
  const uint64_t seed = GENERATE(0, 1, 2, 3);
  const Kernel kernel = record("rotate", [] {
    const Ref x = in_out("x", i32, {16, 16});
    loop(3, [&](const Value&) { x.store(x.transposed().load() + 1); });
  });
  CHECK_SAME(run(kernel, {{"x", counting(256)}}, {.seed = seed}).at("x"),
             transpose(counting(256, 3), 16, 16));
}

TEST_CASE("addresses are 64 bits wide", "[.gpu]") {
  const Device device = test_device();
  const Launcher last_row = jit(record("last_row",
                                       [] {
                                         const Ref big = in_out("big", u8, {65537, 32768});
                                         const Ref out = output("out", u8, {2, 128});
                                         big[{65536, slice(32640, 128)}].store(7);
                                         out[0].store(big[{65536, slice(32640, 128)}].load());
                                         out[1].store(big[{0, slice(32640, 128)}].load());
                                       }),
                                device);
  const Buffer big = device.allocate(u8, {65537, 32768});
  const Buffer out = device.allocate(u8, {2, 128});
  big.fill_bytes(std::byte{1});
  const Stream stream = device.create_stream();
  last_row(stream, big, out);
  Numbers expected(128, 7);
  expected.resize(256, 1);
  CHECK_SAME(out.read(), expected);
}

}  // namespace inlay::test
