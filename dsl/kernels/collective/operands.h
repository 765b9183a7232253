// The collective matmuls' operands, and what becomes of the ranks' sums. It is not installed.
#pragma once

#include "inlay/dsl/kernels/matmul/operands.h"
#include "inlay/dsl/parts/epilogue.h"

namespace inlay::detail {

struct GatherOperands : MatmulOperands {
  /// Declares them.
  GatherOperands(const MatmulTiling& t, int ranks);

  std::optional<Ref> gathered;
};

/// So many rows and columns of the sums are finished at a time.
struct PieceShape {
  int64_t rows;
  int64_t columns;
};

/// A reduce-scatter's output.
class ScatteredOutput {
 public:
  /// The sums of a piece, in f32: of a half of a gated product, or else of half 0.
  using Sums = std::function<Value(int64_t half)>;

  /// Declares the epilogue's operands.
  ScatteredOutput(const MatmulTiling& t, const Ref& out, const PieceShape& piece,
                  const std::optional<Epilogue>& epilogue);

  /// With an epilogue, the piece has the declared shape, and starts inside the output.
  void store(const Slice& rows, const Slice& columns, const Sums& sums) const;

 private:
  bool is_gated_;
  Ref out_;
  Epilogue::Body epilogue_;
};

/// An all-reduce's output, with the residual and the norm.
class ReducedOutput {
 public:
  /// Some columns of one row of the sums, as [1, columns] in the output's type.
  using Totals = std::function<Value(const Slice& columns)>;

  /// Declares the operands that follow the matmul's.
  ReducedOutput(const MatmulTiling& t, const Ref& out);

  bool needs_whole_rows() const { return weight_.has_value(); }
  /// Unless it needs whole rows. `totals` is called once the residual is on its way.
  void store(const Slice& rows, const Slice& columns, const std::function<Value()>& totals) const;
  /// It asks for each column once, and holds about `room` registers of them.
  void store_row(const Value& row, const Totals& totals, int64_t room) const;

 private:
  Value with_residual(const Slice& rows, const Slice& columns,
                      const std::function<Value()>& totals) const;
  Value inverse_root(const Value& squares,
                     const std::function<Value(double)>& scaled_squares) const;

  Ref out_;
  double eps_;
  std::optional<Ref> residual_;
  std::optional<Ref> weight_;
  std::optional<Ref> residual_out_;
};

}  // namespace inlay::detail
