// Reshaped refs, loads that fill in what is outside, and hints to the cache.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "inlay/tests/dsl/lines.h"
#include "inlay/tests/dsl/refusal.h"

namespace inlay::test {
namespace {

// A view, and the array's position of each of its elements; -1 for one that is outside.
struct Model {
  void slice_by(int64_t dim, int64_t start, int64_t size) {
    const auto lines = lines_of(shape, dim);
    shape[dim] = size;
    const auto parts = lines_of(shape, dim);
    std::vector<int64_t> next(size_of(shape), -1);
    for (size_t line = 0; line < lines.size(); ++line) {
      for (int64_t at = std::max<int64_t>(-start, 0);
           at < size && start + at < std::ssize(lines[line]); ++at)
        next[parts[line][at]] = places[lines[line][start + at]];
    }
    places = next;
  }

  void swap_last_two() {
    const auto lines = lines_of(shape, std::ssize(shape) - 2);
    std::vector<int64_t> next;
    for (const std::vector<int64_t>& line : lines) {
      for (const int64_t at : line) next.push_back(places[at]);
    }
    std::swap(shape.end()[-2], shape.back());
    places = next;
  }

  Shape shape;
  std::vector<int64_t> places;
};

Shape refactor(int64_t count, std::mt19937_64& random) {
  Shape shape;
  for (int rank = static_cast<int>(random() % 3); rank > 0; --rank) {
    shape.push_back(std::gcd(count, pick<int64_t>(random, {1, 2, 3, 4, 8, 16, 48})));
    count /= shape.back();
  }
  shape.insert(shape.begin() + static_cast<int64_t>(random() % (shape.size() + 1)), count);
  return shape;
}

// Slices, transposes and reshapes at random. It passes over the reshapes that are refused.
Ref wander(Ref ref, const Value& zero, Model& model, std::mt19937_64& random, bool may_overhang,
           int& reshapes) {
  for (int step = 0; step < 4; ++step) {
    const auto dim = static_cast<int64_t>(random() % model.shape.size());
    const int64_t size = model.shape[dim];
    if (const uint64_t kind = random() % 5; kind == 0 && model.shape.size() > 1) {
      ref = ref.transposed();
      model.swap_last_two();
    } else if (kind <= 2) {
      const int64_t length = size % 2 == 0 ? size / 2 : size;
      const int64_t start = may_overhang
                                ? pick<int64_t>(random, {0, length, size - length / 2, -length / 2})
                                : size - length;
      ref = ref.sliced(dim, slice(random() % 2 == 0 ? zero + start : constant(i64, start), length));
      model.slice_by(dim, start, length);
    } else {
      const Shape shape = refactor(size_of(model.shape), random);
      try {
        ref = ref.reshaped(Sizes(shape.begin(), shape.end()));
        model.shape = shape;
        ++reshapes;
      } catch (const KernelError& error) {
        CHECK_CONTAINS(error.what(), "reshape");
      }
    }
  }
  return ref;
}

TEST_CASE("reshaped views show the elements that they should, and fill in the rest", "[device]") {
  int reshapes = 0;
  const int seeds = seed_count(120);
  for (int seed = 0; seed < seeds; ++seed) {
    std::mt19937_64 random(seed);
    const DType dtype = pick(random, {u4, i8, bf16, i32, f32});
    const Shape shape = pick<Shape>(random, {{768}, {16, 64}, {12, 32}, {2, 16, 64}, {6, 8, 4}});
    const bool is_shared = random() % 3 == 0;
    const bool swizzles =
        shape.size() > 1 && shape.back() * bit_width(dtype) == 1024 && random() % 2 == 0;
    const bool copies = !is_shared && random() % 3 == 0;
    CAPTURE(seed, to_string(dtype), is_shared, swizzles, copies);
    Model model{shape, lines_of({size_of(shape)}, 0).front()};
    const int64_t count = size_of(shape);
    const Kernel kernel = record("wander", [&] {
      const Ref x = in_out("x", dtype, Sizes(shape.begin(), shape.end()));
      const Ref out = output("out", dtype, {count});
      const Value zero = scalar("zero", i64) * 48;
      run_scoped([&](Scope& scope) {
        const Ref array = is_shared ? scope.shared("copy", dtype, shape, {swizzles ? 128 : 0}) : x;
        if (is_shared) array.store(x.load());
        const Ref view = wander(array, zero, model, random, !is_shared, reshapes);
        const Ref staged = scope.shared("staged", dtype, model.shape);
        const Barrier landed = scope.barrier("landed");
        if (copies) {
          copy_gmem_to_smem(view, staged, landed);
          landed.wait();
        }
        const Value seen = copies      ? staged.load()
                           : is_shared ? view.load()
                                       : view.load({.fill = 7});
        out[slice(0, size_of(model.shape))].store(reshape(seen, {size_of(model.shape)}));
        view.store(6);
        if (is_shared) x.store(array.load());
      });
    });
    Numbers x(count);
    for (double& value : x) value = static_cast<double>(random() % 6);
    Arrays results = run(kernel, {{"x", x}, {"zero", {0}}});
    Numbers seen;
    for (const int64_t place : model.places)
      seen.push_back(place >= 0 ? std::exchange(x[place], 6) : copies ? 0 : 7);
    results["out"].resize(seen.size());
    CHECK_SAME(results["out"], seen);
    CHECK_SAME(results["x"], x);
  }
  CHECK(reshapes > seeds / 2);
}

TEST_CASE("a ref with open sizes is reshaped, and TMA copies from that", "[device]") {
  const Kernel kernel = record("heads", [] {
    const Value batch = extent("batch");
    const Value length = extent("length");
    const Ref x = input("x", f32, {batch, length, 128});
    const Ref y = output("y", f32, {2, batch * length, 64});
    const Ref heads = x.reshaped({batch * length, -1, 64}).permuted({1, 0, 2});
    block_call({.grid = {parallel(2), sequential(ceil_div(batch * length, 16))},
                .inputs = {{.array = heads, .block = {squeezed, 16, 64}, .swizzle = 0}},
                .outputs = {{.array = y, .block = {squeezed, 16, 64}, .swizzle = 0}}},
               [](const Ref& from, const Ref& to) {
                 to.reshaped({2, 8, 64}).store(from.reshaped({2, 8, 64}).load());
               });
  });
  Numbers expected;
  for (int at = 0; at < 2 * 21 * 64; ++at) {
    const int place = at / 64 % 21 * 128 + at / (21 * 64) * 64 + at % 64;
    expected.push_back(place);
  }
  CHECK_SAME(
      run(kernel, {{"x", counting(int64_t{21} * 128)}}, {.extents = {{"batch", 3}, {"length", 7}}})
          .at("y"),
      expected);
  CHECK_CONTAINS(dump(kernel, Emit::ptx), "cp.async.bulk.tensor.3d.shared");
}

TEST_CASE("wgmma reads a buffer whose rows are regrouped", "[device]") {
  const Kernel kernel = record("regrouped", [] {
    const Ref a = input("a", f16, {2, 32, 64});
    const Ref out = output("out", f32, {64, 32});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("a", f16, {2, 32, 64}, {.swizzle = 128});
      const Ref sums = scope.accumulator(f32, {64, 32});
      buffer.store(a.load());
      wgmma(sums, buffer.reshaped({64, 64}), buffer[1].transposed());
      out.store(sums.load());
    });
  });
  std::mt19937_64 random(2);
  const Numbers a = small_integers(4096, random);
  CHECK_SAME(run(kernel, {{"a", a}}).at("out"),
             product(a, transpose(Numbers(a.begin() + 2048, a.end()), 32, 64), 64, 32, 64));
}

TEST_CASE("copies and threads agree on a swizzled buffer whose rows are split", "[device]") {
  const int64_t group = GENERATE(1, 3, 4, 12);
  const int64_t swizzle = GENERATE(32, 128);
  CAPTURE(group, swizzle);
  const int64_t tokens = 24 / group;
  const Kernel kernel = record("split", [&] {
    const Ref x = input("x", f16, {tokens, group + 1, 128});
    const Ref by_threads = output("by_threads", f16, {24, 128});
    const Ref by_tokens = output("by_tokens", f16, {tokens, group, 128});
    const Ref by_copy = output("by_copy", f16, {tokens, group, 128});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f16, {2, 24, 128}, {swizzle})[1];
      const Ref split = buffer.reshaped({tokens, group, 128});
      const Barrier landed = scope.barrier("landed");
      copy_gmem_to_smem(x[{whole, slice(1, group)}], split, landed);
      landed.wait();
      by_threads.store(buffer.load());
      loop(tokens, [&](const Value& token) { by_tokens[token].store(split[token].load()); });
      split.store(split.load() + 1);
      copy_smem_to_gmem(split.reshaped({24, 128}).reshaped({tokens, group, 128}), by_copy);
    });
  });
  std::mt19937_64 random(group);
  const Numbers x = small_integers(tokens * (group + 1) * 128, random);
  Numbers expected;
  for (int64_t at = 0; at < std::ssize(x); ++at) {
    if (at / 128 % (group + 1) > 0) expected.push_back(x[at]);
  }
  const Arrays results = run(kernel, {{"x", x}});
  CHECK_SAME(results.at("by_threads"), expected);
  CHECK_SAME(results.at("by_tokens"), expected);
  for (double& number : expected) ++number;
  CHECK_SAME(results.at("by_copy"), expected);
  CHECK_CONTAINS(dump(kernel, Emit::ptx), "cp.async.bulk.tensor.3d.shared");
}

TEST_CASE("a maximum that overhangs is right with a fill, in a loop and in a block", "[device]") {
  const int way = GENERATE(0, 1, 2);
  const Kernel kernel = record("peaks", [&] {
    const Value n = extent("n", {.multiple_of = 4});
    const Ref x = input("x", f32, {4, n});
    const Ref y = output("y", f32, {4});
    const LoadOptions lowest{.fill = -INFINITY, .cache = CachePolicy::evict_first};
    if (way == 0) {
      return y.store(
          loop({0, n, 512}, full(f32, {4}, -INFINITY), [&](const Value& at, const Value& peak) {
            return max(peak, reduce_max(x[{whole, slice(at, 512)}].load(lowest), {.dim = 1}));
          }));
    }
    block_call({.grid = {parallel(1), sequential(ceil_div(n, 512))},
                .inputs = {{x, {4, 512}}},
                .outputs = {{y, {4}, [](const Value&, const Value&) { return BlockIndex{0}; }}}},
               [&](const Ref& block, const Ref& peaks) {
                 when(program_id(1) == 0, [&] { peaks.store(-INFINITY); });
                 const Value tile =
                     way == 1 ? block.load(lowest) : transpose(block.transposed().load(lowest));
                 peaks.store(max(peaks.load(), reduce_max(tile, {.dim = 1})));
               });
  });
  CHECK(run(kernel, {{"x", counting(2400, -3000)}}, {.extents = {{"n", 600}}}).at("y") ==
        Numbers{-2401, -1801, -1201, -601});
}

TEST_CASE("a fill reaches through a reshape that only the block allows", "[device]") {
  const Kernel kernel = record("flat", [] {
    block_call({.grid = {parallel(1), parallel(1)},
                .inputs = {{input("x", f32, {2, 3}), {3, 4}}},
                .outputs = {{output("y", f32, {3, 4}), {3, 4}}}},
               [](const Ref& in, const Ref& out) {
                 out.store(reshape(in.reshaped({12}).load({.fill = 9}), {3, 4}));
               });
  });
  CHECK(run(kernel, {{"x", counting(6)}}).at("y") == Numbers{0, 1, 2, 9, 3, 4, 5, 9, 9, 9, 9, 9});
}

TEST_CASE("a fill does not excuse a position outside", "[device]") {
  const Kernel kernel = record("filled", [] {
    put("y", input("x", f32, {2, 3})[{scalar("at", i32), slice(0, 4)}].load({.fill = 9}));
  });
  const auto launch = [&](double at) { return run(kernel, {{"x", counting(6)}, {"at", {at}}}); };
  CHECK(launch(1).at("y") == Numbers{3, 4, 5, 9});
  CHECK_CONTAINS(message_of<DeviceFault>([&] { launch(2); }), "dimension 0 of 'x' at index 2");
}

TEST_CASE("picked elements are filled where they are masked or outside", "[device]") {
  const Kernel kernel = record("picked", [] {
    const Ref x = input("x", i32, {3, 2});
    const Value ids = iota({5}) - 1;
    const Value fill = scalar("fill", i32);
    put("rows", Elements(x[{slice(1, 9), slice(1, 2)}], {ids}).load({.fill = fill}));
    put("masked", Elements(x).where(iota({2}) == 0).load({.fill = 9}));
    put("one", Elements(x, {3, 0}).load({.fill = 9}));
    put("scalar", x[slice(2, 2)][{1, 0}].load({.fill = 9}));
  });
  const Arrays results = run(kernel, {{"x", counting(6)}, {"fill", {-1}}});
  CHECK(results.at("rows") == Numbers{-1, -1, 3, -1, 5, -1, -1, -1, -1, -1});
  CHECK(results.at("masked") == Numbers{0, 9, 2, 9, 4, 9});
  CHECK(results.at("one") == Numbers{9});
  CHECK(results.at("scalar") == Numbers{9});
}

TEST_CASE("hints to the cache change no result, and a prefetch may be past the end", "[device]") {
  const Kernel kernel = record("hinted", [] {
    const Ref x = input("x", f32, {3, 100});
    const Ref y = output("y", f32, {3, 100});
    loop(3, [&](const Value& row) {
      prefetch(x[row + 1]);
      prefetch(x.transposed());
      const Value first = x[row].load({.cache = CachePolicy::evict_first});
      const Value second = Elements(x[row], {iota({100})}).load({.cache = CachePolicy::evict_last});
      y[row].store(first, {.cache = CachePolicy::evict_last});
      Elements(y[row]).where(second < 150).store(-1, {.cache = CachePolicy::evict_first});
    });
  });
  Numbers expected = counting(300);
  std::fill_n(expected.begin(), 150, -1);
  CHECK_SAME(run(kernel, {{"x", counting(300)}}).at("y"), expected);
  for (const char* part : {"prefetch.global.L2", "ld.global.L2::cache_hint",
                           "st.global.L2::cache_hint", "L2::evict_first", "L2::evict_last"})
    CHECK_CONTAINS(dump(kernel, Emit::ptx), part);
}

TEST_CASE("misuse of reshapes, fills and prefetches") {
  const auto matrix = [] { return input("x", f32, {8, 12}); };
  refused("f32[8, 12] cannot be reshaped to [5, 20]: they are not known to have as many",
          [&] { matrix().reshaped({5, 20}); });
  refused("not known to have as many", [&] { matrix().reshaped({-1, 7}); });
  refused("sizes are 1 or more, and one may be -1", [&] { matrix().reshaped({-1, -1}); });
  refused("have gaps, or are out of order", [&] { matrix().transposed().reshaped({96}); });
  refused("have gaps, or are out of order", [&] { matrix()[{whole, slice(0, 6)}].reshaped({48}); });
  refused("whole number of the new rows", [&] { matrix()[slice(1, 4)].reshaped({2, 2, 12}); });
  refused("give an extent a multiple_of",
          [] { input("x", f32, {extent("n")})[slice(0, 8)].reshaped({2, 4}); });
  refused_in_scope("a reshape of a swizzled buffer keeps its columns",
                   [](Scope& scope) { scope.shared("s", f16, {8, 64}, {128}).reshaped({16, 32}); });
  refused_in_scope("must start at a multiple of 8 rows", [](Scope& scope) {
    const Ref rows = scope.shared("s", f16, {64, 64}, {128});
    const Ref groups = rows[slice(0, 64)].reshaped({8, 8, 64});
    const Ref uneven = scope.shared("t", f16, {24, 64}, {128}).reshaped({2, 12, 64});
    wgmma(scope.accumulator(f32, {64, 8}), rows, groups[1].transposed());
    wgmma(scope.accumulator(f32, {64, 8}), rows, uneven[{1, slice(0, 8)}].transposed());
  });
  refused_in_scope("it is an accumulator",
                   [](Scope& scope) { scope.accumulator(f32, {64, 8}).reshaped({512}); });
  refused_in_scope("there is none to fill",
                   [](Scope& scope) { scope.shared("s", f32, {8}).load({.fill = 1}); });
  refused("the number 0.5 would change as i32", [] { input("x", i32, {8}).load({.fill = 0.5}); });
  refused("this needs f32, not i64", [&] { matrix().load({.fill = constant(i64, 1)}); });
  refused("a prefetch takes up to 1 MiB", [] { prefetch(input("x", f32, {1 << 20})); });
  refused("not global f32[?]", [] { prefetch(input("x", f32, {extent("n")})); });
  refused_in_scope("not shared f32[8]",
                   [](Scope& scope) { prefetch(scope.shared("s", f32, {8})); });
}

}  // namespace
}  // namespace inlay::test
