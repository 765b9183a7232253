// A matmul's operands, and the part of them that one tile works on.
#pragma once

#include "inlay/dsl/kernels/matmul/tiling.h"

namespace inlay::detail {

/// How ranks share one large product.
enum class Sharing : uint8_t {
  none,
  gathered,   ///< `out` has all the ranks' rows.
  scattered,  ///< `a` has all the ranks' rows.
  summed,     ///< Each has a part of k, and all get the sum.
};

struct MatmulOperands {
  /// For a kernel that declares its own.
  MatmulOperands() = default;
  /// Declares them.
  explicit MatmulOperands(const MatmulTiling& tiling, Sharing sharing = Sharing::none,
                          int ranks = 1);

  /// Those of one matrix of a batch, or of one group.
  MatmulOperands of(const std::optional<Value>& group) const;

  // The sizes of the product, and how many matrices b has.
  Value m;
  Value n;
  Value k;
  Value groups;

  Ref a;  ///< As [m, k], however it is stored.
  Ref b;  ///< As [k, n].
  Ref out;
  std::optional<Ref> a_scale;
  std::optional<Ref> b_scale;
  // Of quantised weights.
  std::optional<Ref> scales;
  std::optional<Ref> zeros;
  // Of a grouped matmul.
  std::optional<Ref> offsets;
  std::optional<Ref> a_rows;
  std::optional<Ref> out_rows;
  std::optional<Ref> weights;

 private:
  bool is_batch_ = false;
  bool has_one_scale_of_a_ = false;
};

}  // namespace inlay::detail
