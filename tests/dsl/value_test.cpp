// Arithmetic and casts against plain C++, on each type's edge values.
#include <bit>
#include <cmath>
#include <limits>

#include "inlay/tests/dsl/harness.h"

namespace inlay::test {
namespace {

__extension__ using Wide = __int128;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr std::array all_types{boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32};

Wide lowest(DType dtype) {
  return is_signed_integer(dtype) ? -(Wide{1} << (bit_width(dtype) - 1)) : 0;
}
Wide highest(DType dtype) { return lowest(dtype) + (Wide{1} << bit_width(dtype)) - 1; }

uint64_t wrap(DType dtype, Wide number) {
  return static_cast<uint64_t>(number) & (~uint64_t{0} >> (64 - bit_width(dtype)));
}

Wide unwrap(DType dtype, uint64_t bits) {
  return bits > highest(dtype) ? bits - (Wide{1} << bit_width(dtype)) : Wide{bits};
}

Bits edge_values(DType dtype) {
  if (dtype == boolean) return {0, 1};
  Bits edges;
  if (is_float(dtype)) {
    for (const double number : {0.0, -0.0, 1.0, -1.5, 2.5, 0.3, 510.0, -200.0, 65504.0, 3e9, -1e19,
                                1e-7, infinity, -infinity, not_a_number}) {
      edges.push_back(encode_element(dtype, number));
    }
    return edges;
  }
  for (const Wide number : {Wide{0}, Wide{1}, Wide{-1}, Wide{2}, Wide{3}, Wide{-5}, Wide{-36},
                            Wide{200}, Wide{bit_width(dtype)}, lowest(dtype), highest(dtype)}) {
    edges.push_back(wrap(dtype, number));
  }
  return edges;
}

using Operation = Value (*)(const Term&, const Term&);

template <typename Number>
struct Rule {
  const char* name;
  Operation record;
  Number (*expect)(Number, Number);
};

Wide quotient(Wide a, Wide b) { return b == 0 ? 0 : a / b; }

const std::vector<Rule<Wide>> integer_rules{
    {"+", operator+, [](Wide a, Wide b) { return a + b; }},
    {"-", operator-, [](Wide a, Wide b) { return a - b; }},
    {"*", operator*,
     [](Wide a, Wide b) { return static_cast<int64_t>(a) * Wide{static_cast<int64_t>(b)}; }},
    {"/", operator/, quotient},
    {"%", operator%, [](Wide a, Wide b) { return a - quotient(a, b) * b; }},
    {"ceil_div", ceil_div,
     [](Wide a, Wide b) {
       return quotient(a, b) + (b != 0 && a % b != 0 && (a < 0) == (b < 0) ? 1 : 0);
     }},
    {"min", min, [](Wide a, Wide b) { return std::min(a, b); }},
    {"max", max, [](Wide a, Wide b) { return std::max(a, b); }},
    {"&", operator&, [](Wide a, Wide b) { return a & b; }},
    {"|", operator|, [](Wide a, Wide b) { return a | b; }},
    {"^", operator^, [](Wide a, Wide b) { return a ^ b; }},
    {"<<", operator<<,
     [](Wide a, Wide b) { return b < 0 || b > 63 ? 0 : Wide{static_cast<uint64_t>(a) << b}; }},
    {">>", operator>>, [](Wide a, Wide b) { return a >> (b < 0 || b > 64 ? 64 : b); }},
    {"==", operator==, [](Wide a, Wide b) { return Wide{a == b}; }},
    {"!=", operator!=, [](Wide a, Wide b) { return Wide{a != b}; }},
    {"<", operator<, [](Wide a, Wide b) { return Wide{a < b}; }},
    {"<=", operator<=, [](Wide a, Wide b) { return Wide{a <= b}; }},
    {">", operator>, [](Wide a, Wide b) { return Wide{a > b}; }},
    {">=", operator>=, [](Wide a, Wide b) { return Wide{a >= b}; }},
    {"negate", [](const Term& a, const Term&) { return -a; }, [](Wide a, Wide) { return -a; }},
    {"~", [](const Term& a, const Term&) { return ~a; }, [](Wide a, Wide) { return ~a; }},
    {"select", [](const Term& a, const Term& b) { return select(~(a < 2), a, b); },
     [](Wide a, Wide b) { return a < 2 ? b : a; }},
};

const std::vector<Rule<double>> float_rules{
    {"+", operator+, [](double a, double b) { return a + b; }},
    {"-", operator-, [](double a, double b) { return a - b; }},
    {"*", operator*, [](double a, double b) { return a * b; }},
    {"/", operator/, [](double a, double b) { return a / b; }},
    {"min", min,
     [](double a, double b) {
       return std::isnan(a) || std::isnan(b) ? not_a_number : std::min(a, b);
     }},
    {"max", max,
     [](double a, double b) {
       return std::isnan(a) || std::isnan(b) ? not_a_number : std::max(a, b);
     }},
    {"==", operator==, [](double a, double b) { return a == b ? 1.0 : 0.0; }},
    {"!=", operator!=, [](double a, double b) { return a != b ? 1.0 : 0.0; }},
    {"<", operator<, [](double a, double b) { return a < b ? 1.0 : 0.0; }},
    {">=", operator>=, [](double a, double b) { return a >= b ? 1.0 : 0.0; }},
    {"negate", [](const Term& a, const Term&) { return -a; }, [](double a, double) { return -a; }},
};

// Every pair of edge values, and every rule's results for them.
struct Table {
  template <typename Number>
  Table(DType dtype, const std::vector<Rule<Number>>& rules) {
    for (const uint64_t first : edge_values(dtype)) {
      for (const uint64_t second : edge_values(dtype)) {
        a.push_back(first);
        b.push_back(second);
      }
    }
    const Kernel kernel = record("table", [&] {
      const Value x = input("a", dtype, {a.size()}).load();
      const Value y = input("b", dtype, {b.size()}).load();
      for (const Rule<Number>& rule : rules) {
        output(rule.name, dtype, {a.size()}).store(rule.record(x, y).as(dtype));
      }
    });
    results = Harness(kernel).launch_bits({{{"a", a}, {"b", b}}}).front();
  }

  Bits a;
  Bits b;
  BitArrays results;
};

Value constant_of(DType dtype, uint64_t bits) { return constant(u64, bits).as(dtype); }

// Rounds to odd, so that a second rounding to fewer bits is as right as one.
double to_double(Wide number) {
  auto magnitude = static_cast<uint64_t>(number < 0 ? -number : number);
  if (magnitude >> 53 != 0)
    magnitude = (magnitude & ~uint64_t{0xFFF}) | ((magnitude & 0xFFF) != 0 ? 0x800 : 0);
  return (number < 0 ? -1 : 1) * static_cast<double>(magnitude);
}

uint64_t expected_cast(DType from, DType to, uint64_t bits) {
  if (to == boolean) return decode_element(from, bits) != 0 ? 1 : 0;
  if (!is_float(from)) {
    return is_float(to) ? encode_element(to, to_double(unwrap(from, bits)))
                        : wrap(to, unwrap(from, bits));
  }
  const double number = decode_element(from, bits);
  if (is_float(to)) return encode_element(to, number);
  if (std::isnan(number)) return 0;
  return wrap(
      to, std::clamp(static_cast<Wide>(std::clamp(number, -1e30, 1e30)), lowest(to), highest(to)));
}

Numbers decoded(DType dtype, const Bits& elements) {
  Numbers numbers;
  for (const uint64_t bits : elements) numbers.push_back(decode_element(dtype, bits));
  return numbers;
}

}  // namespace

TEST_CASE("integer operations are total, and the same when folded", "[device]") {
  const DType dtype = GENERATE(i8, u8, i16, u16, i32, u32, i64, u64);
  const Table table(dtype, integer_rules);
  for (const Rule<Wide>& rule : integer_rules) {
    INFO(to_string(dtype) << " " << rule.name);
    Bits expected;
    Bits folded;
    record("fold", [&] {
      for (size_t at = 0; at < table.a.size(); ++at) {
        expected.push_back(
            wrap(dtype, rule.expect(unwrap(dtype, table.a[at]), unwrap(dtype, table.b[at]))));
        const Value result =
            rule.record(constant_of(dtype, table.a[at]), constant_of(dtype, table.b[at]));
        folded.push_back(wrap(dtype, result.as_constant().value()));
      }
    });
    CHECK(table.results.at(rule.name) == expected);
    CHECK(folded == expected);
  }
}

TEST_CASE("float operations round once and keep NaN", "[device]") {
  const DType dtype = GENERATE(f16, bf16, f32);
  const Table table(dtype, float_rules);
  for (const Rule<double>& rule : float_rules) {
    INFO(to_string(dtype) << " " << rule.name);
    Bits expected;
    for (size_t at = 0; at < table.a.size(); ++at) {
      expected.push_back(encode_element(dtype, rule.expect(decode_element(dtype, table.a[at]),
                                                           decode_element(dtype, table.b[at]))));
    }
    CHECK_SAME(decoded(dtype, table.results.at(rule.name)), decoded(dtype, expected));
  }
}

TEST_CASE("every type casts to every type", "[device]") {
  const DType from = GENERATE(from_range(all_types));
  const Bits edges = edge_values(from);
  const Kernel kernel = record("casts", [&] {
    const Value x = input("x", from, {edges.size()}).load();
    for (const DType to : all_types) output(to_string(to), to, {edges.size()}).store(x.as(to));
  });
  const BitArrays results = Harness(kernel).launch_bits({{{"x", edges}}}).front();
  for (const DType to : all_types) {
    INFO(to_string(from) << " to " << to_string(to));
    Bits expected;
    for (const uint64_t bits : edges) expected.push_back(expected_cast(from, to, bits));
    const Bits& actual = results.at(std::string(to_string(to)));
    if (is_float(to)) {
      CHECK_SAME(decoded(to, actual), decoded(to, expected));
    } else {
      CHECK(actual == expected);
    }
  }
}

TEST_CASE("scalar arguments of every type arrive unchanged", "[device]") {
  const DType dtype = GENERATE(from_range(all_types));
  const Harness harness(record("echo", [&] {
    const Value number = scalar("number", dtype);
    output("out", dtype, {}).store(number);
  }));
  const uint64_t bits = is_float(dtype) ? encode_element(dtype, -1.5) : edge_values(dtype).back();
  CHECK(harness.launch_bits({{{"number", {bits}}}}).front().at("out") == Bits{bits});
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
