// From the products of queries and keys to their weights, in every attention kernel. It is not
// installed.
#pragma once

#include <limits>

#include "inlay/dsl/kernels/attention/attention.h"
#include "inlay/dsl/parts/softmax.h"
#include "inlay/dsl/ref.h"

namespace inlay::detail {

inline constexpr int64_t queries_per_warpgroup = 64;
inline constexpr double infinity = std::numeric_limits<double>::infinity();
/// Of every buffer that wgmma reads.
inline constexpr int64_t head_swizzle = 128;

/// The columns of a head in shared memory: whole widths of the swizzle, whose excess loads as zero.
constexpr int64_t padded(int64_t dim) { return ceil_div(dim, 64) * 64; }
/// Those of them that a product sums over.
constexpr int64_t summed(int64_t dim) { return ceil_div(dim, 16) * 16; }
/// The first `count` columns of a matrix, which may be more than it has.
inline Ref columns(const Ref& matrix, int64_t count) { return matrix[{whole, slice(0, count)}]; }
/// Some rows of a head, with its `padded` columns.
inline Ref padded_rows(const Ref& matrix, const Term& first, int64_t count) {
  return matrix[{slice(first, count), slice(0, padded(matrix.shape().back()))}];
}

Value is_finite(const Value& x);

/// What is computed of each query.
struct AttentionRules {
  DType dtype;  ///< Of what the tensor cores multiply.
  int64_t dim;
  int64_t value_dim;
  double scale;
  AttentionVariant variant;

  bool has_variant() const { return variant.score || variant.mask || variant.window; }
  /// The softmax can apply the scale for nothing, if that keeps the order of the scores.
  bool folds_scale() const { return scale > 0x1p-60 && scale <= 1 && !variant.score; }
  /// What is left to scale the softmax's peak by.
  double peak_scale() const { return folds_scale() ? scale : 1; }
};

/// Whose queries the rows of a tile are. Each token has `group` rows, for consecutive heads.
struct QueryRows {
  parts::Visibility sight;
  Value sequence;
  Value first_head;
  int64_t group = 1;
  std::optional<Value> last{};        ///< The rows after it stand for the same token.
  std::optional<Value> key_factor{};  ///< It multiplies the products, where keys are quantised.

  Value position(const Value& row) const;
  /// Of `count` rows, as [count, 1].
  Value positions(const Value& first, int64_t count) const;
  Scores scores(const Value& values, const Value& first, const Value& keys) const;
};

/// Of one warpgroup's `count` rows, from `first_row` of the tile.
class Scoring {
 public:
  Scoring(const AttentionRules& rules, const QueryRows& rows, const Value& first_row,
          int64_t count = queries_per_warpgroup)
      : rules_(rules), rows_(rows), first_row_(first_row), count_(count) {}

  /// The arguments are those of SoftmaxOptions.
  parts::OnlineSoftmax softmax(bool defers_sums, int64_t separate_sums = 0) const;
  parts::OnlineSoftmax::Block weigh(const Value& products, const Value& first_key,
                                    const parts::OnlineSoftmax& softmax) const;
  /// The rows whose weights may be wrong. `loaded` has the keys that the whole tile was thought to
  /// see, and `weighed` those of them that this softmax got, unless it got all.
  Value is_misweighed(const parts::OnlineSoftmax& softmax, const KeyRange& loaded,
                      const std::optional<KeyRange>& weighed = {}) const;

 private:
  Value queries() const { return rows_.positions(first_row_, count_); }
  KeyRange seen_by_all() const;
  Value has_close_scores(const parts::OnlineSoftmax& softmax,
                         const std::optional<KeyRange>& weighed) const;

  const AttentionRules& rules_;
  const QueryRows& rows_;
  Value first_row_;
  int64_t count_;
};

/// A tile by row, with a true wherever a normalised sum is NaN or may not fit `dtype`.
Value overflows(const Ref& sums, const Value& normaliser, DType dtype);
/// The same, from the squares of the sums.
Value overflows(const Value& squares, const Value& normaliser, DType dtype);

}  // namespace inlay::detail
