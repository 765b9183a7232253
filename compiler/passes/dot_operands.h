// Finds a dot's operands a place in shared memory, for lower-dots. One that was just loaded from
// there is read where it lies, if it can be. Any other is stored to a buffer first.
#pragma once

#include "inlay/compiler/analysis/facts.h"
#include "inlay/compiler/ir/integer_builder.h"

namespace inlay::ir {

/// Each call gives a view with the tile's elements, as of the op that `b` inserts before.
/// `k_dim` is the tile's dimension that is summed over.
class DotOperands {
 public:
  explicit DotOperands(KernelOp kernel);

  Value for_threads(IntegerBuilder& b, Value tile, int64_t k_dim);
  /// The view is padded: with zeros to whole steps along k, and with anything to `outer_size`.
  Value for_wgmma(IntegerBuilder& b, Value tile, int64_t k_dim, int64_t outer_size,
                  bool is_unsigned);

 private:
  /// This warpgroup's own. The dots of one shape take turns with it.
  Value buffer(Location loc, int64_t k_dim, RefType type);

  KernelOp kernel_;
  AxisOp warpgroup_;
  Facts facts_;
  DenseMap<std::pair<int64_t, Type>, Value> buffers_;
};

}  // namespace inlay::ir
