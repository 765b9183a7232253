// The asynchronous gather, and the copies that use it because TMA cannot do them.
#include "inlay/tests/dsl/refusal.h"

namespace inlay::test {
namespace {

constexpr const char* thread_copy = "cp.async.mbarrier.arrive";

Numbers picked_rows(const Numbers& x, const Numbers& ids, int64_t width) {
  Numbers rows;
  for (const double id : ids) {
    const bool is_inside = id >= 0 && id * width < x.size();
    for (int64_t at = 0; at < width; ++at)
      rows.push_back(is_inside ? x[static_cast<int64_t>(id) * width + at] : 0);
  }
  return rows;
}

Numbers random_ids(int64_t count, int64_t limit, std::mt19937_64& random) {
  Numbers ids(count);
  for (double& id : ids) id = static_cast<double>(random() % (limit + 4)) - 2;
  return ids;
}

}  // namespace

TEST_CASE("a gather into shared memory takes rows of any width", "[device]") {
  const auto [dtype, width] = GENERATE(table<DType, int64_t>(
      {{bf16, 64}, {bf16, 6}, {bf16, 7}, {f32, 1}, {f32, 33}, {i8, 16}, {i4, 32}, {i4, 6}}));
  const bool is_masked = GENERATE(false, true);
  constexpr int64_t rows = 70;
  const Kernel kernel = record("gather", [&, dtype = dtype, width = width] {
    const Ref x = input("x", dtype, {50, width});
    const Value ids = input("ids", i32, {rows}).load();
    const Ref out = output("out", dtype, {rows, width});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("rows", dtype, {rows, width});
      const Barrier landed = scope.barrier("landed");
      const Elements picked(x, {ids});
      (is_masked ? picked.where(reshape(ids != 7, {rows, 1})) : picked).copy_to(buffer, landed);
      landed.wait();
      out.store(buffer.load());
    });
  });
  std::mt19937_64 random(50);
  const Numbers x = small_integers(50 * width, random, 7);
  Numbers ids = random_ids(rows, 50, random);
  ids[3] = 7;
  const Numbers out = run(kernel, {{"x", x}, {"ids", ids}}).at("out");
  if (is_masked) std::ranges::replace(ids, 7, -1);
  CHECK_SAME(out, picked_rows(x, ids, width));
  const bool has_words = width * bit_width(dtype) % 32 == 0;
  if (width >= 16 || !has_words)
    CHECK((compile(kernel).ptx.find(thread_copy) != std::string::npos) == has_words);
}

TEST_CASE("lanes that share their rows' addresses clip rows and columns", "[device]") {
  // With 8 lanes to a row or 4, a partial pass, more passes than lanes, and several warpgroups.
  const auto [dtype, rows, width, warpgroups] =
      GENERATE(table<DType, int64_t, int64_t, int64_t>({{bf16, 17, 64, 1},
                                                        {bf16, 150, 96, 1},
                                                        {f32, 133, 32, 1},
                                                        {i8, 70, 192, 2},
                                                        {i64, 50, 48, 3}}));
  CAPTURE(to_string(dtype), rows, width, warpgroups);
  const int64_t run = 128 / bit_width(dtype);
  const Kernel kernel =
      record("rows", [&, dtype = dtype, rows = rows, width = width, warpgroups = warpgroups] {
        override_plan({.warpgroups = warpgroups});
        // The view lies inside its array, so what is past its edges is not zero.
        const Ref x = input(
            "x", dtype, {12, 5, width + 3 * run})[{slice(1, 10), whole, slice(run, width + run)}];
        const Value ids = input("ids", i32, {rows}).load();
        const Ref part = x[{whole, whole, slice(scalar("runs", i64) * run, width)}];
        const Ref out = output("out", dtype, {rows, width});
        run_scoped([&](Scope& scope) {
          const Ref buffer = scope.shared("rows", dtype, {rows, width});
          const Barrier landed = scope.barrier("landed");
          Elements(part, {ids, iota({rows}) % 6})
              .where(reshape(ids != 7, {rows, 1}))
              .copy_to(buffer, landed);
          landed.wait();
          out.store(buffer.load());
        });
      });
  CHECK_CONTAINS(dump(kernel, Emit::ptx),
                 width * bit_width(dtype) % 1024 == 0 ? ", 6175, -1;" : ", 7199, -1;");
  const Harness harness(kernel);
  std::mt19937_64 random(52);
  const Numbers x = small_integers(12 * 5 * (width + 3 * run), random, 100);
  const Numbers ids = random_ids(rows, 10, random);
  for (const int64_t runs : {0, 1, 3, -2, 100}) {
    Numbers expected;
    for (int64_t at = 0; at < rows * width; ++at) {
      const auto id = static_cast<int64_t>(ids[at / width]);
      const int64_t slot = at / width % 6;
      const int64_t column = runs * run + at % width;
      const bool is_picked =
          id >= 0 && id < 10 && id != 7 && slot < 5 && column >= 0 && column < width + run;
      expected.push_back(is_picked ? x[((id + 1) * 5 + slot) * (width + 3 * run) + run + column]
                                   : 0);
    }
    CAPTURE(runs);
    const Arrays inputs{{"x", x}, {"ids", ids}, {"runs", {static_cast<double>(runs)}}};
    CHECK_SAME(harness.launch({inputs}).front().at("out"), expected);
  }
}

TEST_CASE("one tile of indices serves gathers of different widths, and a load", "[device]") {
  constexpr int64_t rows = 70;
  const Kernel kernel = record("shared_ids", [] {
    const Value ids = input("ids", i32, {rows}).load() + 1;
    for (const int64_t width : {64, 96, 8}) {
      const std::string name = std::to_string(width);
      const Elements picked(input("x" + name, bf16, {50, width}), {ids});
      const Ref out = output("out" + name, bf16, {rows, width});
      run_scoped([&](Scope& scope) {
        const Ref buffer = scope.shared(name, bf16, {rows, width});
        const Barrier landed = scope.barrier("landed" + name);
        picked.copy_to(buffer, landed);
        landed.wait();
        out.store(buffer.load() * 2 - picked.load());
      });
    }
  });
  std::mt19937_64 random(53);
  Numbers ids = random_ids(rows, 50, random);
  Arrays inputs{{"ids", ids}};
  for (double& id : ids) ++id;
  Arrays expected;
  for (const int64_t width : {64, 96, 8}) {
    const Numbers& x = inputs["x" + std::to_string(width)] = small_integers(50 * width, random);
    expected["out" + std::to_string(width)] = picked_rows(x, ids, width);
  }
  CHECK((run(kernel, inputs) == expected));
}

TEST_CASE("a producer of the author's gathers into a ring that wgmma reads", "[device]") {
  constexpr int64_t steps = 5;
  const Kernel kernel = record("ring", [] {
    const Ref x = input("x", bf16, {90, steps * 64});
    const Ref ids = input("ids", i32, {64});
    const Ref w = input("w", bf16, {steps * 64, 64});
    const Ref out = output("out", f32, {64, 64});
    warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      const Ref a = scope.shared("a", bf16, {2, 64, 64}, {128});
      const Ref b = scope.shared("b", bf16, {2, 64, 64}, {128});
      const StageRing ring(scope, "stage", {.stages = 2, .fills = 2});
      const Ref sums = scope.accumulator(f32, {64, 64});
      loop(steps, [&](const Value& step) {
        const RingStage stage = ring.at(step);
        on_warpgroups({.first = 0}, [&] {
          const Barrier filled = ring.acquire(stage);
          Elements(x[{whole, slice(step * 64, 64)}], {ids.load()}).copy_to(a[stage.index], filled);
          copy_gmem_to_smem(w[slice(step * 64, 64)], b[stage.index], filled);
        });
        on_warpgroups({.first = 1}, [&] {
          ring.wait(stage);
          wgmma(sums, a[stage.index], b[stage.index]);
          wgmma_wait();
          ring.emptied(stage.index).arrive();
        });
      });
      on_warpgroups({.first = 1}, [&] { out.store(sums.load()); });
    });
  });
  std::mt19937_64 random(51);
  const Numbers x = small_integers(90 * steps * 64, random);
  const Numbers w = small_integers(steps * 64 * 64, random);
  const Numbers ids = random_ids(64, 90, random);
  CHECK_SAME(run(kernel, {{"x", x}, {"ids", ids}, {"w", w}}).at("out"),
             product(picked_rows(x, ids, steps * 64), w, 64, 64, steps * 64));
}

TEST_CASE("a copy that TMA cannot do is still asynchronous if its rows are words", "[device]") {
  const int64_t width = GENERATE(66, 67);
  const Kernel kernel = record("copy", [&] {
    const Ref x = input("x", f16, {20, width});
    const Ref out = output("out", f16, {32, 64});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("part", f16, {32, 64}, {128});
      const Barrier landed = scope.barrier("landed");
      copy_gmem_to_smem(x[{slice(0, 32), slice(4, 64)}], buffer, landed);
      landed.wait();
      copy_smem_to_gmem(buffer, out);
    });
  });
  const Numbers x = counting(20 * width);
  Numbers expected;
  for (int64_t at = 0; at < 32 * 64; ++at)
    expected.push_back(at / 64 < 20 && at % 64 + 4 < width ? x[at / 64 * width + at % 64 + 4] : 0);
  CHECK_SAME(run(kernel, {{"x", x}}).at("out"), expected);
  CHECK((compile(kernel).ptx.find(thread_copy) != std::string::npos) == (width % 2 == 0));
}

TEST_CASE("a gather into shared memory that does not fit is refused") {
  const auto gather = [](DType dtype, const Shape& shape, bool masks_columns) {
    return [=] {
      const Elements picked(input("x", f16, {9, 8}), {iota({4})});
      run_scoped([&](Scope& scope) {
        const Elements wanted = masks_columns ? picked.where(iota({8}) < 3) : picked;
        wanted.copy_to(scope.shared("rows", dtype, shape), scope.barrier("landed"));
      });
    };
  };
  refused("a copy does not convert", gather(bf16, {4, 8}, false));
  refused("pick a tile of the shape [4, 8], and the target is f16[5, 8]",
          gather(f16, {5, 8}, false));
  refused("has to be the same along each row", gather(f16, {4, 8}, true));
}

}  // namespace inlay::test
