// Shape changes and reductions, against plain C++.
#include <cmath>
#include <numeric>

#include "inlay/tests/dsl/semantics.h"

namespace inlay::test {
namespace {

struct Array {
  Shape shape;
  Numbers elements;

  static Array of(const Shape& shape, const std::function<double(const Shape&)>& element) {
    Array array{shape, Numbers(size_of(shape))};
    Shape at(shape.size());
    for (double& number : array.elements) {
      number = element(at);
      for (int64_t dim = std::ssize(shape) - 1; dim >= 0; --dim) {
        at[dim] = (at[dim] + 1) % shape[dim];
        if (at[dim] != 0) break;
      }
    }
    return array;
  }

  double operator()(const Shape& at) const {
    int64_t position = 0;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      position = position * shape[dim] + at[dim] % shape[dim];
    return elements[position];
  }
};

// A value that is being recorded, and what it has to be.
struct Twin {
  Value value;
  Array array;
};

// The integers from `low` to `high` are exact in a type.
struct ExactRange {
  explicit ExactRange(DType dtype)
      : high(dtype == boolean               ? 1
             : dtype == e5m2 || dtype == i4 ? 7
             : dtype == e4m3 || dtype == u4 ? 15
                                            : 100),
        low(is_float(dtype) || is_signed_integer(dtype) ? -high : 0) {}

  int high;
  int low;
};

// Sums are taken modulo the end of the range, so that they stay in it.
class Program {
 public:
  Program(std::mt19937_64& random, ExactRange range) : random_(random), range_(range) {}

  Twin step(const Twin& x) {
    const size_t rank = x.array.shape.size();
    const size_t dim = rank == 0 ? 0 : random_() % rank;
    switch (rank == 0 ? 0 : random_() % 8) {
      case 0:
        return repeated(x, dim);
      case 1:
        return permuted(x);
      case 2:
        return reshaped(x);
      case 3:
        return sliced(x, dim);
      case 4:
        return reduced(x, dim, /*keep_dim=*/false);
      case 5:
        return larger(x, reduced(x, dim, /*keep_dim=*/true));
      case 6:
        return larger(x, counted(x, dim));
      default:
        return larger(x,
                      {reshape(permuted(x).value, x.array.shape), {x.array.shape, last_.elements}});
    }
  }

 private:
  Twin repeated(const Twin& x, size_t dim) {
    if (x.array.shape.size() > 2 || x.array.elements.size() > 1000) return x;
    Shape thin = x.array.shape;
    thin.insert(thin.begin() + static_cast<int64_t>(dim), 1);
    Shape wide = thin;
    wide[dim] = pick(random_, {1, 3, 8});
    return {broadcast(reshape(x.value, thin), wide),
            Array::of(wide, Array{thin, x.array.elements})};
  }

  Twin permuted(const Twin& x) {
    Shape order(x.array.shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[random_() % order.size()], order.back());
    const auto reorder = [&](const Shape& list) {
      Shape reordered(list.size());
      for (size_t dim = 0; dim < list.size(); ++dim) reordered[dim] = list[order[dim]];
      return reordered;
    };
    last_ =
        Array::of(reorder(x.array.shape), [&](const Shape& at) { return x.array(reorder(at)); });
    return {permute(x.value, order), last_};
  }

  Twin reshaped(const Twin& x) {
    const int64_t size = std::ssize(x.array.elements);
    const int64_t width = std::gcd<int64_t>(size, pick(random_, {1, 6, 16, 128}));
    const Shape shape{size / width, width};
    return {reshape(x.value, shape), {shape, x.array.elements}};
  }

  Twin sliced(const Twin& x, size_t dim) {
    Shape shape = x.array.shape;
    const auto start = static_cast<int64_t>(random_() % 3 * shape[dim] / 3);
    shape[dim] = std::max<int64_t>((shape[dim] - start) / pick(random_, {1, 2}), 1);
    return {slice(x.value, static_cast<int64_t>(dim), start, shape[dim]),
            Array::of(shape, [&](Shape at) {
              at[dim] += start;
              return x.array(at);
            })};
  }

  Twin reduced(const Twin& x, size_t dim, bool keep_dim) {
    const uint64_t kind = random_() % 3;
    Shape shape = x.array.shape;
    shape[dim] = 1;
    Array array = Array::of(shape, [&](Shape at) {
      Numbers line;
      for (; at[dim] < x.array.shape[dim]; ++at[dim]) line.push_back(x.array(at));
      if (kind == 0) return std::fmod(std::reduce(line.begin(), line.end()), range_.high + 1);
      return kind == 1 ? std::ranges::max(line) : std::ranges::min(line);
    });
    if (!keep_dim) array.shape.erase(array.shape.begin() + static_cast<int64_t>(dim));
    const Along along{static_cast<int64_t>(dim), keep_dim};
    if (kind == 0)
      return {(sum(x.value.as(f32), along).as(i32) % (range_.high + 1)).as(x.value.dtype()), array};
    return {kind == 1 ? reduce_max(x.value, along) : reduce_min(x.value, along), array};
  }

  Twin counted(const Twin& x, size_t dim) const {
    const int period = range_.high + 1;
    return {(iota(x.array.shape, static_cast<int64_t>(dim)) % period).as(x.value.dtype()),
            Array::of(x.array.shape, [&](const Shape& at) { return at[dim] % period; })};
  }

  // Keeps something of both, so that neither can be wrong unseen.
  Twin larger(const Twin& x, const Twin& y) const {
    const int ends = range_.low + range_.high;
    const Value mirrored = y.value.dtype() == boolean ? ~y.value : ends - y.value;
    return {select(x.value > y.value, x.value, mirrored),
            Array::of(x.array.shape, [&](const Shape& at) {
              return x.array(at) > y.array(at) ? x.array(at) : ends - y.array(at);
            })};
  }

  std::mt19937_64& random_;
  ExactRange range_;
  Array last_;
};

void check_random_programs(int count, uint64_t seed) {
  std::mt19937_64 random(seed);
  int exchanging = 0;
  for (int trial = 0; trial < count; ++trial) {
    const DType dtype = all_types[trial % all_types.size()];
    const ExactRange range(dtype);
    const auto shape =
        pick<Shape>(random, {{3}, {129}, {1024}, {5, 7}, {64, 24}, {64, 64}, {2, 192}, {3, 4, 40}});
    CAPTURE(trial, to_string(dtype), shape);
    const Array x = Array::of(shape, [&](const Shape&) {
      return range.low + static_cast<int>(random() % (range.high - range.low + 1));
    });
    Array expected;
    const Kernel kernel = record("random", [&] {
      Twin twin{input("x", dtype, {shape.begin(), shape.end()}).load(), x};
      if (shape[0] == 64 && trial % 2 == 0)
        twin.value = twin.value.with_layout(TileLayout::accumulator);
      Program program(random, range);
      for (int step = 0; step < 4; ++step) twin = program.step(twin);
      expected = twin.array;
      output("out", dtype, {expected.shape.begin(), expected.shape.end()}).store(twin.value);
    });
    CHECK_SAME(run(kernel, {{"x", x.elements}}, {.seed = random()}).at("out"), expected.elements);
    if (dump_after(kernel, "reserve-exchange").find(" via ") != std::string::npos) ++exchanging;
  }
  // Both ways of moving elements have had their turn.
  CHECK(exchanging > count / 10);
  CHECK(exchanging < count * 9 / 10);
}

}  // namespace

TEST_CASE("random programs of shape changes and reductions agree with C++", "[device]") {
  check_random_programs(150, 13);
}

TEST_CASE("many more random programs agree on a GPU", "[.gpu]") { check_random_programs(400, 14); }

TEST_CASE("every type reduces in its own arithmetic", "[device]") {
  const DType dtype = GENERATE(from_range(all_types));
  const int64_t dim = GENERATE(0, 1);
  CAPTURE(to_string(dtype), dim);
  constexpr int64_t rows = 5;
  constexpr int64_t columns = 67;
  std::mt19937_64 random(19);
  Bits x = random_elements(dtype, rows * columns, random);
  // Sums of integers are exact in f32, in any order. A NaN is in one row and one column.
  if (is_float(dtype)) {
    for (uint64_t& bits : x)
      bits = encode_element(dtype, static_cast<double>(random() % 500) - 200);
    x[100] = encode_element(dtype, NAN);
  }
  if (dtype == boolean) std::fill_n(x.begin() + columns, 2 * columns, 1);
  const int64_t kept = dim == 0 ? columns : rows;
  std::map<std::string, Value (*)(const Term&, const Along&)> reductions{
      {"+", sum}, {"max", reduce_max}, {"min", reduce_min}};
  if (dtype == boolean) reductions = {{"|", reduce_max}, {"&", reduce_min}};
  const Kernel kernel = record("reductions", [&] {
    const Value tile = input("x", dtype, {rows, columns}).load();
    for (const auto& [name, reduce] : reductions)
      output(name, dtype, {kept}).store(reduce(tile, {dim}));
  });
  const BitArrays results = Harness(kernel).launch_bits({{{"x", x}}}).front();
  const DType working = is_float(dtype) ? f32 : dtype;
  for (const Rule& rule : rules_of(working)) {
    if (!reductions.contains(rule.name)) continue;
    Bits expected;
    for (int64_t line = 0; line < kept; ++line) {
      const auto element = [&](int64_t at) {
        return expected_cast(dtype, working,
                             x[dim == 0 ? at * columns + line : line * columns + at]);
      };
      uint64_t total = element(0);
      for (int64_t at = 1; at < rows * columns / kept; ++at)
        total = rule.expect(total, element(at));
      expected.push_back(expected_cast(working, dtype, total));
    }
    INFO(rule.name);
    CHECK_ELEMENTS(dtype, results.at(rule.name), expected);
  }
}

TEST_CASE("one true element anywhere makes \"any\" true, and padding does not", "[device]") {
  const Shape shape = GENERATE(Shape{3}, Shape{5, 67});
  const int64_t size = size_of(shape);
  // Each warpgroup asks of another element, and the last questions are of none.
  const Kernel kernel = record("any", [&] {
    const Ref x = input("x", i32, Sizes(shape.begin(), shape.end()));
    const Ref found = output("found", boolean, {size + 2});
    loop({warpgroup_axis("warpgroup", 2), size + 2, 2},
         [&](const Value& at) { found[at].store(reduce_max(x.load() == (size - at).as(i32))); });
  });
  Numbers expected(size, 1);
  expected.resize(size + 2);
  CHECK_SAME(run(kernel, {{"x", counting(size, 1)}}).at("found"), expected);
}

TEST_CASE("a reduction's own shared memory disturbs neither a tile nor the next one", "[device]") {
  const uint64_t seed = GENERATE(range(0, 4));
  const Kernel kernel = record("then_tile", [] {
    const Ref x = input("x", f32, {2, 128});
    const Ref out = output("out", f32, {2, 4, 32});
    const Value first = sum(x[0].load());
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f32, {2, 4, 32}, {128});
      buffer[0].store(first);
      buffer[1].store(sum(x[1].load()));
      copy_smem_to_gmem(buffer, out);
    });
  });
  Numbers x(128, 1);
  x.resize(256, 2);
  Numbers expected(128, 128);
  expected.resize(256, 256);
  CHECK_SAME(run(kernel, {{"x", x}}, {.seed = seed}).at("out"), expected);
}

TEST_CASE("two branches on one mask leave the warps whole for a reduction", "[device]") {
  const Kernel kernel = record("converge", [] {
    const Ref x = in_out("x", i32, {2, 128});
    const Value is_odd = x[0].load() % 2 == 1;
    Elements(x[0]).where(is_odd).store(1);
    Elements(x[1]).where(is_odd).store(0);
    output("total", i32, {128}).store(sum(x.load()));
  });
  const Numbers before = counting(256);
  double total = 0;
  for (int at = 0; at < 128; ++at) total += at % 2 == 1 ? 1 : before[at] + before[128 + at];
  CHECK_SAME(run(kernel, {{"x", before}}).at("total"), Numbers(128, total));
}

TEST_CASE("a sum along one dimension keeps the others, in f32", "[device]") {
  const Kernel kernel = record("sums", [] {
    const Value ones = input("ones", bf16, {2, 1024}).load();
    output("columns", bf16, {1024}).store(sum(ones, {0}));
    output("rows", bf16, {2}).store(sum(ones, {-1}));
    output("all", bf16, {}).store(sum(ones));
  });
  CHECK(run(kernel, {{"ones", Numbers(2048, 1)}}) ==
        Arrays{{"columns", Numbers(1024, 2)}, {"rows", {1024, 1024}}, {"all", {2048}}});
}

TEST_CASE("reductions in a loop, in several warpgroups, keep apart", "[device]") {
  const uint64_t seed = GENERATE(range(0, 4));
  const Kernel kernel = record("apart", [] {
    const Ref out = output("out", i32, {2, 3, 128});
    const Axis warpgroup = warpgroup_axis("warpgroup", 2);
    loop(3, [&](const Value& lap) {
      out[{warpgroup, lap}].store(sum(full(i32, {128}, (warpgroup * 3 + lap).as(i32))));
    });
  });
  Numbers expected;
  for (const double number : counting(6)) expected.insert(expected.end(), 128, 128 * number);
  CHECK_SAME(run(kernel, {}, {.seed = seed}).at("out"), expected);
}

TEST_CASE("a NaN anywhere is the maximum and the minimum", "[device]") {
  const Kernel kernel = record("nan", [] {
    const Value x = select(iota({200}) == grid_axis("at", 200).as(i32), std::nan(""), 1.0);
    device_assert((reduce_max(x) != reduce_max(x)) & (reduce_min(x) != reduce_min(x)), "not NaN");
  });
  CHECK_NOTHROW(run(kernel));
}

TEST_CASE("unsigned reductions compare without a sign", "[device]") {
  const Kernel kernel = record("unsigned", [] {
    const Value x = input("x", u32, {3}).load();
    output("max", u32, {}).store(reduce_max(x));
    output("min", u32, {}).store(reduce_min(x));
  });
  CHECK(run(kernel, {{"x", {7, 4e9, 5}}}) == Arrays{{"max", {4e9}}, {"min", {5}}});
}

TEST_CASE("a whole warp reduces 32-bit integers by one instruction", "[device]") {
  const DType dtype = GENERATE(i32, u32);
  const Kernel kernel = record("warps", [&] {
    const Value x = input("x", dtype, {100}).load();
    output("sum", dtype, {}).store(sum(x));
    output("min", dtype, {}).store(reduce_min(x));
    output("max", dtype, {}).store(reduce_max(x));
  });
  const std::string type = dtype == i32 ? ".s32" : ".u32";
  for (const char* name : {"redux.sync.add", "redux.sync.min", "redux.sync.max"})
    CHECK_CONTAINS(compile(kernel).ptx, name + type);
  // Their top bits differ, and the unsigned sum wraps.
  const double first = dtype == i32 ? -70 : 0x1p31 - 70;
  Numbers x = counting(100, first);
  std::ranges::shuffle(x, std::mt19937_64(20));
  CHECK(run(kernel, {{"x", x}}) == Arrays{{"sum", {dtype == i32 ? -2050 : 0x1p32 - 2050}},
                                          {"min", {first}},
                                          {"max", {first + 99}}});
}

TEST_CASE("an accumulator's rows reduce and broadcast without shared memory") {
  const CompiledKernel compiled = compile(record("rows", [] {
    const Ref x = in_out("x", f32, {64, 128});
    const Value tile = x.load().with_layout(TileLayout::accumulator);
    const Value bias = input("bias", f32, {128}).load();
    x.store(tile - reduce_max(tile, {.dim = 1, .keep_dim = true}) + bias);
  }));
  CHECK(compiled.launch.shared_bytes == 0);
}

TEST_CASE("convert_layout joins tiles of different layouts", "[device]") {
  const Kernel kernel = record("convert", [] {
    const Ref x = in_out("x", f32, {64, 16});
    const Value a = x.load().with_layout(TileLayout::accumulator);
    const Value b = transpose(transpose(x.load().with_layout(TileLayout::coalesced)));
    output("old", f32, {64, 16})
        .store(x.swap(convert_layout(a).with_layout(TileLayout::coalesced) * 2 - b + 1));
  });
  CHECK(run(kernel, {{"x", counting(1024)}}) ==
        Arrays{{"x", counting(1024, 1)}, {"old", counting(1024)}});
}

TEST_CASE("a failed assertion gives its text and its line", "[device]") {
  const std::string text = "100% {} \"quoted\"\nand $0";
  int line = 0;
  const Kernel kernel = record("assert", [&] {
    line = __LINE__ + 1;
    device_assert(input("x", i32, {300}).load() < 299, text);
  });
  CHECK_NOTHROW(run(kernel, {{"x", counting(300, -1)}}));
  const std::string message = message_of<DeviceFault>([&] { run(kernel, {{"x", counting(300)}}); });
  CHECK_CONTAINS(message, text);
  CHECK_CONTAINS(message, "array_test.cpp:" + std::to_string(line));
}

TEST_CASE("a failed assertion shows its values", "[device]") {
  const Kernel kernel = record("assert", [] {
    const Value a = scalar("a", i32);
    const Value b = scalar("b", i64);
    device_assert(a != 7, "a is {}!", {a});
    device_assert(a + iota({40}) != 0, "{} meets {} here", {a, b});
  });
  const auto launch = [&](double a) { run(kernel, {{"a", {a}}, {"b", {0x1p40}}}); };
  CHECK_NOTHROW(launch(1));
  CHECK_CONTAINS(message_of<DeviceFault>([&] { launch(7); }), "a is 7!");
  CHECK_CONTAINS(message_of<DeviceFault>([&] { launch(-39); }), "-39 meets 1099511627776 here");
}

TEST_CASE("an assertion's values are at most two integer scalars, each with its place") {
  const auto error = [](const Body& body) {
    return message_of<KernelError>([&] { record("assert", body); });
  };
  CHECK_CONTAINS(error([] { device_assert(true, "{} {}", {1}); }), "a {} for 2, and gets 1");
  CHECK_CONTAINS(error([] { device_assert(true, "none", {1}); }), "a {} for 0, and gets 1");
  CHECK_CONTAINS(error([] { device_assert(true, "{}{}{}", {1, 2, 3}); }), "up to 2 values");
  CHECK_CONTAINS(error([] { device_assert(true, "{}", {constant(f32, 1)}); }), "a value to show");
  CHECK_CONTAINS(error([] { device_assert(true, "{}", {iota({4})}); }), "a value to show");
}

TEST_CASE("an iota compares with any limit", "[device]") {
  const Numbers limits{INT32_MIN, INT32_MIN + 1, -2, -1, 0, 1, 5, 39, 40, INT32_MAX};
  const Kernel kernel = record("masks", [&] {
    const Value limit = input("limits", i32, {limits.size(), 1}).load();
    const Value column = iota({std::ssize(limits), 40}, 1);
    const Ref out = output("out", i32, {limits.size(), 40});
    out.store((column < limit).as(i32) + 2 * (column <= limit).as(i32) +
              4 * (column > limit).as(i32) + 8 * (column >= limit).as(i32));
  });
  Numbers expected;
  for (const double limit : limits) {
    for (int column = 0; column < 40; ++column)
      expected.push_back(column < limit ? 3 : column == limit ? 10 : 12);
  }
  CHECK_SAME(run(kernel, {{"limits", limits}}).at("out"), expected);
}

TEST_CASE("a transposition from memory to memory is right at any shape", "[device]") {
  std::mt19937_64 random(GENERATE(range(0, 24)));
  const DType dtype = pick(random, {i4, i8, bf16, f32, i64});
  const int64_t rows = pick<int64_t>(random, {16, 32, 48, 64, 96, 128});
  const int64_t columns = pick<int64_t>(random, {8, 16, 24, 32, 64, 96});
  const int64_t m = rows * 2 - pick<int64_t>(random, {0, 8, 14});
  const int64_t n = columns * 2 - pick<int64_t>(random, {0, 2, 8});
  CAPTURE(to_string(dtype), rows, columns, m, n);
  const Kernel kernel = record("transpose", [&] {
    const Ref x = input("x", dtype, {m, n});
    const Ref y = output("y", dtype, {n, m});
    const Slice i = slice(grid_axis("i", 2) * rows, rows);
    const Slice j = slice(grid_axis("j", 2) * columns, columns);
    y[{j, i}].store(transpose(x[{i, j}].load()));
  });
  const Numbers x = small_integers(m * n, random, 7);
  CHECK_SAME(run(kernel, {{"x", x}}).at("y"), transpose(x, m, n));
}

TEST_CASE("a transposition loads and stores vectors, without shared memory") {
  const DType dtype = GENERATE(bf16, f32);
  const int64_t side = GENERATE(64, 128);
  const CompiledKernel compiled = compile(record("transpose", [&] {
    output("y", dtype, {side, side}).store(transpose(input("x", dtype, {side, side}).load()));
  }));
  CHECK(compiled.launch.shared_bytes == 0);
  CHECK_CONTAINS(compiled.ptx, "B.v4.b32");  // After the size that the L2 cache is to fetch.
  CHECK_CONTAINS(compiled.ptx,
                 dtype == bf16 && side == 64 ? "st.global.v2.b32" : "st.global.v4.b32");
  for (const char* narrow : {"ld.global.b", "B.b", "st.global.b"})
    CHECK(compiled.ptx.find(narrow) == std::string::npos);
}

TEST_CASE("a tile that is transposed and also reshaped or reduced takes no shared memory") {
  const bool is_reduced = GENERATE(false, true);
  const Kernel kernel = record("both", [&] {
    const Value x = input("x", f32, {128, 128}).load();
    output("y", f32, {128, 128}).store(transpose(x));
    const Value other = is_reduced ? sum(x, {.dim = 1}) : reshape(x, {16'384});
    output("z", f32, {other.shape()[0]}).store(other);
  });
  CHECK(compile(kernel).launch.shared_bytes == 0);
}

TEST_CASE("an iota and a broadcast may be larger than the registers", "[device]") {
  constexpr int64_t size = 32'768;
  const Kernel kernel = record("wide", [&] {
    const Value x = input("x", bf16, {size}).load();
    output("total", f32, {}).store(sum(select(iota({size}) < 30'000, x, 0).as(f32)));
    output("table", i32, {256, 128}).store(iota({256, 1}, 0) * 128 + iota({1, 128}, 1));
  });
  const Arrays out = run(kernel, {{"x", Numbers(size, 1)}});
  CHECK(out.at("total") == Numbers{30'000});
  CHECK_SAME(out.at("table"), counting(size));
}

}  // namespace inlay::test
