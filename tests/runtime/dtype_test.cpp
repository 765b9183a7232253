#include "inlay/runtime/dtype.h"

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "inlay/runtime/error.h"
#include "inlay/tests/support/catch.h"

namespace inlay::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

TEST_CASE("every type parses from its spelling") {
  for (const DType dtype : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32}) {
    CHECK(parse_dtype(to_string(dtype)) == dtype);
  }
  CHECK(to_string(bf16) == "bf16");
  CHECK_FALSE(parse_dtype("float"));
}

TEST_CASE("every 16-bit float survives a round trip") {
  const auto [dtype, expected_nans] = GENERATE(table<DType, int>({{f16, 2046}, {bf16, 254}}));
  int nans = 0;
  for (uint64_t bits = 0; bits <= 0xFFFF; ++bits) {
    const double value = decode_element(dtype, bits);
    nans += std::isnan(value) ? 1 : 0;
    if (encode_element(dtype, value) != (std::isnan(value) ? 0x7FFF : bits)) FAIL(bits);
  }
  CHECK(nans == expected_nans);
}

TEST_CASE("16-bit floats have their known values") {
  CHECK(decode_element(f16, 0x3C00) == 1);
  CHECK(decode_element(f16, 0xFBFF) == -65504);
  CHECK(decode_element(f16, 0x0001) == 0x1p-24);
  for (uint32_t bits = 0; bits <= 0x7F80; ++bits) {
    if (decode_element(bf16, bits) != std::bit_cast<float>(bits << 16)) FAIL(bits);
  }
}

TEST_CASE("between any two 16-bit floats, a tie goes to the even one and the rest to the nearer") {
  const DType dtype = GENERATE(f16, bf16);
  const uint64_t largest = encode_element(dtype, infinity) - 1;
  for (uint64_t below = 0; below < largest; ++below) {
    const double tie = (decode_element(dtype, below) + decode_element(dtype, below + 1)) / 2;
    if (encode_element(dtype, tie) != below + below % 2 ||
        encode_element(dtype, std::nextafter(tie, 0.0)) != below ||
        encode_element(dtype, std::nextafter(tie, infinity)) != below + 1) {
      FAIL(below);
    }
  }
  CHECK(encode_element(dtype, 1e300) == largest + 1);
  CHECK(encode_element(dtype, -1e-300) == 0x8000);
}

TEST_CASE("f16 overflows from half a step past its largest value") {
  CHECK(encode_element(f16, 65519.99) == 0x7BFF);
  CHECK(encode_element(f16, 65520) == 0x7C00);
}

TEST_CASE("f32 rounds as the host does") {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> fraction(-1, 1);
  for (int exponent = -155; exponent < 128; ++exponent) {
    const double value = std::ldexp(fraction(random), exponent);
    CHECK(encode_element(f32, value) == std::bit_cast<uint32_t>(static_cast<float>(value)));
  }
}

TEST_CASE("an integer type takes only what it holds") {
  CHECK(encode_element(i8, -128) == 0x80);
  CHECK(decode_element(i8, 0x80) == -128);
  CHECK(decode_element(u8, 200) == 200);
  CHECK(encode_element(u64, 0x1p63) == uint64_t{1} << 63);
  CHECK(message_of<ArgumentError>([] { encode_element(i8, 128); }) ==
        "i8 cannot hold the value 128");
  CHECK_THROWS_AS(encode_element(u32, -1), ArgumentError);
  CHECK_THROWS_AS(encode_element(i32, 0.5), ArgumentError);
  CHECK_THROWS_AS(encode_element(i64, 0x1p63), ArgumentError);
  CHECK_THROWS_AS(encode_element(i32, std::nan("")), ArgumentError);
}

TEST_CASE("holds_exactly knows each type's edge") {
  const auto [dtype, last] = GENERATE(table<DType, int64_t>(
      {{boolean, 1}, {u8, 255}, {i32, INT32_MAX}, {bf16, 256}, {f16, 2048}, {f32, 1 << 24}}));
  CHECK(holds_exactly(dtype, last));
  CHECK_FALSE(holds_exactly(dtype, last + 1));
  CHECK_FALSE(holds_exactly(dtype, INT64_MAX));
}

}  // namespace
}  // namespace inlay::test
