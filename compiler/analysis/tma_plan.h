// How TMA can do a copy: the one place that knows its rules.
#pragma once

#include "inlay/compiler/analysis/view.h"

namespace inlay::ir {

struct TmaPlan {
  /// One dimension of the global tensor.
  struct Dim {
    int64_t root_dim;
    std::optional<int64_t> view_dim;
    int64_t size = 1;  ///< What this block copies.
    int64_t box = 1;   ///< What one transfer copies; it divides `size`.
    /// Each block of the cluster copies its own `size` of this dimension.
    bool is_shared_out = false;
    /// Empty unless the copy may overhang a view, where a tensor map would not stop it.
    SmallVector<View::Bound> clips;
  };

  SmallVector<Dim> dims;  ///< Innermost first.
};

/// `blocks` share the work if the copy can be split. Rejects `copy` if TMA cannot do it.
FailureOr<TmaPlan> plan_tma(Operation* copy, Value global, Value shared, int64_t blocks,
                            Facts& facts);

}  // namespace inlay::ir
