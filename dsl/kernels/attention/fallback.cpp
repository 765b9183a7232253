// A few queries at a time meet one key at a time. A hidden key is left out rather than given a
// weight of zero, scores are subtracted before they are scaled, and the values are kept as a mean
// rather than a sum. So nothing overflows that the result does not.
#include "inlay/dsl/kernels/attention/fallback.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

constexpr Along each_row{.dim = 1, .keep_dim = true};
// Of q, at a time: 16 for each thread.
constexpr int64_t elements = 2048;
// Keys are merged in runs, and then the runs, so that long sums keep their precision.
constexpr int64_t run_keys = 256;

// A number that may be past f32's range, as a product of bf16 vectors can be.
struct Wide {
  static constexpr double shrink = 0x1p-70;

  static Wide of(const Value& x) { return {x, x * shrink * shrink}; }
  static Wide dot(const Value& a, const Value& b) {
    return {sum(a * b, each_row), sum((a * shrink) * (b * shrink), each_row)};
  }

  Wide operator-(const Wide& other) const { return {plain - other.plain, shrunk - other.shrunk}; }

  Value times(double factor) const {
    const double early = std::abs(factor) < 1 ? 1 / shrink : 1;
    return select(is_finite(plain), plain * factor,
                  shrunk * (factor * early) * (1 / shrink) * (1 / shrink / early));
  }

  Value plain;
  Value shrunk;  ///< Times shrink^2. It counts where `plain` is not finite.
};

// The attention of some queries over some of their keys.
struct Partial {
  static Partial of(const Values& v) { return {{v[0], v[1]}, v[2], v[3]}; }
  Values values() const { return {peak.plain, peak.shrunk, total, mean}; }

  Wide peak;    ///< The highest score, before it is scaled.
  Value total;  ///< Of the weights, relative to the peak's. 0 without a key.
  Value mean;   ///< Of the values, by those weights.
};

Partial merge(const Partial& a, const Partial& b, double scale) {
  const Value rise = select(a.total == 0, infinity,
                            select(b.total == 0, -infinity, (b.peak - a.peak).times(scale)));
  const Value rises = rise > 0;
  const Value fade = exp(-abs(rise));
  const Value a_total = a.total * select(rises, fade, 1);
  const Value b_total = b.total * select(rises, 1, fade);
  const Value total = a_total + b_total;
  const Value unit = select(total == 0, 0, reciprocal(total, Precision::fast));
  // A weight that underflows is still not 0 to an infinity.
  const auto part = [&](const Value& mean, const Value& weight) {
    return select(is_finite(mean), mean * (weight * unit), mean);
  };
  return {{select(rises, b.peak.plain, a.peak.plain), select(rises, b.peak.shrunk, a.peak.shrunk)},
          total,
          part(a.mean, a_total) + part(b.mean, b_total)};
}

class Fallback {
 public:
  Fallback(const AttentionRules& rules, const QueryRows& rows, const SlowAccess& access)
      : rules_(rules),
        variant_(rules.variant),
        rows_(rows),
        access_(access),
        count_(slow_path_rows(rules.dim, rules.value_dim)),
        scale_(variant_.score ? 1 : rules.scale) {}

  void run(const Value& first_row, const Value& row_count) const {
    const Value end = min(first_row + queries_per_warpgroup, row_count);
    loop({first_row, end, count_}, [&](const Value& row) {
      const Partial result = attend(access_.queries(row, count_), row);
      access_.store(row, fma(result.total, 0, result.mean),
                    result.peak.times(scale_) + log(result.total));
    });
  }

 private:
  // Those that any of the rows sees.
  KeyRange keys_of(const Value& first_row) const {
    if (!variant_.window) return rows_.sight.keys_of(rows_.position(first_row + (count_ - 1)));
    const KeyRange each = rows_.sight.keys_of(rows_.positions(first_row, count_));
    return {reduce_min(parts::first_of(each)), reduce_max(*each.last)};
  }

  Partial attend(const Value& q, const Value& first_row) const {
    const KeyRange keys = keys_of(first_row);
    const Value end = keys.last->as(i64) + 1;
    return merge_all({parts::first_of(keys), end, run_keys}, [&](const Value& first) {
      return merge_all({first, min(first + run_keys, end)},
                       [&](const Value& key) { return attend_to(key, q, first_row); });
    });
  }

  Partial merge_all(const Range& range, const std::function<Partial(const Value&)>& part) const {
    const Value zero = full(f32, {count_, 1}, 0);
    const Partial none{{zero, zero}, zero, full(f32, {count_, padded(rules_.value_dim)}, 0)};
    return Partial::of(loop(range, none.values(), [&](const Value& index, const Values& so_far) {
      return merge(Partial::of(so_far), part(index), scale_).values();
    }));
  }

  Partial attend_to(const Value& key, const Value& q, const Value& first_row) const {
    const Value k = access_.key(key);
    const Value v = access_.value(key);
    // No product of f16 overflows.
    const Wide product = rules_.dtype == f16 ? Wide::of(sum(q * k, each_row)) : Wide::dot(q, k);
    Scores scores =
        rows_.scores(product.times(rules_.scale), first_row, full(i32, {1, 1}, key.as(i32)));
    if (variant_.score) scores.values = broadcast(variant_.score(scores), scores.query.shape());
    const Wide score = variant_.score ? Wide::of(scores.values) : product;

    const Value is_ruled_out = ~is_finite(score.shrunk) & (score.times(scale_) == -infinity);
    Value sees = rows_.sight.mask(scores.query, key.as(i32), 1) & ~is_ruled_out;
    if (variant_.mask) sees = sees & variant_.mask(scores);
    // A score of NaN or infinity makes the total NaN, even if it is the only one.
    return {score, select(sees, fma(score.shrunk, 0, 1), 0), select(sees, v, 0)};
  }

  const AttentionRules& rules_;
  const AttentionVariant& variant_;
  const QueryRows& rows_;
  const SlowAccess& access_;
  int64_t count_;  // Of rows, at a time.
  double scale_;   // Of the scores that are merged.
};

}  // namespace

int64_t slow_path_rows(int64_t dim, int64_t value_dim) {
  return static_cast<int64_t>(
      std::bit_floor<uint64_t>(elements / padded(std::max(dim, value_dim))));
}

void attend_key_by_key(const AttentionRules& rules, const QueryRows& rows, const SlowAccess& access,
                       const Value& first_row, const Value& row_count) {
  Fallback(rules, rows, access).run(first_row, row_count);
}

}  // namespace inlay::detail
