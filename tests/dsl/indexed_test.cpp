// Masks, gathers, scatters and atomics.
#include <algorithm>

#include "inlay/tests/dsl/semantics.h"

namespace inlay::test {

TEST_CASE("a gather takes whole rows, 16 bytes at a time", "[device]") {
  const bool is_shared = GENERATE(false, true);
  const Kernel kernel = record("embed", [&] {
    const Ref table = input("table", f32, {8, 256});
    const Value ids = input("ids", i32, {5}).load();
    const Ref out = output("out", f32, {5, 256});
    run_scoped([&](Scope& scope) {
      const Ref source = is_shared ? scope.shared("table", f32, {8, 256}, {128}) : table;
      if (is_shared) source.store(table.load());
      out.store(Elements(source, {ids}).load());
    });
  });
  const Numbers ids{7, -1, 0, 8, 7};
  Numbers expected;
  for (const double id : ids) {
    const Numbers row = id >= 0 && id < 8 ? counting(256, id * 256) : Numbers(256);
    expected.insert(expected.end(), row.begin(), row.end());
  }
  CHECK_SAME(run(kernel, {{"table", counting(2048)}, {"ids", ids}}).at("out"), expected);
  CHECK_CONTAINS(dump(kernel, Emit::ptx), is_shared ? "ld.shared.v4.b32" : "ld.global.v4.b32");
}

TEST_CASE("indices broadcast together, and stay within their view", "[device]") {
  const Kernel kernel = record("pick", [] {
    const Ref x = in_out("x", i32, {4, extent("n")});
    const Ref view = x[{slice(1, 9), slice(2, 2)}];
    const Elements picked(view, {iota({4, 1}, 0), iota({3})});
    output("seen", i32, {4, 3}).store(picked.load());
    output("one", i32, {}).store(Elements(x, {3, scalar("column", u8)}).load());
    picked.store(-1);
  });
  const Arrays results =
      run(kernel, {{"x", counting(20)}, {"column", {4}}}, {.extents = {{"n", 5}}});
  CHECK(results.at("seen") == Numbers{7, 8, 0, 12, 13, 0, 17, 18, 0, 0, 0, 0});
  CHECK(results.at("one") == Numbers{19});
  CHECK(results.at("x") ==
        Numbers{0, 1, 2, 3, 4, 5, 6, -1, -1, 9, 10, 11, -1, -1, 14, 15, 16, -1, -1, 19});
}

TEST_CASE("a mask picks single elements out of vectors", "[device]") {
  const DType dtype = GENERATE(from_range(all_types));
  CAPTURE(to_string(dtype));
  const int64_t count = 128 * 128 / bit_width(dtype);
  const int64_t length = count / 2 + 11;
  const Kernel kernel = record("masked", [&] {
    const Ref x = in_out("x", dtype, {count});
    const Ref other = in_out("other", dtype, {count});
    const Elements some = Elements(x).where(iota({count}) < length).where(iota({count}) % 51 != 0);
    const Value seen = some.load();
    some.store(other.swap(seen));
  });
  Numbers x = random_numbers(dtype, count);
  const Numbers other(x.rbegin(), x.rend());
  const Arrays results = run(kernel, {{"x", x}, {"other", other}});
  Numbers seen(count);
  for (int64_t at = 0; at < length; ++at) {
    if (at % 51 != 0) seen[at] = std::exchange(x[at], other[at]);
  }
  CHECK_SAME(results.at("other"), seen);
  CHECK_SAME(results.at("x"), x);
  CHECK_CONTAINS(dump(kernel, Emit::ptx),
                 bit_width(dtype) == 64 ? "st.global.v2.b64" : "st.global.v4.b32");
}

TEST_CASE("a load past the end is safe, whether a mask or a select hides it", "[device]") {
  const Kernel kernel = record("guarded", [] {
    const Ref x = input("x", f32, {14});
    const Value i = iota({16});
    output("masked", f32, {16}).store(Elements(x, {i}).where(i < 14).load());
    const Ref selected = output("selected", f32, {16});
    loop(16, [&](const Value& at) { selected[at].store(select(at < 14, x[at].load(), 0)); });
  });
  Numbers expected = counting(14, 1);
  expected.resize(16);
  CHECK(run(kernel, {{"x", counting(14, 1)}}) ==
        Arrays{{"masked", expected}, {"selected", expected}});
}

TEST_CASE("narrow elements and rows are gathered and scattered one by one", "[device]") {
  // A swizzle of -1 stands for global memory.
  const auto [dtype, width, swizzle] = GENERATE(table<DType, int64_t, int64_t>({{u4, 37, -1},
                                                                                {i4, 64, -1},
                                                                                {i4, 37, 0},
                                                                                {u4, 64, 32},
                                                                                {u4, 256, 128},
                                                                                {boolean, 37, 0},
                                                                                {e4m3, 37, -1},
                                                                                {e5m2, 64, 64},
                                                                                {tf32, 32, 128}}));
  const bool takes_rows = GENERATE(false, true);
  CAPTURE(to_string(dtype), width, swizzle, takes_rows);
  // The view starts at an odd column. No element is picked twice, and some picks are outside.
  const int64_t left = width == 64 ? 0 : 3;
  const int64_t columns = width - left;
  const Shape shape = takes_rows ? Shape{8, columns} : Shape{8, 23};
  const auto row_of = [](const auto& i) { return i * 3 % 8 - 1; };
  const auto column_of = [](const auto& i, const auto& j) { return (j * 5 + i) % 41 - 2; };
  const auto is_wanted = [](const auto& i, const auto& j) { return (i + j) % 7 != 0; };
  const Kernel kernel = record("picked", [&] {
    const Ref x = in_out("x", dtype, {6, width});
    const Ref other = in_out("other", dtype, {shape[0], shape[1]});
    run_scoped([&](Scope& scope) {
      const Ref held = swizzle < 0 ? x : scope.shared("x", dtype, {6, width}, {swizzle});
      if (swizzle >= 0) held.store(x.load());
      const Ref view = held[{whole, slice(left, columns)}];
      const Value i = iota(shape, 0);
      const Value j = iota(shape, 1);
      const Elements all = takes_rows ? Elements(view, {row_of(iota({8}))})
                                      : Elements(view, {row_of(i), column_of(i, j)});
      const Value seen = all.load();
      all.where(is_wanted(i, j)).store(other.swap(seen));
      if (swizzle >= 0) x.store(held.load());
    });
  });
  Numbers x = random_numbers(dtype, 6 * width);
  const Numbers other = random_numbers(dtype, size_of(shape));
  const Arrays results = run(kernel, {{"x", x}, {"other", other}});
  Numbers seen(other.size());
  for (int64_t at = 0; at < size_of(shape); ++at) {
    const auto [i, j] = std::div(at, shape[1]);
    const int64_t row = row_of(i);
    const int64_t column = takes_rows ? j : column_of(i, j);
    if (row < 0 || row >= 6 || column < 0 || column >= columns) continue;
    double& element = x[row * width + left + column];
    seen[at] = is_wanted(i, j) ? std::exchange(element, other[at]) : element;
  }
  CHECK_SAME(results.at("other"), seen);
  CHECK_SAME(results.at("x"), x);
}

TEST_CASE("of several values for one 4-bit element, one is kept whole", "[device]") {
  const bool is_shared = GENERATE(false, true);
  const uint64_t seed = GENERATE(range(0, 4));
  const Kernel kernel = record("collide", [&] {
    const Ref x = in_out("x", u4, {15});
    run_scoped([&](Scope& scope) {
      const Ref held = is_shared ? scope.shared("x", u4, {15}) : x;
      held.store(x.load());
      const Value i = iota({512});
      Elements(held, {i % 15}).store((1 << (i / 15 % 4)).as(u4));
      x.store(held.load());
    });
  });
  const Numbers x = run(kernel, {{"x", counting(15)}}, {.seed = seed}).at("x");
  CAPTURE(is_shared, x);
  CHECK(std::ranges::all_of(x, [](double n) { return n == 1 || n == 2 || n == 4 || n == 8; }));
}

TEST_CASE("an index of any integer type keeps its sign", "[device]") {
  const DType dtype = GENERATE(filter(is_integer, from_range(all_types)));
  CAPTURE(to_string(dtype));
  const Kernel kernel = record("indices", [&] {
    const Ref x = input("x", i32, {300});
    const Value index = input("n", i32, {3}).load().as(dtype);
    output("out", i32, {3}).store(Elements(x, {index}).load());
  });
  const double last = dtype == u4 ? 16 : dtype == u8 ? 256 : 0;
  CHECK(run(kernel, {{"x", counting(300, 1)}, {"n", {0, 7, -1}}}).at("out") == Numbers{1, 8, last});
}

TEST_CASE("loads and atomics happen in the order of their statements", "[device]") {
  const uint64_t seed = GENERATE(range(0, 4));
  const Kernel kernel = record("ordered", [] {
    const Ref a = in_out("a", i32, {});
    const Value before = a.load();
    const Value old = Elements(a).atomic_add(1);
    const Value after = a.load();
    output("seen", i32, {128}).store(before * 100 + old * 10 + after);
  });
  CHECK(run(kernel, {{"a", {5}}}, {.seed = seed}) ==
        Arrays{{"a", {6}}, {"seen", Numbers(128, 556)}});
}

TEST_CASE("atomics count every element once, across blocks", "[device]") {
  const DType dtype = GENERATE(i32, u64, f32);
  const Kernel kernel = record("histogram", [&] {
    const Ref keys = input("keys", i32, {6, 100});
    const Ref counts = in_out("counts", dtype, {7});
    const Value own = keys[grid_axis("block", 6)].load();
    run_scoped([&](Scope& scope) {
      const Ref local = scope.shared("local", dtype, {7});
      local.store(0);
      Elements(local, {own}).where(own != 2).atomic_add(1);
      Elements(counts).atomic_add(local.load());
    });
  });
  std::mt19937_64 random(17);
  const Numbers keys = small_integers(600, random, 8);
  Numbers expected(7, 10);
  for (const int key : {0, 1, 3, 4, 5, 6}) expected[key] += std::ranges::count(keys, key);
  CHECK(run(kernel, {{"keys", keys}, {"counts", Numbers(7, 10)}}).at("counts") == expected);
}

TEST_CASE("fetch-and-add gives a whole warpgroup one ticket", "[device]") {
  const uint64_t seed = GENERATE(range(0, 4));
  const Kernel kernel = record("tickets", [] {
    const Elements counter(in_out("counter", i32, {}));
    const Ref out = in_out("out", i32, {20, 128});
    grid_axis("block", 3);
    warpgroup_axis("warpgroup", 2);
    const Var ticket(counter.atomic_add(1));
    while_loop([&] { return ticket.load() < 20; },
               [&] {
                 out[ticket.load()].store(out[ticket.load()].load() + 1);
                 ticket.store(counter.atomic_add(1));
               });
  });
  const Arrays results = run(kernel, {{"counter", {0}}, {"out", Numbers(2560)}}, {.seed = seed});
  CHECK(results.at("counter") == Numbers{26});
  CHECK_SAME(results.at("out"), Numbers(2560, 1));
}

TEST_CASE("the other atomics respect the sign and return the old values", "[device]") {
  const Kernel kernel = record("others", [] {
    const Ref signed_pair = in_out("signed", i64, {2});
    output("old", i64, {2}).store(Elements(signed_pair).atomic_min(-3));
    Elements(in_out("unsigned", u32, {2})).atomic_max(5);
    output("swapped", f32, {}).store(Elements(in_out("float", f32, {})).atomic_exchange(0.5));
  });
  CHECK(run(kernel, {{"signed", {-7, 4}}, {"unsigned", {4e9, 1}}, {"float", {2}}}) ==
        Arrays{{"signed", {-7, -3}},
               {"old", {-7, 4}},
               {"unsigned", {4e9, 5}},
               {"float", {0.5}},
               {"swapped", {2}}});
}

}  // namespace inlay::test
