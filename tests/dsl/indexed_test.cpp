// Masks, gathers, scatters and atomics.
#include "inlay/tests/dsl/harness.h"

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
  const DType dtype = GENERATE(i8, f16, f32, i64);
  const Kernel kernel = record("masked", [&] {
    const Ref x = in_out("x", dtype, {2048});
    const Elements some = Elements(x).where(iota({2048}) < 1003).where(iota({2048}) % 50 != 0);
    output("seen", dtype, {2048}).store(some.load());
    some.store(-2);
  });
  Numbers seen(2048);
  Numbers x(2048, 1);
  for (size_t at = 0; at < 1003; ++at) {
    if (at % 50 != 0) seen[at] = std::exchange(x[at], -2);
  }
  const Arrays results = run(kernel, {{"x", Numbers(2048, 1)}});
  CHECK_SAME(results.at("seen"), seen);
  CHECK_SAME(results.at("x"), x);
  CHECK_CONTAINS(dump(kernel, Emit::ptx), dtype == i64 ? "st.global.v2.b64" : "st.global.v4.b32");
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
