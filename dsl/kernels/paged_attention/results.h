// From a warpgroup's sums to the output: through a merge if the keys were split, and through the
// slow path if a row is in doubt. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/item.h"

namespace inlay::detail {

/// What a softmax ends with, each as [rows, 1].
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

  /// Call it before `save`.
  void allocate_staging(Scope& scope);

  /// Of the warpgroup that calls it.
  Value first_row() const;
  /// Stores an item's results, or its part of them, and returns whether any is in doubt. The sums
  /// are an accumulator, or a thin tile with padded columns.
  Value save(const PagedItem& item, const Ref& sums, const RowTotals& totals) const;
  Value save(const PagedItem& item, const Value& sums, const RowTotals& totals) const;
  /// Follows that.
  void complete(const PagedItem& item, const Value& is_in_doubt) const;

 private:
  Value first_column() const;
  Value own_rows(const PagedItem& item) const;
  Value factor_of(const PagedItem& item, const RowTotals& totals) const;
  Value save(const PagedItem& item, const std::function<Value()>& sums,
             const std::function<Value(const Value& factor)>& overflow_by,
             const RowTotals& totals) const;
  void store(const PagedItem& item, const Value& row, const Value& sums, const Value& normaliser,
             const Value& lse, const std::optional<Value>& is_staged = {}) const;
  int64_t strip() const;
  Ref own_slots(const Ref& array, const PagedItem& item) const;
  int64_t merged_width() const;
  Value merge(const PagedItem& item, int64_t count, int64_t parts_at_once) const;
  void redo(const PagedItem& item) const;

  const PagedTiling& t_;
  const PagedOperands& x_;
  const AttentionRules& rules_;
  Value cta_;
  Value holder_;
  // A share may start with a later part of one tile, and end with the first part of another.
  // The columns lie in strips, so that each thread of a merge has only one row to weigh.
  Ref means_;   // [teams, 2, team, holders, strips, 64, strip]
  Ref totals_;  // [teams, 2, team, holders, 1, 64, 2]: a row's peak and its total.
  std::optional<Semaphore> saved_;
  std::optional<Ref> staging_;  // [holders, 64, padded columns]
};

}  // namespace inlay::detail
