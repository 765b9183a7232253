// The softmax of rows that arrive in blocks, as in FlashAttention.
#pragma once

#include "inlay/dsl/value.h"

namespace inlay::parts {

/// What an OnlineSoftmax works on, and its trade-offs.
struct SoftmaxOptions {
  int64_t rows = 64;
  double scale = 1;  ///< Above 2^-60 and at most 1, so that no finite score overflows.
  /// Raw: it saves an instruction for each score. A row that ends with `has_huge_peak` may then be
  /// wrong, so test for that. Unless it `passes_huge_peaks`, one that had such a peak may be NaN.
  bool is_fused = false;
  bool passes_huge_peaks = true;
  /// Each thread sums its own weights until `finish`, for two more registers. Blocks then have an
  /// accumulator's layout.
  bool defers_sums = false;
  /// If it is not 0, every block has this many columns, and each has a sum of its own until
  /// `finish`. That suits rows that span several warps.
  int64_t separate_sums = 0;
};

/// softmax(scale * x) along the rows. The weights are relative to the peak so far. Results for each
/// row are [rows, 1].
class OnlineSoftmax {
 public:
  struct Block {
    Value weights;
    Value decay;  ///< What the earlier blocks' weights have to be multiplied by.
  };

  explicit OnlineSoftmax(const SoftmaxOptions& options, Here here = Here::current());

  /// Takes f32 scores with the same rows, in which minus infinity hides a key.
  Block add(const Value& x, Here here = Here::current()) const;
  /// Call it after the last block. The functions below are an error before that.
  void finish();

  Value peak() const { return peak_.load(); }
  /// It is true of an empty row.
  Value has_huge_peak() const;
  Value is_empty(Here here = Here::current()) const;
  /// What multiplies the weights in the end; 0 for a row without a key.
  Value normaliser(Here here = Here::current()) const;
  Value log_sum_exp(Here here = Here::current()) const;
  /// That less `scale * peak()`, which a huge peak would absorb.
  Value log_total(Here here = Here::current()) const;

 private:
  Block add_fused(const Value& x, const Value& peak) const;

  int64_t rows_;
  int64_t columns_;  // Or 0, for any.
  bool is_fused_;
  bool is_finished_ = false;
  double scale_;
  double rate_;
  bool takes_huge_peaks_;
  Var peak_;
  Var totals_;
  Var slip_;
  Var total_;
};

}  // namespace inlay::parts
