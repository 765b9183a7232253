// The body of the persistent, warp-specialised matmul, for the kernels that are built round it.
#pragma once

#include "inlay/dsl/kernels/matmul_tiling.h"
#include "inlay/dsl/pipeline.h"

namespace inlay::detail {

/// The launch: one block on each SM, with two compute warpgroups and a loader.
struct MatmulAxes {
  explicit MatmulAxes(const MatmulTiling& tiling);

  Axis clusters;
  Axis block;
  Axis warpgroup;
};

/// One block's tile of the output, counted in tiles.
struct BlockTile {
  Value row;
  Value column;
};

/// Where a kernel adds its own work to each tile. Any may be empty.
struct MatmulHooks {
  std::function<void(const BlockTile&)> before_loads{};            ///< In the loader.
  std::function<void(const BlockTile&, const Step&)> each_step{};  ///< `blocks[0]` is of a.
  std::function<void(const BlockTile&)> after_steps{};             ///< Before the tile is stored.
};

/// Declares the operands. With ranks, `out` has the rows of all of them.
struct MatmulOperands {
  explicit MatmulOperands(const MatmulTiling& tiling, std::optional<int> ranks = {});

  Ref a;
  Ref b;  ///< As [k, n], however it is stored.
  Ref out;
};

class TiledMatmul {
 public:
  TiledMatmul(Scope& scope, const MatmulTiling& tiling, const MatmulAxes& axes);

  /// out = a @ b. It may be called again at once, with no synchronisation between.
  void multiply(const Ref& a, const Ref& b, const Ref& out, const MatmulHooks& hooks = {}) const;

 private:
  void multiply_tile(const BlockTile& tile, const Ref& a, const Ref& b, const Ref& out,
                     const MatmulHooks& hooks) const;
  void store(const Ref& sums, const Ref& out, const Value& row, const Value& column) const;
  /// A view of [k, n] as b is stored, and back.
  Ref as_stored(const Ref& b) const;

  const MatmulTiling& t_;
  const MatmulAxes& axes_;
  Pipeline pipeline_;
  Ref staging_;
};

}  // namespace inlay::detail
