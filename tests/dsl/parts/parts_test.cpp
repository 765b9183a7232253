// The parts in kernels of a user's. The library's kernels test the rest of them.
#include <cmath>

#include "inlay/tests/dsl/harness.h"

namespace inlay::test {
namespace {

using parts::MainloopHooks;

constexpr int64_t m = 128;
constexpr int64_t n = 128;
constexpr int64_t k = 256;

struct OneTile {
  parts::TileShape shape{.m = 64, .n = n, .k = 128};
  parts::MainloopOptions options{.stages = 2};
  parts::TileStoreOptions store{.dtype = f32, .subtile_n = 32};
  std::function<MainloopHooks(const parts::Tiling&, const Ref& a, const Ref& b)> hooks{};

  Kernel kernel() const {
    return record("one_tile", [&] {
      const Ref a = input("a", options.a_dtype, {m, k});
      const Ref b = options.b_layout == BLayout::kn
                        ? input("b", options.b_dtype, {k, n})
                        : input("b", options.b_dtype, {n, k}).transposed();
      const Ref out = output("out", f32, {m, n});
      const parts::Tiling tiling(shape, 1);
      const MainloopHooks added = hooks ? hooks(tiling, a, b) : MainloopHooks();
      run_scoped([&](Scope& scope) {
        const parts::Mainloop mainloop(scope, tiling, options);
        const parts::TileStore writer(scope, tiling, store);
        const Value zero = constant(i64, 0);
        mainloop.run(
            {a, b, zero, zero}, [&](const Ref& sums) { writer.write(sums, out, {{zero}, {zero}}); },
            added);
      });
    });
  }
};

struct Operands {
  std::mt19937_64 random{3};
  Numbers a = small_integers(m * k, random);
  Numbers b = small_integers(k * n, random);

  Numbers result(const OneTile& tile) const {
    const Numbers stored = tile.options.b_layout == BLayout::kn ? b : transpose(b, k, n);
    return run(tile.kernel(), {{"a", a}, {"b", stored}}).at("out");
  }
};

TEST_CASE_METHOD(Operands, "a mainloop loads what its hooks fetch", "[device]") {
  const bool is_of_a = GENERATE(false, true);
  const OneTile tile{.hooks = [&](const parts::Tiling&, const Ref& left, const Ref& right) {
    const auto other_half = [](const Slice& range) { return slice(128 - range.start, 128); };
    MainloopHooks hooks;
    if (is_of_a)
      hooks.fetch_a = [=](const Slice& range) { return left[{whole, other_half(range)}]; };
    if (!is_of_a) hooks.fetch_b = [=](const Slice& range) { return right[other_half(range)]; };
    return hooks;
  }};
  Numbers rotated = b;
  std::ranges::rotate(rotated, rotated.begin() + 128 * n);
  CHECK_SAME(result(tile), product(a, rotated, m, n, k));
}

TEST_CASE_METHOD(Operands, "a mainloop's producer gathers single rows of a and b", "[device]") {
  const OneTile tile{
      .shape = {.m = 64, .n = n, .k = 64},
      .options = {.b_layout = GENERATE(BLayout::kn, BLayout::nk),
                  .stages = 2,
                  .producer_registers = 120},
      .hooks = [](const parts::Tiling&, const Ref& left, const Ref& right) {
        const auto depth = [](const Slice& range) { return slice(range.start, 64); };
        return MainloopHooks{
            .fetch_a =
                [=](const Slice& range) {
                  return Elements(left[{whole, depth(range)}], {iota({m}, 0) * 5 % m}).load();
                },
            .fetch_b = [=](const Slice& range) { return -right[depth(range)].load(); }};
      }};
  Numbers gathered;
  for (int64_t at = 0; at < m * k; ++at) gathered.push_back(-a[at / k * 5 % m * k + at % k]);
  CHECK_SAME(result(tile), product(gathered, b, m, n, k));
}

TEST_CASE("a tile that is moved has to start at a whole subtile", "[device]") {
  const Kernel kernel = record("moved", [] {
    const Ref out = output("out", f32, {192, 64});
    const parts::TileStart row{scalar("row", i64)};
    const parts::Tiling tiling({.n = 64}, 1);
    run_scoped([&](Scope& scope) {
      const parts::TileStore store(scope, tiling,
                                   {.dtype = f32, .subtile_n = 32, .moves_rows = true});
      const Ref accumulator = scope.accumulator(f32, tiling.accumulator());
      accumulator.store(1);
      const parts::TileCorner corner = store.move_inside({row, {constant(i64, 0)}}, out);
      on_warpgroups({.count = 2}, [&] { store.write(accumulator, out, corner); });
    });
  });
  const Numbers out = run(kernel, {{"row", {128}}}).at("out");
  CHECK(std::ranges::count(out, 1) == 64 * 64);
  CHECK(out.back() == 1);
  CHECK_CONTAINS(
      message_of<DeviceFault>([&] { run(kernel, {{"row", {100}}}, {.is_checked = false}); }),
      "starts at a multiple of 64");
}

TEST_CASE_METHOD(Operands, "a mainloop multiplies weights that its hook dequantises", "[device]") {
  const OneTile tile{
      .shape =
          {.m = m, .n = 64, .k = 128, .wg_dimension = MatmulDimension::n, .swap_operands = true},
      .options = {.b_dtype = i8, .b_layout = BLayout::nk, .stages = 2},
      .store = {.dtype = f32},
      .hooks = [](const parts::Tiling&, const Ref&, const Ref&) {
        return MainloopHooks{.transform = [](const Ref& weights, const Slice& range) {
          return (weights.load().as(f32) * (range.start / 128 + 2).as(f32)).as(bf16);
        }};
      }};
  Numbers scaled = b;
  for (int64_t at = 0; at < k * n; ++at) scaled[at] *= at < 128 * n ? 2 : 3;
  CHECK_SAME(result(tile), product(a, scaled, m, n, k));
}

TEST_CASE_METHOD(Operands, "a mainloop scales each block of k by its hook", "[device]") {
  const DType dtype = GENERATE(e4m3, i8);
  const OneTile tile{
      .shape = {.m = 64, .n = n, .k = GENERATE(64, 256)},
      .options = {.a_dtype = dtype, .b_layout = BLayout::nk, .stages = 2, .promoted = {64, 64}},
      .hooks = [](const parts::Tiling&, const Ref&, const Ref&) {
        return MainloopHooks{.scale = [](const Slice& range, const Slice&, const Slice& columns) {
          return (range.start / 128 + 1 + columns.start).as(f32);
        }};
      }};
  Numbers scaled = b;
  for (int64_t at = 0; at < k * n; ++at)
    scaled[at] *= (at < 128 * n ? 1 : 2) + (at % n < 64 ? 0 : 64);
  CHECK_SAME(result(tile), product(a, scaled, m, n, k));
}

TEST_CASE("scales that would be applied wrongly are refused") {
  const auto complaint = [](const auto& add) {
    return message_of<KernelError>([&] {
      record("scaled", [&] {
        const Ref a = input("a", bf16, {m, k});
        const Ref b = input("b", u8, {k, n});
        const Ref scales = input("scales", f32, {m, 2});
        const parts::Tiling tiling({.n = n, .k = 128}, 1);
        MainloopHooks hooks;
        add(hooks, tiling, parts::TileProduct{a, b, constant(i64, 0), constant(i64, 64)}, scales);
      });
    });
  };
  CHECK_CONTAINS(
      complaint([](auto& hooks, const auto& tiling, const auto& tile, const Ref& scales) {
        add_block_scales(hooks, tiling, tile, {scales, scales});
      }),
      "starts at a multiple of its CTA's columns");
  CHECK_CONTAINS(
      complaint([](auto& hooks, const auto& tiling, const auto& tile, const Ref& scales) {
        add_dequantization(hooks, tiling, tile,
                           {.scales = scales, .scales_sums = true, .reorders = true});
      }),
      "needs codes of u4 or i4");
}

TEST_CASE("parts that do not fit together are refused") {
  const auto complaint = [](const OneTile& tile) {
    return message_of<KernelError>([&] { tile.kernel(); });
  };
  CHECK_CONTAINS(complaint({.store = {.dtype = f32, .subtile_n = 48}}), "64 x 48 does not divide");
  CHECK_CONTAINS(complaint({.shape = {.n = 128, .gated = true}}), "needs an epilogue");
  CHECK_CONTAINS(complaint({.store = {.dtype = f16}}), "TileStoreOptions::dtype is f16");
  CHECK_CONTAINS(complaint({.shape = {.k = 0}}), "sizes are positive");
  CHECK_CONTAINS(complaint({.options = {.promoted = {128, 64}}}), "a promoted part");
  const auto scaling = [](const parts::Tiling&, const Ref&, const Ref&) {
    return MainloopHooks{
        .scale = [](const Slice&, const Slice&, const Slice&) { return constant(f32, 2); }};
  };
  CHECK_CONTAINS(complaint({.hooks = scaling}), "needs MainloopOptions::promoted");
  const auto one_row = [](const parts::Tiling&, const Ref& a, const Ref&) {
    return MainloopHooks{.fetch_a = [=](const Slice& range) { return a[{0, range}].load(); }};
  };
  CHECK_CONTAINS(complaint({.hooks = one_row}), "takes a tile of shape [128, 128], not [128]");
  const auto gathering = [](const parts::Tiling&, const Ref& a, const Ref&) {
    return MainloopHooks{.fetch_a = [=](const Slice& range) { return a[{whole, range}].load(); }};
  };
  CHECK_CONTAINS(
      complaint({.shape = {.n = 64, .cluster_dimension = MatmulDimension::n}, .hooks = gathering}),
      "is multicast");
}

TEST_CASE("a softmax and a mask refuse tiles that would broadcast, at the author's line") {
  const auto complaint = [](const Body& body) {
    const std::string message = message_of<KernelError>([&] { record("misused", body); });
    CHECK_CONTAINS(message, "parts_test.cpp");
    return message;
  };
  const auto scores = [](const Shape& shape) { return full(f32, shape, 1); };
  for (const Shape& shape : {Shape{1, 64}, Shape{32, 64}, Shape{64}, Shape{64, 1, 64}}) {
    CHECK_CONTAINS(complaint([&] { parts::OnlineSoftmax({}).add(scores(shape)); }),
                   "f32[64, keys]");
    CHECK_CONTAINS(
        complaint([&] { parts::Visibility(0, 64, 64, true).mask(iota(shape, 0), 0, 64); }),
        "queries of [rows, 1]");
  }
  CHECK_CONTAINS(complaint([&] { parts::OnlineSoftmax({}).add(scores({64, 8}).as(f16)); }),
                 "not f16[64, 8]");
  CHECK_CONTAINS(
      complaint([&] { parts::OnlineSoftmax({.separate_sums = 16}).add(scores({64, 8})); }),
      "separate sums for 16 columns, not 8");
  CHECK_CONTAINS(complaint([] { parts::OnlineSoftmax({}).normaliser(); }), "only after `finish`");
  CHECK_CONTAINS(complaint([] { parts::OnlineSoftmax({}).log_total(); }), "only after `finish`");
  CHECK_CONTAINS(complaint([&] {
                   parts::OnlineSoftmax softmax({});
                   softmax.finish();
                   softmax.add(scores({64, 8}));
                 }),
                 "no scores after `finish`");
}

TEST_CASE("a part that is misused is refused") {
  const auto complaint =
      [](const std::function<void(Scope&, const parts::Tiling&, const Ref&)>& body) {
        return message_of<KernelError>([&] {
          record("misused", [&] {
            const Ref x = in_out("x", bf16, {m, k});
            const parts::Tiling tiling({.n = n});
            run_scoped([&](Scope& scope) { body(scope, tiling, x); });
          });
        });
      };
  CHECK_CONTAINS(complaint([](Scope& scope, const parts::Tiling& tiling, const Ref& x) {
                   const Value zero = constant(i64, 0);
                   parts::Mainloop(scope, tiling).run({x, x, zero, zero}, [](const Ref&) {});
                 }),
                 "b is [k, n]");
  CHECK_CONTAINS(
      complaint([](Scope& scope, const parts::Tiling& tiling, const Ref& x) {
        const Value zero = constant(i64, 0);
        parts::Mainloop(scope, tiling, {.b_dtype = f16}).run({x, x, zero, zero}, [](const Ref&) {});
      }),
      "b is bf16, and MainloopOptions::b_dtype is f16");
  CHECK_CONTAINS(
      complaint([](Scope& scope, const parts::Tiling& tiling, const Ref& x) {
        const parts::TileStart start{constant(i64, 0)};
        parts::TileStore(scope, tiling).write(scope.accumulator(f32, {64, 256}), x, {start, start});
      }),
      "not [64, 256]");
  CHECK_CONTAINS(complaint([](Scope&, const parts::Tiling&, const Ref&) {
                   parts::OnlineSoftmax({}).normaliser();
                 }),
                 "only after `finish`");
  const bool is_in_loop = GENERATE(false, true);
  CHECK_CONTAINS(complaint([&](Scope&, const parts::Tiling& tiling, const Ref& x) {
                   parts::SplitK split(tiling, x, Semaphore(handle_of(x)));
                   const parts::TileScheduler tiles(tiling, x.size(0), x.size(1));
                   const auto walk = [&] {
                     split.for_each(tiles, k, 2, [](const parts::WorkItem&) {});
                   };
                   is_in_loop ? loop(2, [&](const Value&) { walk(); }) : walk();
                 }),
                 is_in_loop ? "serves one walk" : "until `join`");
}

TEST_CASE("a tile store saturates to an unsigned type", "[device]") {
  const Kernel kernel = record("bytes", [] {
    const Ref out = output("out", u8, {128, 64});
    const Value value = scalar("value", i32);
    const parts::Tiling tiling({.n = 64}, 1);
    run_scoped([&](Scope& scope) {
      const parts::TileStore store(scope, tiling, {.dtype = u8});
      const Ref sums = scope.accumulator(i32, tiling.accumulator());
      sums.store(value);
      const parts::TileStart start{constant(i64, 0)};
      on_warpgroups({.count = 2}, [&] { store.write(sums, out, {start, start}); });
    });
  });
  for (const double value : {-3, 200, 300})
    CHECK_SAME(run(kernel, {{"value", {value}}}).at("out"),
               Numbers(8192, std::clamp(value, 0.0, 255.0)));
}

TEST_CASE("a masked softmax in blocks is that of the whole rows", "[device]") {
  constexpr int64_t rows = 16;
  constexpr int64_t keys = 40;
  const Kernel kernel = record("lse", [&] {
    const Ref x = input("x", f32, {rows, keys});
    const Ref out = output("out", f32, {rows, 1});
    const parts::Visibility sight(0, rows, keys, /*causal=*/true);
    parts::OnlineSoftmax softmax({.rows = rows, .scale = 0.5});
    loop({0, keys, 32}, [&](const Value& first) {
      const Value sees = sight.mask(sight.position(iota({rows, 1}, 0)), first.as(i32), 32);
      softmax.add(select(sees, x[{whole, slice(first, 32)}].load(), -INFINITY));
    });
    softmax.finish();
    out.store(log(exp((softmax.peak() - max(x[{0, 0}].load(), 0)) / 2) / softmax.normaliser()));
  });
  std::mt19937_64 random(4);
  const Numbers x = small_integers(rows * keys, random, 9);
  const double offset = GENERATE(0.0, 1e7);
  Numbers raised = x;
  for (double& score : raised) score += offset;
  const Numbers result = run(kernel, {{"x", raised}}).at("out");
  for (int64_t row = 0; row < rows; ++row) {
    double total = 0;
    for (int64_t key = 0; key <= row + keys - rows; ++key)
      total += std::exp(x[row * keys + key] / 2);
    CHECK(std::abs(result[row] + (offset > 0 ? x[0] : std::max(x[0], 0.0)) / 2 - std::log(total)) <
          1e-4);
  }
}

TEST_CASE("a softmax's log total survives a large peak, with one sum or many", "[device]") {
  constexpr int64_t keys = 3 * 256;
  const int64_t separate_sums = GENERATE(0, 256);
  const bool is_fused = GENERATE(false, true);
  const Kernel kernel = record("total", [&] {
    const Ref x = input("x", f32, {2, keys});
    parts::OnlineSoftmax softmax(
        {.rows = 2, .scale = 0.5, .is_fused = is_fused, .separate_sums = separate_sums});
    loop({0, keys, 256},
         [&](const Value& first) { softmax.add(x[{whole, slice(first, 256)}].load()); });
    softmax.finish();
    output("out", f32, {2, 1}).store(softmax.log_total());
  });
  // The peak rises with each block, and the second row is empty.
  Numbers x(2 * keys, -std::numeric_limits<double>::infinity());
  double total = 0;
  for (int64_t key = 0; key < keys; ++key) {
    const int64_t below_peak = (keys - 1 - key) / 256 + key % 5;
    x[key] = 2e6 - static_cast<double>(below_peak);
    total += std::exp((x[key] - 2e6) / 2);
  }
  const Numbers out = run(kernel, {{"x", x}}).at("out");
  CHECK(std::abs(out[0] - std::log(total)) < 1e-4);
  CHECK(out[1] == -INFINITY);
}

}  // namespace
}  // namespace inlay::test
