#include "inlay/dsl/kernels/paged_attention/conversion.h"

#include <bit>
#include <numeric>

#include "inlay/dsl/array.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

// The rows that the converter has registers for, with this many elements in each thread.
int64_t rows_at_once(const Ref& matrix, int64_t elements) {
  const auto width = static_cast<int64_t>(std::bit_ceil<uint64_t>(matrix.shape().back()));
  return std::gcd(matrix.shape().front(), 128 * elements / width);
}

void widen(const Queue& from, const Queue& to) {
  to.push_with([&](const Ref& stage, const Barrier& filled) {
    const Ref raw = from.front();
    const int64_t count = rows_at_once(raw, 64);
    for (int64_t first = 0; first < raw.shape().front(); first += count)
      stage[slice(first, count)].store(raw[slice(first, count)].load().as(f16));
    filled.arrive();
  });
  from.pop();
}

}  // namespace

// The queries come first. Their buffer is free only once the consumer has taken all earlier keys.
void CacheConversion::run(const PagedItem& item) const {
  when(item.begin < item.end, [&] {
    feed_.queries.push_with([&](const Ref& stage, const Barrier& filled) {
      convert_queries(item, stage);
      filled.arrive();
    });
  });
  const auto keys_of = [&](const Value&) {
    when(
        item.is_thin(t_), [&] { feed_.raw_keys->skip(1); },
        [&] { widen(*feed_.raw_keys, feed_.keys); });
  };
  feed_.in_order(
      item, keys_of, [&](const Value&) { widen(*feed_.raw_values, *feed_.values); },
      [](const Value&) {});
}

void CacheConversion::convert_queries(const PagedItem& item, const Ref& stage) const {
  const Ref q = x_.q[{whole, whole, slice(0, padded(t_.p.dim))}];
  const Value factor = lift(item);
  const auto convert = [&](const Value& rows, int64_t count, bool is_thin) {
    loop({0, rows, count}, [&](const Value& row) {
      const Value lifted = (item.rows_of(t_, q, row, count).load().as(f32) * factor).as(f16);
      stage[slice(row, count)].store(is_thin ? reordered(lifted) : lifted);
    });
  };
  const int64_t count = rows_at_once(stage, 16);
  const auto convert_wide = [&] {
    const Value used = ceil_div(item.rows, queries_per_warpgroup) * queries_per_warpgroup;
    convert(min(used, t_.rows()), count, false);
  };
  if (t_.c.thin_rows == 0) return convert_wide();
  when(
      item.is_thin(t_),
      [&] { convert(constant(i32, t_.c.thin_rows), std::gcd(count, t_.c.thin_rows), true); },
      convert_wide);
}

Value CacheConversion::widened_keys(const Ref& raw) const { return reordered(raw.load().as(f16)); }

// A thread of a left operand has two of each eight columns. It loads neighbours in their place.
Value CacheConversion::reordered(const Value& tile) const {
  const int64_t rows = tile.shape().front();
  const Value pairs = reshape(tile, {rows, -1, 4, t_.raw_swizzle() / 8, 2});
  return reshape(permute(pairs, {0, 1, 3, 2, 4}), {rows, -1});
}

// A power of two that brings bf16 queries into f16's range. What still underflows changes no score
// by 2^-14, and what overflows takes the slow path.
Value CacheConversion::lift(const PagedItem& item) const {
  if (t_.p.dtype == f16) return constant(f32, 1);
  const Value rate = abs(unguarded(*x_.k_scale, item.kv_head(t_)).load() * *t_.p.scale) * 128;
  return bitcast(bitcast(fmin(fmax(rate, 0x1p-60), 0x1p60), u32) & 0x7F80'0000, f32);
}

Value CacheConversion::key_factor(const PagedItem& item) const {
  return unguarded(*x_.k_scale, item.kv_head(t_)).load() * reciprocal(lift(item), Precision::fast);
}

}  // namespace inlay::detail
