// From a warpgroup's sums to the output: through a merge if the keys were split, and through the
// slow path if a row is in doubt. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/item.h"

namespace inlay::detail {

/// What a softmax ends with, each as [64, 1].
struct RowTotals {
  static RowTotals of(const Scoring& scoring, const parts::OnlineSoftmax& softmax,
                      const PagedItem& item, int64_t tile_keys);

  Value peak;
  Value log_total;
  Value normaliser;  ///< NaN if the row may be misweighed.
};

class PagedResults {
 public:
  /// Declares the memory in which parts wait to be merged.
  PagedResults(const PagedTiling& tiling, const PagedOperands& operands,
               const AttentionRules& rules, const Axis& cta, const Axis& warpgroup);

  /// Of the warpgroup that calls it.
  Value first_row() const;
  void finish(const PagedItem& item, const Ref& sums, const RowTotals& totals) const;

 private:
  Value first_column() const;
  Value own_rows(const PagedItem& item) const;
  void store(const PagedItem& item, const Value& row, const Value& sums, const Value& normaliser,
             const Value& lse) const;
  Value merge(const PagedItem& item, int64_t elements, int64_t parts_at_once) const;
  void redo(const PagedItem& item) const;

  const PagedTiling& t_;
  const PagedOperands& x_;
  const AttentionRules& rules_;
  Value cta_;
  Value holder_;
  // A share may start with a later part of one tile, and end with the first part of another.
  Ref means_;   // [CTAs, 2, holders, 64, held columns]
  Ref totals_;  // [CTAs, 2, holders, 2, 64]: the peaks, and then the log totals.
  std::optional<Semaphore> saved_;
};

}  // namespace inlay::detail
