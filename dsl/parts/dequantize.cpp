#include "inlay/dsl/parts/dequantize.h"

#include <fmt/format.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/math.h"
#include "inlay/dsl/ptx.h"

namespace inlay::detail {
namespace {

// In the last bits of a power of two, a code adds to it, and the zero point takes that off again. A
// signed code is first raised by 8, by flipping its top bit.
int64_t code_bias(DType codes, DType dtype) {
  return (dtype == f16 ? 1024 : 128) + (codes == i4 ? 8 : 0);
}

// For codes in the low nibbles of `word`'s halves.
std::string add_code_bias(const char* result, const char* word, DType codes, DType dtype) {
  const uint64_t bias = encode_element(dtype, static_cast<double>(code_bias(codes, dtype)));
  return fmt::format("lop3.b32 {}, {}, 0xF000F, {}, 0x6A;", result, word, bias * 0x1'0001);
}

// `start` makes `pair` of two of `values`, which are $1.
Value less_and_times(const std::string& start, const Value& values, const Value& zero,
                     const std::optional<Value>& scale) {
  const DType dtype = zero.dtype();
  std::string text =
      fmt::format("{} sub.rn.{}x2 {}, pair, $2;", start, to_string(dtype), scale ? "pair" : "$0");
  std::vector<Term> operands{values, zero};
  if (scale) {
    text += fmt::format(" mul.rn.{}x2 $0, pair, $3;", to_string(dtype));
    operands.emplace_back(scale->as(dtype));
  }
  return inline_ptx("{ .reg .b32 pair; " + text + " }", dtype, operands, {.pack = 2});
}

}  // namespace

Value dequantize(const Value& codes, const Value& zero, const std::optional<Value>& scale) {
  const DType dtype = zero.dtype();
  // An e8m0 has the range of a bf16, and not that of an f16.
  if (scale && scale->dtype() == e8m0 && dtype == f16)
    return (codes.as(f32) * scale->as(f32)).as(f16);
  if (codes.dtype() != u4 && codes.dtype() != i4)
    return less_and_times("mov.b32 pair, $1;", codes.as(dtype), zero, scale);
  return less_and_times("cvt.u32.u16 pair, $1; mul.lo.u32 pair, pair, 0x1001; " +
                            add_code_bias("pair", "pair", codes.dtype(), dtype),
                        codes, zero + code_bias(codes.dtype(), dtype), scale);
}

// A thread takes a word of eight codes from each 32, and one mask picks two of them: nibbles j and
// j + 4. So a column's digits go from (thread, half, j) to (j, thread, half).
Value dequantize_reordered(const Value& codes, const Value& zero) {
  const DType dtype = zero.dtype();
  const int64_t rows = codes.shape()[0];
  const Value words = reshape(bitcast(codes, u32), {rows, -1, 4});
  const Value pairs = inline_ptx(add_code_bias("$0", "$1", codes.dtype(), dtype), u32,
                                 {stack({words, words >> 4, words >> 8, words >> 12}, 2)});
  return less_and_times("mov.b32 pair, $1;", bitcast(reshape(pairs, {rows, -1}), dtype),
                        zero + code_bias(codes.dtype(), dtype), std::nullopt);
}

// The halves are paired first, so that whole words are stored.
Value reorder_like_codes(const Value& a) {
  const int64_t rows = a.shape()[0];
  const Value pairs = bitcast(reshape(transpose(reshape(a, {rows, -1, 2, 4})), {rows, -1}), u32);
  return bitcast(reshape(transpose(reshape(pairs, {rows, -1, 4, 4})), {rows, -1}), a.dtype());
}

}  // namespace inlay::detail
