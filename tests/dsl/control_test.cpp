// Axes, branches, loops, variables and roles.
#include "inlay/tests/dsl/harness.h"

namespace inlay::test {

TEST_CASE("every point of the launch runs once", "[device]") {
  const Kernel kernel = record("axes", [] {
    const Value n = extent("n");
    const Ref out = output("out", i64, {2, n, 2, 2, 2, 3});
    const Axis rank = rank_axis("rank", 2);
    const Axis a = grid_axis("a", 2);
    const Axis b = grid_axis("b", n);
    const Axis c = grid_axis("c", 2);
    const Axis d = grid_axis("d", 2);
    const Axis block = cluster_axis("block", 2);
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    Value number = rank;
    for (const Axis& axis : {a, b, c, d, block, warpgroup}) number = number * axis.size() + axis;
    out[{a, b, c, d, block, warpgroup}].store(number);
  });
  CHECK_SAME(run(kernel, {}, {.extents = {{"n", 3}}}).at("out"), counting(288));
}

TEST_CASE("when takes one arm", "[device]") {
  const Kernel kernel = record("arms", [] {
    const Ref out = output("out", i32, {4});
    const Axis i = grid_axis("i", 4);
    when(i % 2 == 0, [&] { out[i].store(10); }, [&] { when(i == 1, [&] { out[i].store(20); }); });
  });
  CHECK(run(kernel).at("out") == Numbers{10, 20, 10, -1});
}

TEST_CASE("loops carry scalars and tiles", "[device]") {
  const Harness harness(record("carry", [] {
    const Value n = scalar("n", i32);
    const Ref x = input("x", f32, {8, 200});
    output("sum", i64, {}).store(loop({-3, n, 2}, 100, [](const Value& i, const Value& sum) {
      return sum + i;
    }));
    const Values last = loop(n, {full(f32, {200}, 0), constant(i32, 1)},
                             [&](const Value& i, const Values& carries) -> Values {
                               return {carries[0] + x[i].load(), carries[1] * 2};
                             });
    output("rows", f32, {200}).store(last[0]);
    output("power", i32, {}).store(last[1]);
  }));
  const auto results = harness.launch(
      {{{"n", {5}}, {"x", Numbers(1600, 2)}}, {{"n", {-3}}, {"x", Numbers(1600, 2)}}});
  CHECK(results[0] == Arrays{{"sum", {100}}, {"rows", Numbers(200, 10)}, {"power", {32}}});
  CHECK(results[1] == Arrays{{"sum", {100}}, {"rows", Numbers(200, 0)}, {"power", {1}}});
}

TEST_CASE("a loop's step may be a run-time value", "[device]") {
  const Kernel kernel = record("strided", [] {
    const Ref out = output("out", i64, {10});
    const Axis block = grid_axis("block", sm_count());
    loop({block, 10, block.size()}, [&](const Value& i) { out[i].store(i * 10 + block); });
  });
  CHECK(run(kernel, {}, {.sms = 3}).at("out") == Numbers{0, 11, 22, 30, 41, 52, 60, 71, 82, 90});
  static_assert(ceil_div(7, 2) == 4 && ceil_div(-36, 5) == -7);
}

TEST_CASE("a loop counts past 32 bits", "[device]") {
  const Kernel kernel = record("far", [] {
    const int64_t step = int64_t{1} << 30;
    output("out", i64, {}).store(loop({0, 5 * step, step}, 0, [](const Value& i, const Value& sum) {
      return sum + i;
    }));
  });
  CHECK(run(kernel).at("out") == Numbers{10 * 0x1p30});
}

TEST_CASE("a Var changes in loops and branches", "[device]") {
  const Kernel kernel = record("vars", [] {
    const Var odd(0);
    const Var tile(input("x", f32, {3, 70}).load());
    loop(scalar("n", i64), [&](const Value& i) {
      when(i % 2 == 1, [&] {
        odd.store(odd.load() + 1);
        tile.store(tile.load() + 10);
      });
    });
    output("odd", i64, {}).store(odd.load());
    output("tile", f32, {3, 70}).store(tile.load());
  });
  CHECK(run(kernel, {{"x", counting(210)}, {"n", {7}}}) ==
        Arrays{{"odd", {3}}, {"tile", counting(210, 30)}});
}

TEST_CASE("roles in a loop run on their own warpgroups", "[device]") {
  const auto registers = GENERATE(std::optional<int64_t>(), std::optional<int64_t>(24));
  const Kernel kernel = record("roles", [&] {
    const Axis warpgroup = warpgroup_axis("warpgroup", 4);
    const Var total(0);
    loop(3, [&](const Value&) {
      on_warpgroups({.first = 0, .count = 3}, [&] {
        total.store(total.load() + 1);
        on_warpgroups({.first = 1, .count = 3}, [&] { total.store(total.load() + 10); });
      });
      on_warpgroups({.first = 3, .registers = registers}, [&] { total.store(total.load() + 100); });
    });
    output("out", i64, {4})[warpgroup].store(total.load());
  });
  CHECK(run(kernel).at("out") == Numbers{3, 33, 33, 300});
  CHECK_CONTAINS(dump(kernel, Emit::resources),
                 registers ? "160, 160, 160, 24" : "128, 128, 128, 128");
}

}  // namespace inlay::test
