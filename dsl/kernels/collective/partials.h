// A rank's product as a part of a sum over all ranks. It is not installed.
#pragma once

#include "inlay/dsl/kernels/collective/config.h"
#include "inlay/dsl/kernels/collective/operands.h"

namespace inlay::detail {

/// What one rank multiplies and sends: all the columns, ungated and rounded to `partial_dtype`.
MatmulTiling partial_tiling(const MatmulProblem& problem, TuningConfig config);

/// The operands, as that product sees them.
struct PartialProduct {
  /// Declares the kernel's axes.
  PartialProduct(const MatmulTiling& partial, MatmulOperands operands, int ranks);

  /// Makes a consumer wait for the ranks near the end of its first tile, so that a rank that starts
  /// early does not idle, and the look hides behind the last loads.
  void meet_ranks_late(parts::MainloopHooks& hooks) const;

  const MatmulTiling& t;
  MatmulOperands x;
  int64_t ranks;
  Axis rank;
  parts::Tiling tiling;
  SplitMemory split;
  Epilogue::Body scaling;
};

/// Rows of whole runs of 16 bytes, for a matrix that ranks exchange.
inline Value padded_columns(const Value& columns) { return ceil_div(columns, 8) * 8; }

/// The tallest piece of that width, and of at most `most_rows`, whose partials fit `room`
/// registers.
PieceShape fit_piece(const MatmulTiling& partial, int64_t ranks, int64_t columns, int64_t most_rows,
                     int64_t room);

/// The sum in f32 and in rank order. `fetch` gives some ranks' partials, as [ranks, rows, columns].
Value sum_over_ranks(const MatmulTiling& partial, int64_t ranks, const PieceShape& piece,
                     int64_t room, const std::function<Value(const Slice& ranks)>& fetch);

}  // namespace inlay::detail
