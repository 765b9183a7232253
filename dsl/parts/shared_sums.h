// Partial sums of a tile that pass through memory to the warpgroup which adds them up.
#pragma once

#include "inlay/dsl/control.h"
#include "inlay/dsl/parts/tile.h"
#include "inlay/dsl/ring.h"

namespace inlay::detail {

/// A warp's part of a strip this wide is contiguous, so each access fills its cache lines.
inline constexpr int64_t strip_columns = 8;

// `strips` is [columns / strip_columns, rows, strip_columns], of any 32-bit type.
void save_strips(const Ref& accumulator, const Ref& strips);
void add_strips(const Ref& accumulator, const Ref& strips);

/// Of a CTA's consumers that sit side by side along k.
class SharedSums {
 public:
  SharedSums(Scope& scope, const parts::Tiling& tiling, Here here);

  static int64_t shared_bytes(const parts::TileShape& tile) {
    return (tile.consumers_along(MatmulDimension::k) - 1) * tile.m * tile.n * 4;
  }

  /// In every consumer. The first adds the others' sums to its own, in order, and runs `then`.
  void join(const Ref& accumulator, const Body& then) const;

 private:
  Value warpgroup_;
  StageRing ring_;
  Ref slots_;
  Var lap_;
};

}  // namespace inlay::detail
