// What each operation on elements has to give, in plain C++. An element is its bits.
#pragma once

#include <array>
#include <functional>

#include "inlay/tests/dsl/harness.h"

namespace inlay::test {

inline constexpr std::array all_types{boolean, i4,  u4,   i8,   u8,  i16,  u16,  i32, u32,
                                      i64,     u64, e4m3, e5m2, f16, bf16, tf32, f32};

/// An elementwise operation on one type. A unary one ignores its second operand.
struct Rule {
  std::string name;
  DType result;
  std::function<Value(const Term&, const Term&)> record;
  std::function<uint64_t(uint64_t, uint64_t)> expect;
  bool is_unary = false;
};

/// Every operation that takes `dtype`.
std::vector<Rule> rules_of(DType dtype);

uint64_t expected_cast(DType from, DType to, uint64_t bits);
bool can_bitcast(DType from, DType to);
uint64_t expected_bitcast(DType from, DType to, uint64_t bits);

/// Zeros, the ends of the range, and what rounds or overflows awkwardly.
Bits edge_values(DType dtype);
/// Edge values, small numbers and arbitrary bits, mixed.
Bits random_elements(DType dtype, int64_t count, std::mt19937_64& random);
/// The values of such elements, from a seed that their count gives.
Numbers random_numbers(DType dtype, int64_t count);
/// The C++ number that stands for an element.
Term literal(DType dtype, uint64_t bits, Here here = Here::current());

bool is_nan(DType dtype, uint64_t bits);
/// Describes the first difference; empty if there is none. All NaNs are alike, and so are the bits
/// that tf32 ignores, but the two zeros differ.
std::string difference(DType dtype, const Bits& actual, const Bits& expected);

}  // namespace inlay::test

#define CHECK_ELEMENTS(dtype, actual, expected)                                      \
  do {                                                                               \
    const std::string mismatch = ::inlay::test::difference(dtype, actual, expected); \
    INFO(mismatch);                                                                  \
    CHECK(mismatch.empty());                                                         \
  } while (false)
