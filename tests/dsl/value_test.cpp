// Arithmetic and casts against plain C++, on each type's edge values.
#include <algorithm>
#include <cmath>

#include "inlay/tests/dsl/semantics.h"

namespace inlay::test {
namespace {

// A row for each first operand, and a column for each second.
Bits table_of(const Rule& rule, const Bits& operands) {
  Bits table;
  for (const uint64_t a : operands) {
    for (const uint64_t b : operands) table.push_back(rule.expect(a, b));
  }
  return table;
}

Value constant_of(DType dtype, uint64_t bits) { return constant(dtype, literal(dtype, bits)); }

DType unsigned_type(int width) {
  return *std::ranges::find_if(all_types, [&](DType dtype) {
    return is_unsigned_integer(dtype) && bit_width(dtype) == width;
  });
}

std::optional<uint64_t> folded_bits(const Value& value) {
  const DType dtype = value.dtype();
  const Value word = dtype == boolean ? value : bitcast(value, unsigned_type(bit_width(dtype)));
  return word.as_constant();
}

// Every element of a small type. For a wide one, the numbers on and beside the ties between two
// neighbours of each narrower float, some of which a second rounding would get wrong.
Bits cast_samples(DType from) {
  Bits samples = edge_values(from);
  if (bit_width(from) <= 8) {
    const uint64_t count = from == boolean ? 2 : uint64_t{1} << bit_width(from);
    for (uint64_t bits = 0; bits < count; ++bits) samples.push_back(bits);
    return samples;
  }
  for (const int fraction_bits : {2, 3, 7, 10, 23}) {
    for (const int exponent : {-127, -15, -7, 0, 3, 8, 14, 15, 30, 62, 127}) {
      const double half = std::ldexp(1, -fraction_bits - 1);
      for (const double significand : {1 + half, -1 - 3 * half, 2 - half}) {
        const double tie = std::ldexp(significand, exponent);
        if (!is_in_range(from, tie)) continue;
        const uint64_t bits = encode_element(from, tie);
        for (const uint64_t beside : {bits - 1, bits, bits + 1})
          samples.push_back(expected_cast(u64, unsigned_type(bit_width(from)), beside));
      }
    }
  }
  return samples;
}

// Checks a conversion of each sample to each target, at run time and as a constant.
void check_conversions(DType from, const Bits& samples, const std::vector<DType>& targets,
                       const std::function<Value(const Value&, DType)>& convert,
                       uint64_t (*expect)(DType, DType, uint64_t)) {
  std::map<DType, Bits> folded;
  const Kernel kernel = record("conversions", [&] {
    const Value x = input("x", from, {samples.size()}).load();
    for (const DType to : targets) {
      output(to_string(to), to, {samples.size()}).store(convert(x, to));
      for (const uint64_t bits : samples) {
        const std::optional<uint64_t> known = folded_bits(convert(constant_of(from, bits), to));
        if (known) folded[to].push_back(*known);
      }
    }
  });
  const BitArrays results = Harness(kernel).launch_bits({{{"x", samples}}}).front();
  for (const DType to : targets) {
    INFO(to_string(from) << " to " << to_string(to));
    Bits expected;
    for (const uint64_t bits : samples) expected.push_back(expect(from, to, bits));
    CHECK_ELEMENTS(to, results.at(std::string(to_string(to))), expected);
    // Only clamping is left to later stages.
    if (folded.contains(to) || !is_float(from) || !is_integer(to))
      CHECK_ELEMENTS(to, folded[to], expected);
  }
}

}  // namespace

TEST_CASE("every operation is total, and rounds as its type does", "[device]") {
  const DType dtype = GENERATE(from_range(all_types));
  const Bits edges = edge_values(dtype);
  const std::vector<Rule> rules = rules_of(dtype);
  const Kernel kernel = record("table", [&] {
    const Value a = input("a", dtype, {edges.size(), 1}).load();
    const Value b = input("b", dtype, {edges.size()}).load();
    for (const Rule& rule : rules)
      output(rule.name, rule.result, {edges.size(), edges.size()}).store(rule.record(a, b));
  });
  const BitArrays results = Harness(kernel).launch_bits({{{"a", edges}, {"b", edges}}}).front();
  for (const Rule& rule : rules) {
    INFO(to_string(dtype) << " " << rule.name);
    CHECK_ELEMENTS(rule.result, results.at(rule.name), table_of(rule, edges));
  }
}

TEST_CASE("every operation on constants folds to the same result") {
  const DType dtype = GENERATE(from_range(all_types));
  const Bits edges = edge_values(dtype);
  for (const Rule& rule : rules_of(dtype)) {
    INFO(to_string(dtype) << " " << rule.name);
    Bits folded;
    record("fold", [&] {
      for (const uint64_t a : edges) {
        for (const uint64_t b : edges) {
          const Value result = rule.record(constant_of(dtype, a), constant_of(dtype, b));
          folded.push_back(folded_bits(result).value());
        }
      }
    });
    CHECK_ELEMENTS(rule.result, folded, table_of(rule, edges));
  }
}

TEST_CASE("a number on either side simplifies an operation without changing it", "[device]") {
  const DType dtype = GENERATE(from_range(all_types));
  const Bits edges = edge_values(dtype);
  std::vector<Rule> rules = rules_of(dtype);
  std::erase_if(rules, [](const Rule& rule) { return rule.is_unary; });
  const Kernel kernel = record("numbers", [&] {
    const Ref x = input("x", dtype, {edges.size()});
    const int64_t n = std::ssize(edges);
    const Axis at = grid_axis("at", n);
    const Value element = x[at].load();
    // Scalars fold the most. The results are gathered into tiles, since a store costs far more.
    for (const Rule& rule : rules) {
      const Value position = iota({n});
      Value row = full(rule.result, {n}, literal(rule.result, 0));
      Value column = row;
      for (size_t other = 0; other < edges.size(); ++other) {
        const Term number = literal(dtype, edges[other]);
        row = select(position == other, rule.record(element, number), row);
        column = select(position == other, rule.record(number, element), column);
      }
      output("x " + rule.name, rule.result, {n, n})[at].store(row);
      output(rule.name + " x", rule.result, {n, n})[{whole, at}].store(column);
    }
  });
  const BitArrays results = Harness(kernel).launch_bits({{{"x", edges}}}).front();
  for (const Rule& rule : rules) {
    INFO(to_string(dtype) << " " << rule.name);
    CHECK_ELEMENTS(rule.result, results.at("x " + rule.name), table_of(rule, edges));
    CHECK_ELEMENTS(rule.result, results.at(rule.name + " x"), table_of(rule, edges));
  }
}

TEST_CASE("every type casts to every type", "[device]") {
  const DType from = GENERATE(from_range(all_types));
  check_conversions(
      from, cast_samples(from), {all_types.begin(), all_types.end()},
      [](const Value& x, DType to) { return x.as(to); }, expected_cast);
}

TEST_CASE("a constant float clamps to an integer as a run-time one does", "[device]") {
  const DType from = GENERATE(filter(is_float, from_range(all_types)));
  const DType to = GENERATE(i4, u8, i32, u64);
  CAPTURE(to_string(from), to_string(to));
  const Bits edges = edge_values(from);
  Bits expected;
  const Kernel kernel = record("clamp", [&] {
    const Ref out = output("out", to, {edges.size()});
    for (const uint64_t bits : edges) {
      out[expected.size()].store(constant_of(from, bits).as(to));
      expected.push_back(expected_cast(from, to, bits));
    }
  });
  CHECK_ELEMENTS(to, Harness(kernel).launch_bits({{}}).front().at("out"), expected);
}

TEST_CASE("every type bitcasts to those of its width", "[device]") {
  const DType from = GENERATE(from_range(all_types));
  std::vector<DType> targets;
  std::ranges::copy_if(all_types, std::back_inserter(targets), std::bind_front(can_bitcast, from));
  Bits samples = cast_samples(from);
  std::erase_if(samples, std::bind_front(is_nan, from));
  check_conversions(
      from, samples, targets, [](const Value& x, DType to) { return bitcast(x, to); },
      expected_bitcast);
}

TEST_CASE("a 16-bit float's bits compare as the other 16-bit float", "[device]") {
  const auto [from, to] = GENERATE(table<DType, DType>({{f16, bf16}, {bf16, f16}}));
  const Kernel kernel = record("reinterpreted", [&] {
    // LLVM rewrites only a bitcast that has one use.
    const Value x = input("x", f32, {4}).load().as(from);
    const Value y = input("y", f32, {4}).load().as(from);
    output("direct", boolean, {4}).store(bitcast(x, to) != 0);
    output("by_integer", boolean, {4}).store(bitcast(bitcast(y, u16), to) == 0);
  });
  const Numbers numbers{0.0, -0.0, 1, -3};
  CHECK(run(kernel, {{"x", numbers}, {"y", numbers}}) ==
        Arrays{{"direct", {0, 0, 1, 1}}, {"by_integer", {1, 1, 0, 0}}});
}

TEST_CASE("signs survive casts and divisions, and floats clamp", "[device]") {
  const Kernel kernel = record("signs", [] {
    const Value n = input("n", i32, {4}).load();
    const Value d = input("d", i32, {4}).load();
    output("quotient", i32, {4}).store(n / d);
    output("remainder", i32, {4}).store(n % d);
    output("ceiling", i32, {4}).store(ceil_div(n, d));
    output("half", u32, {}).store(scalar("large", u32) / 2);
    output("float", f32, {}).store(scalar("byte", u8).as(f32));
    output("clamped", i8, {4}).store(input("x", f16, {4}).load().as(i8));
  });
  CHECK(run(kernel, {{"n", {-7, -5, -36, INT32_MAX}},
                     {"d", {2, 3, 5, 2}},
                     {"large", {4e9}},
                     {"byte", {200}},
                     {"x", {INFINITY, 510, -200, NAN}}}) ==
        Arrays{{"quotient", {-3, -1, -7, 0x1p30 - 1}},
               {"remainder", {-1, -2, -1, 1}},
               {"ceiling", {-3, -1, -7, 0x1p30}},
               {"half", {2e9}},
               {"float", {200}},
               {"clamped", {127, 127, -128, 0}}});
}

TEST_CASE("scalar arguments of every type arrive unchanged", "[device]") {
  const DType dtype = GENERATE(from_range(all_types));
  const Harness harness(record("echo", [&] {
    const Value number = scalar("number", dtype);
    output("out", dtype, {}).store(number);
  }));
  for (const uint64_t bits : edge_values(dtype)) {
    CAPTURE(to_string(dtype));
    CHECK_ELEMENTS(dtype, harness.launch_bits({{{"number", {bits}}}}).front().at("out"),
                   Bits{bits});
  }
}

TEST_CASE("negations survive a chain of maximums", "[device]") {
  const DType dtype = GENERATE(i8, i16, i32, i64);
  const Kernel kernel = record("negations", [&] {
    const Ref x = input("x", dtype, {4, 4});
    const auto row = [&](int index) { return x[index].load(); };
    output("max", dtype, {4}).store(max(max(-row(0), -row(1)), max(0 - row(2), row(3) * -1)));
    output("min", dtype, {4}).store(min(min(-row(0), -row(1)), min(-row(2), -row(3))));
  });
  CHECK(run(kernel, {{"x", {1, 9, 5, 5, 5, 2, 9, 5, 5, 5, 3, 9, 9, 5, 5, 4}}}) ==
        Arrays{{"max", {-1, -2, -3, -4}}, {"min", Numbers(4, -9)}});
  if (dtype != i64) CHECK(dump(kernel, Emit::ptx).find("neg.s") == std::string::npos);
}

TEST_CASE("the magnitude of the lowest integer wraps, whatever uses it", "[device]") {
  const DType dtype = GENERATE(i8, i16, i32, i64);
  const Kernel kernel = record("magnitudes", [&] {
    const Value magnitude = abs(input("x", dtype, {2}).load());
    const Value three = input("three", dtype, {2}).load();
    output("remainder", dtype, {2}).store(magnitude % three);
    output("is_negative", boolean, {2}).store(magnitude < 0);
    output("sign", dtype, {2}).store(magnitude >> (bit_width(dtype) - 1));
    output("wide", f32, {2}).store(magnitude.as(i64).as(f32));
  });
  const double lowest = -std::ldexp(1, bit_width(dtype) - 1);
  CHECK(run(kernel, {{"x", {lowest, -7}}, {"three", {3, 3}}}) == Arrays{{"remainder", {-2, 1}},
                                                                        {"is_negative", {1, 0}},
                                                                        {"sign", {-1, 0}},
                                                                        {"wide", {lowest, 7}}});
  if (dtype != i64) CHECK(dump(kernel, Emit::ptx).find("abs.s") == std::string::npos);
}

TEST_CASE("a multiply and an add are not fused", "[device]") {
  const Kernel kernel = record("unfused", [] {
    const Value x = scalar("x", f32);
    output("out", f32, {}).store(x * x - 1);
  });
  CHECK(run(kernel, {{"x", {1 + 0x1p-13}}}).at("out") == Numbers{0x1p-12});
}

TEST_CASE("a division is narrowed only when its operands are proved small", "[device]") {
  const Kernel kernel = record("divide", [] {
    const Value n = extent("n");
    const Ref out = output("out", i64, {n});
    out[0].store(n * 3'000'000'000 / 7);
    out[1].store((1 - n) / 2);
    out[2].store(10 / (n - n % 8));
    out[3].store(ceil_div(n, 3));
  });
  CHECK(run(kernel, {}, {.extents = {{"n", 4}}}).at("out") == Numbers{1'714'285'714, -1, 0, 2});
}

TEST_CASE("scalars and numbers meet each element of a tile", "[device]") {
  const Kernel kernel = record("mixed", [] {
    const Value x = input("x", f32, {5}).load();
    const Value scale = scalar("scale", f32);
    output("out", f32, {5}).store(select(x > 2, 10 - x * scale, full(f32, {5}, 0.5)));
    output("either", f32, {5}).store(select(scale > 0, x, -1));
  });
  const Arrays results = run(kernel, {{"x", counting(5)}, {"scale", {2}}});
  CHECK(results.at("out") == Numbers{0.5, 0.5, 0.5, 4, 2});
  CHECK(results.at("either") == counting(5));
}

}  // namespace inlay::test
