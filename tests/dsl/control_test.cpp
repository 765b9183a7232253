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

TEST_CASE("a loop counts up or down, to the very limits of its index", "[device]") {
  using Bounds = std::array<int64_t, 3>;
  constexpr int64_t far = int64_t{1} << 62;
  std::vector<Bounds> ranges{{88, -1, -8},
                             {5, 10, -3},
                             {10, 5, 3},
                             {4, 4, -1},
                             {INT64_MAX - 10, INT64_MAX, 4},
                             {INT64_MIN + 10, INT64_MIN, -4},
                             {INT64_MIN, INT64_MIN + 1, 4},
                             {INT64_MIN, INT64_MAX, far},
                             {INT64_MAX, INT64_MIN, -far},
                             {INT64_MAX, INT64_MIN, INT64_MIN},
                             {1, 5, INT64_MAX}};
  std::mt19937_64 random(6);
  const auto near_zero = [&] { return static_cast<int64_t>(random() % 41) - 20; };
  while (ranges.size() < 20) {
    ranges.push_back({near_zero(), near_zero(), pick(random, {-7, -2, -1, 1, 3})});
  }
  // The bits of `constants` say which of the three the kernel knows.
  const auto folding = [](const Bounds& bounds, int constants) {
    return record("fold", [&] {
      Values terms;
      for (const char* name : {"begin", "end", "step"}) {
        const Value given = scalar(name, i64);
        terms.push_back((constants >> terms.size() & 1) != 0 ? constant(i64, bounds[terms.size()])
                                                             : given);
      }
      const auto mix = [](const Value& i, const Value& hash) { return hash * 31 + i + 1; };
      output("hash", i64, {}).store(loop({terms[0], terms[1], terms[2]}, 0, mix));
    });
  };
  const Harness any_range(folding({}, 0));
  for (const Bounds& bounds : ranges) {
    const auto [begin, end, step] = bounds;
    CAPTURE(bounds);
    uint64_t hash = 0;
    for (int64_t i = begin; step > 0 ? i < end : i > end;) {
      hash = hash * 31 + i + 1;
      if (__builtin_add_overflow(i, step, &i)) break;
    }
    const auto bits = [](int64_t number) { return Bits{static_cast<uint64_t>(number)}; };
    const BitArrays inputs{{"begin", bits(begin)}, {"end", bits(end)}, {"step", bits(step)}};
    CHECK(any_range.launch_bits({inputs})[0].at("hash") == Bits{hash});
    for (const int constants : {4, 7}) {
      CHECK(Harness(folding(bounds, constants)).launch_bits({inputs})[0].at("hash") == Bits{hash});
    }
  }
}

TEST_CASE("a loop over an extent counts down by a narrow run-time step", "[device]") {
  const Kernel kernel = record("suffix_sums", [] {
    const Value n = extent("n");
    const Ref x = input("x", i32, {n});
    const Ref sums = in_out("sums", i32, {n});
    loop({n - 1, -1, scalar("step", i8)}, constant(i32, 0), [&](const Value& i, const Value& sum) {
      sums[i].store(sum + x[i].load());
      return sum + x[i].load();
    });
  });
  const Arrays inputs{{"x", counting(5, 1)}, {"sums", Numbers(5)}, {"step", {-2}}};
  CHECK(run(kernel, inputs, {.extents = {{"n", 5}}}).at("sums") == Numbers{9, 0, 8, 0, 5});
}

TEST_CASE("a loop that cannot be counted is a fault", "[device]") {
  const auto fault_of = [](DType dtype, double number, const std::function<void(Value)>& use) {
    const Kernel kernel = record("uncountable", [&] { use(scalar("n", dtype)); });
    return message_of<DeviceFault>([&] { run(kernel, {{"n", {number}}}); });
  };
  const auto never = [](const auto&) { device_assert(false, "the body ran"); };
  for (const DType dtype : {i64, u32}) {
    CHECK_CONTAINS(fault_of(dtype, 0, [&](const Value& n) { loop({0, INT64_MAX, n}, never); }),
                   "a loop's step is 0");
  }
  CHECK_CONTAINS(fault_of(u64, 0x1p63, [&](const Value& n) { loop(n, never); }), "past its range");
  CHECK_CONTAINS(fault_of(i64, 0x1p32, [&](const Value& n) { nd_loop({n, n}, {}, never); }),
                 "overflows 64 bits");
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
