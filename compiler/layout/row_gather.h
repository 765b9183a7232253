// Who copies what of a matrix whose rows are gathered, and who computes each row's address.
#pragma once

#include "inlay/compiler/layout/register_layout.h"

namespace inlay::layout {

/// Neighbouring lanes copy a row, 16 bytes each. They go through their rows in passes, and take
/// turns to have the address.
class RowGather {
 public:
  RowGather(std::span<const int64_t> shape, int element_bits, int64_t width);

  /// Whether that saves each lane enough addresses to pay for the shuffles.
  bool shares_addresses() const { return lanes_of_row >= 4 && passes >= 2; }
  /// Of the matrix. The last digit of its registers is the pass.
  RegisterLayout elements() const;
  /// Of a column with something for each row.
  RegisterLayout rows() const;

  int64_t run;
  int64_t lanes_of_row;
  int64_t passes;

 private:
  int64_t rows_of_warp() const { return warp_size / lanes_of_row; }
  int64_t rows_of_pass() const { return rows_of_warp() * warps_per_warpgroup * width_; }
  RegisterLayout with_rows(Digits registers, const Digit& within_row) const;

  int64_t columns_;
  int64_t width_;
};

}  // namespace inlay::layout
