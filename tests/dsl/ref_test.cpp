// Loads and stores through views.
#include <cmath>

#include "inlay/tests/dsl/semantics.h"

namespace inlay::test {
namespace {

Sizes sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

}  // namespace

TEST_CASE("tiles of any shape and type pass through shared memory", "[device]") {
  std::mt19937_64 random(1);
  for (size_t trial = 0; trial < 4 * all_types.size(); ++trial) {
    const DType dtype = all_types[trial % all_types.size()];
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
        out.store(buffer.load());
      });
    });
    const Bits x = random_elements(dtype, size_of(shape), random);
    CHECK_ELEMENTS(dtype, Harness(kernel).launch_bits({{{"x", x}}}).front().at("out"), x);
  }
}

TEST_CASE("a transposed view transposes, wherever it is", "[device]") {
  const int64_t swizzle = GENERATE(0, 32, 128);
  const DType dtype = GENERATE(u4, e4m3, f32);
  CAPTURE(swizzle, to_string(dtype));
  const int64_t width = 1024 / bit_width(dtype);
  const Kernel kernel = record("transpose", [&] {
    const Ref x = input("x", dtype, {11, width});
    output("by_load", dtype, {width, 11}).store(x.transposed().load());
    output("by_store", dtype, {width, 11}).transposed().store(x.load());
    const Ref by_shared = output("by_shared", dtype, {width, 11});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", dtype, {11, width}, {swizzle});
      buffer.store(x.load());
      by_shared.store(buffer.transposed().load());
    });
  });
  const Numbers x = random_numbers(dtype, 11 * width);
  const Arrays results = run(kernel, {{"x", x}});
  CHECK(results.size() == 3);
  for (const auto& [name, out] : results) CHECK_SAME(out, transpose(x, 11, width));
}

TEST_CASE("every type is loaded and stored in the accumulator's layout", "[device]") {
  const DType dtype = GENERATE(from_range(all_types));
  CAPTURE(to_string(dtype));
  const Kernel kernel = record("fragments", [&] {
    const Ref x = input("x", dtype, {64, 32});
    const Ref out = output("out", dtype, {64, 32});
    run_scoped([&](Scope& scope) {
      const auto fragments = [](const Ref& ref) {
        return ref.load().with_layout(TileLayout::accumulator);
      };
      const Ref straight = scope.shared("straight", dtype, {64, 32}, {16});
      const Ref turned = scope.shared("turned", dtype, {32, 64}, {32}).transposed();
      straight.store(fragments(x));
      turned.store(fragments(straight));
      out.store(fragments(turned));
    });
  });
  const Numbers x = random_numbers(dtype, 2048);
  CHECK_SAME(run(kernel, {{"x", x}}).at("out"), x);
}

TEST_CASE("a window of 4-bit elements leaves the other halves of its bytes alone", "[device]") {
  // A swizzle of -1 stands for global memory.
  const auto [width, swizzle] =
      GENERATE(table<int64_t, int64_t>({{75, -1}, {96, -1}, {75, 0}, {96, 16}, {256, 128}}));
  const auto [left, columns] =
      GENERATE(table<int64_t, int64_t>({{1, 1}, {3, 64}, {2, 7}, {8, 64}, {31, 34}}));
  const bool is_open = GENERATE(false, true);
  CAPTURE(width, swizzle, left, columns, is_open);
  const Kernel kernel = record("window", [&] {
    const Ref x = in_out("x", i4, {5, width});
    const Ref window = in_out("window", i4, {3, columns});
    const Value open = scalar("left", i64);
    run_scoped([&](Scope& scope) {
      const Ref held = swizzle < 0 ? x : scope.shared("x", i4, {5, width}, {swizzle});
      if (swizzle >= 0) held.store(x.load());
      const Ref view = held[{slice(1, 3), slice(is_open ? Term(open) : left, columns)}];
      window.store(view.swap(window.load()));
      if (swizzle >= 0) x.store(held.load());
    });
  });
  Numbers x = random_numbers(i4, 5 * width);
  Numbers window = random_numbers(i4, 3 * columns);
  const Arrays results = run(kernel, {{"x", x}, {"window", window}, {"left", {1.0 * left}}});
  for (int64_t at = 0; at < 3 * columns; ++at)
    std::swap(window[at], x[(1 + at / columns) * width + left + at % columns]);
  CHECK_SAME(results.at("x"), x);
  CHECK_SAME(results.at("window"), window);
}

TEST_CASE("blocks and warpgroups may write the two halves of one byte", "[device]") {
  const int64_t width = GENERATE(1, 3, 129);
  const uint64_t seed = GENERATE(range(0, 3));
  const Kernel kernel = record("halves", [&] {
    const Ref x = input("x", u4, {16, 3, width});
    const Ref out = output("out", u4, {16, 3, width});
    const Axis block = grid_axis("block", 16);
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    run_scoped([&](Scope& scope) {
      const Ref rows = scope.shared("rows", u4, {3, width});
      rows[warpgroup].store(x[{block, warpgroup}].load());
      sync_block();
      out[{block, 2 - warpgroup}].store(rows[2 - warpgroup].load());
    });
  });
  const Numbers x = random_numbers(u4, 48 * width);
  CHECK_SAME(run(kernel, {{"x", x}}, {.sms = 4, .seed = seed}).at("out"), x);
}

TEST_CASE("a byte's low nibble comes first, and an odd array's padding is kept", "[device]") {
  const DType dtype = GENERATE(i4, u4);
  const Device device = test_device();
  const Buffer packed = device.allocate(dtype, {3});
  const Buffer wide = device.allocate(i8, {3});
  packed.fill_bytes(std::byte{0xF8});
  const Kernel kernel = record("nibbles", [&] {
    const Value old = in_out("packed", dtype, {3}).swap(iota({3}).as(dtype));
    output("wide", i8, {3}).store(old.as(i8));
  });
  const Stream stream = device.create_stream();
  jit(kernel, device)(stream, packed, wide);
  CHECK(wide.read() == (dtype == i4 ? Numbers{-8, -1, -8} : Numbers{8, 15, 8}));
  std::array<uint8_t, 2> bytes{};
  packed.read_bytes(std::as_writable_bytes(std::span(bytes)));
  CHECK(bytes == std::array<uint8_t, 2>{0x10, 0xF2});
}

TEST_CASE("4-bit buffers are packed, and reported by their own type") {
  const DType dtype = GENERATE(i4, u4);
  const Kernel kernel = record("packed", [&] {
    const Ref x = in_out("x", dtype, {256});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", dtype, {256});
      buffer.store(1);
      x.store(buffer.load());
    });
  });
  CHECK(compile(kernel).launch.shared_bytes == 128);
  CHECK_CONTAINS(dump(kernel, Emit::resources), std::string(to_string(dtype)) + "[256]");
}

TEST_CASE("arrays of a few elements add, and numbers and rows broadcast", "[device]") {
  const Kernel kernel = record("small", [] {
    const Value x = input("x", f32, {8}).load();
    output("sum", f32, {8}).store(x + input("y", f32, {8}).load());
    output("ones", f32, {128}).store(1.0);
    output("rows", f32, {2, 128}).store(input("row", f32, {128}).load());
  });
  Numbers rows;
  for (int at = 0; at < 256; ++at) rows.push_back(at % 128);
  CHECK(run(kernel, {{"x", counting(8)}, {"y", Numbers(8, 5)}, {"row", counting(128)}}) ==
        Arrays{{"sum", counting(8, 5)}, {"ones", Numbers(128, 1)}, {"rows", rows}});
}

TEST_CASE("an empty operand loads as zero, and takes no store", "[device]") {
  const DType dtype = GENERATE(u4, e5m2, f32);
  const bool is_open = GENERATE(false, true);
  const int empty_dim = GENERATE(0, 1);
  CAPTURE(to_string(dtype), is_open, empty_dim);
  const Kernel kernel = record("empty", [&] {
    const Term none = is_open ? Term(extent("n")) : 0;
    const Sizes shape = empty_dim == 0 ? Sizes{none, 32} : Sizes{32, none};
    const Ref window = in_out("x", dtype, shape)[{slice(0, 4), slice(0, 32)}];
    output("loaded", dtype, {4, 32}).store(window.swap(1));
    const Elements picked(window, {iota({4})});
    picked.store(1);
    output("gathered", dtype, {4, 32}).store(picked.load());
    const Ref copied = output("copied", dtype, {4, 32});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", dtype, {4, 32});
      const Barrier landed = scope.barrier("landed");
      copy_gmem_to_smem(window, buffer, landed);
      landed.wait();
      copied.store(buffer.load());
      copy_smem_to_gmem(buffer, window);
    });
  });
  const Numbers zeros(128);
  const Setup setup = is_open ? Setup{.extents = {{"n", 0}}} : Setup{};
  Arrays results = run(kernel, {{"x", {}}}, setup);
  CHECK(results["x"].empty());
  for (const char* name : {"loaded", "gathered", "copied"}) CHECK_SAME(results.at(name), zeros);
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
