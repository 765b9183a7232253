#include "inlay/dsl/kernels/attention/scoring.h"

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {

using parts::OnlineSoftmax;

Value is_finite(const Value& x) { return abs(x) < infinity; }

Value QueryRows::position(const Value& row) const {
  return sight.position((last ? min(row.as(i32), *last) : row) / group);
}

Value QueryRows::positions(const Value& first, int64_t count) const {
  const Value offsets = iota({count, 1}, 0);
  return last ? position(first.as(i32) + offsets) : position(first) + offsets;
}

Scores QueryRows::scores(const Value& values, const Value& first, const Value& keys) const {
  const int64_t count = values.shape().front();
  const Value head = first_head.as(i32);
  return {values, positions(first, count), keys, sequence.as(i32),
          group == 1 ? head : head + (first.as(i32) + iota({count, 1}, 0)) % group};
}

OnlineSoftmax Scoring::softmax(bool defers_sums, int64_t separate_sums) const {
  return OnlineSoftmax({.rows = count_,
                        .scale = rules_.peak_scale(),
                        .is_fused = true,
                        .passes_huge_peaks = rules_.variant.score || rules_.variant.mask,
                        .defers_sums = defers_sums,
                        .separate_sums = separate_sums});
}

OnlineSoftmax::Block Scoring::weigh(const Value& products, const Value& first_key,
                                    const OnlineSoftmax& softmax) const {
  const AttentionVariant& variant = rules_.variant;
  const int64_t count = products.shape().back();
  const Value whole_products = rows_.key_factor ? products * *rows_.key_factor : products;
  Scores scores =
      rows_.scores(whole_products * rules_.scale, first_row_, first_key + iota({1, count}, 1));
  if (variant.score) scores.values = broadcast(variant.score(scores), products.shape());
  Value x = rules_.folds_scale() ? whole_products : scores.values;
  // A score that has overflowed becomes NaN, or it would pass for one that is masked.
  if (variant.mask) x = select(variant.mask(scores), variant.score ? x : fma(x, 0, x), -infinity);

  const Var weights(products);
  const Var decay(full(f32, {count_, 1}, 0));
  const auto add = [&](const Value& values) {
    named_scope("softmax", [&] {
      const OnlineSoftmax::Block block = softmax.add(values);
      weights.store(block.weights);
      decay.store(block.decay);
    });
  };
  // Most blocks lie wholly inside every row's range. With the softmax in each arm, the assembler
  // cannot move the wait that follows above it.
  const KeyRange common = seen_by_all();
  const Value ends_inside = first_key + (count - 1) <= *common.last;
  when(
      common.first ? ends_inside & (first_key >= *common.first) : ends_inside, [&] { add(x); },
      [&] { add(select(rows_.sight.mask(scores.query, first_key, count), x, -infinity)); });
  return {weights.load(), decay.load()};
}

Value Scoring::is_misweighed(const OnlineSoftmax& softmax, const KeyRange& loaded,
                             const std::optional<KeyRange>& weighed) const {
  Value is_rounded = softmax.has_huge_peak() & has_close_scores(softmax, weighed);
  if (!rules_.variant.window) return is_rounded;
  return is_rounded | rows_.sight.contradicts(queries(), loaded, seen_by_all());
}

KeyRange Scoring::seen_by_all() const {
  const Value first = rows_.position(first_row_);
  const int64_t others = count_ - 1;
  return rows_.sight.seen_by_all(first,
                                 rows_.last ? rows_.position(first_row_ + others) : first + others);
}

// Of a row with a huge peak: whether the weights of its scores can depend on the rate.
Value Scoring::has_close_scores(const OnlineSoftmax& softmax,
                                const std::optional<KeyRange>& weighed) const {
  // Past this, f32 scores tie or are 32 apart. Adding -1e9 to hide keys then costs no time.
  if (rules_.variant.score) return abs(softmax.peak()) < 0x1p29;
  // Without a mask, a row that has keys is empty only if all its scores have overflowed.
  if (rules_.variant.mask) return ~softmax.is_empty();
  if (!weighed) return rows_.sight.sees_any(queries());
  const KeyRange own = rows_.sight.keys_of(queries());
  return max(parts::first_of(own), *weighed->first) <= min(*own.last, *weighed->last);
}

Value overflows(const Ref& sums, const Value& normaliser, DType dtype) {
  // The fewest columns of an accumulator that every thread holds some of.
  constexpr int64_t strip = 8;
  // One instruction an element finds NaN, infinity and what would round to infinity.
  Value squares = full(f32, {queries_per_warpgroup, strip}, 0);
  for (int64_t first = 0; first < sums.shape().back(); first += strip) {
    const Value part = sums[{whole, slice(first, strip)}].load();
    squares = fma(part, part, squares);
  }
  return overflows(squares, normaliser, dtype);
}

Value overflows(const Value& squares, const Value& normaliser, DType dtype) {
  const double largest = dtype == f16 ? 65'504 : 0x1p63;
  return ~(squares * (normaliser * normaliser) < largest * largest);
}

}  // namespace inlay::detail
