#include "inlay/dsl/parts/softmax.h"

#include <cmath>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <limits>
#include <numbers>

#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/math.h"

namespace inlay::parts {
namespace {

// The fewest columns of an accumulator that every thread holds some of.
constexpr int64_t strip = 8;
constexpr Along each_row{.dim = 1, .keep_dim = true};

int64_t columns_of_sums(const SoftmaxOptions& options) {
  if (options.separate_sums != 0) return options.separate_sums;
  return options.defers_sums ? strip : 1;
}

// Adds the tile's rows to `sums`. A strip takes twice the registers of one column, and nothing from
// other threads.
Value add_rows(Value sums, const Value& tile) {
  if (sums.shape() == tile.shape()) return sums + tile;
  if (sums.shape().back() == 1) return sums + sum(tile, each_row);
  for (int64_t first = 0; first < tile.shape().back(); first += strip)
    sums = sums + slice(tile, 1, first, strip).with_layout(TileLayout::accumulator);
  return sums;
}

}  // namespace

// A finite floor for the peak keeps a row whose scores are all hidden from becoming NaN.
OnlineSoftmax::OnlineSoftmax(const SoftmaxOptions& options, Here here)
    : rows_(options.rows),
      columns_(options.separate_sums),
      is_fused_(options.is_fused),
      scale_(options.scale),
      rate_(scale_ * std::numbers::log2e),
      takes_huge_peaks_(!is_fused_ || options.passes_huge_peaks || rate_ > 1),
      peak_(full(f32, {options.rows, 1},
                 takes_huge_peaks_ ? std::numeric_limits<float>::lowest() : -0x1p127)),
      totals_(full(f32, {options.rows, columns_of_sums(options)}, 0)),
      slip_(full(f32, {options.rows, 1}, 0)),
      total_(full(f32, {options.rows, 1}, 0)) {
  if (scale_ > 0x1p-60 && scale_ <= 1) return;
  fail_recording(
      fmt::format(
          "a softmax's scale is above 2^-60 and at most 1, not {}; multiply the scores instead",
          scale_),
      here);
}

OnlineSoftmax::Block OnlineSoftmax::add(const Value& x, Here here) const {
  const detail::CalledFrom caller(here);
  if (is_finished_) fail_recording("a softmax takes no scores after `finish`");
  if (const Shape shape = x.shape(); x.dtype() != f32 || shape.size() != 2 || shape[0] != rows_) {
    fail_recording(fmt::format("this softmax takes scores of f32[{}, keys], not {}{}", rows_,
                               to_string(x.dtype()), shape));
  }
  if (columns_ != 0 && x.shape().back() != columns_) {
    fail_recording(fmt::format("this softmax has separate sums for {} columns, not {}", columns_,
                               x.shape().back()));
  }
  const Value peak = max(peak_.load(), reduce_max(x, each_row));
  const auto weight = [&](const Value& y) { return exp2((y - peak) * rate_, Precision::fast); };
  Block block = is_fused_ ? add_fused(x, peak) : Block{weight(x), weight(peak_.load())};
  totals_.store(add_rows(totals_.load() * block.decay, block.weights));
  peak_.store(peak);
  return block;
}

// A weight is 2^(x * rate - peak * rate): one fused multiply-add and one exponential. The second
// product is rounded, which multiplies a whole row by 2^slip. A peak so large that this could
// overflow gets a lower rate, which is exact. That is right for ties, and for blocks that a later
// peak dwarfs.
OnlineSoftmax::Block OnlineSoftmax::add_fused(const Value& x, const Value& peak) const {
  const double exact_rate = std::exp2(std::floor(std::log2(rate_)));
  Value rate = constant(f32, rate_);
  if (takes_huge_peaks_) rate = select(abs(peak * rate_) < 0x1p22, rate, exact_rate);
  const Value offset = -(peak * rate);
  const Value slip = fma(peak, rate, offset);
  const Value weights = exp2(fma(x, rate, offset), Precision::fast);
  const Value decay = exp2(fma(peak_.load() - peak, rate_, slip - slip_.load()), Precision::fast);
  slip_.store(slip);
  return {weights, decay};
}

void OnlineSoftmax::finish() {
  total_.store(sum(totals_.load(), each_row));
  is_finished_ = true;
}

Value OnlineSoftmax::is_empty(Here here) const {
  if (!is_finished_) fail_recording("a softmax has its totals only after `finish`", here);
  return total_.load() == 0;
}

Value OnlineSoftmax::has_huge_peak() const { return abs(peak_.load() * rate_) >= 0x1p21; }

Value OnlineSoftmax::normaliser(Here here) const {
  return select(is_empty(here), 0, reciprocal(total_.load(), Precision::fast));
}

Value OnlineSoftmax::log_sum_exp(Here here) const {
  return fma(peak_.load(), scale_, log_total(here));
}

Value OnlineSoftmax::log_total(Here here) const {
  const Value value = fma(slip_.load(), -std::numbers::ln2, log(total_.load(), Precision::fast));
  return select(is_empty(here), -std::numeric_limits<double>::infinity(), value);
}

}  // namespace inlay::parts
