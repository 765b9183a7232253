// Hooks for a mainloop whose operands have a scale for each stretch of k. The producer's threads
// bring the scales into the ring, so those need no layout of their own.
#pragma once

#include "inlay/dsl/parts/mainloop.h"

namespace inlay::parts {

/// The side of a block that has one scale.
inline constexpr int64_t scale_block = promotion_depth;

/// The f32 scales of a product of 8-bit floats.
struct BlockScales {
  Ref a;  ///< [m, k / 128].
  Ref b;  ///< [n / 128, k / 128].
  /// If `a` is gathered, which of its rows each of the product's is.
  std::optional<Ref> a_rows{};
};

/// The mainloop's `extras` for them. Each consumer's depth is a multiple of 128.
std::vector<StagedBlock> block_scale_extras(const TileShape& tile, Here here = Here::current());
/// Sets `fetch_extras` and `scale`. The tile starts at a multiple of its CTA's columns.
void add_block_scales(MainloopHooks& hooks, const Tiling& tiling, const TileProduct& product,
                      const BlockScales& scales);

/// What makes weights of b's codes: (code - zero) * scale.
struct WeightScales {
  Ref scales;  ///< [n, k / group], in the type of a, or e8m0.
  std::optional<Ref>
      zeros{};          ///< The same, in the type of b. By default an unsigned type's middle.
  int64_t group = 128;  ///< It divides the tile's depth, or is a multiple. 0 is all of k.
  /// The scales multiply the sums instead, which is less work for a thin product. It needs
  /// `promoted` parts, and a group of 128 or 0.
  bool scales_sums = false;
  /// With that and 4-bit integers: the producer's threads copy a, in the order along k in which the
  /// codes are quickest to unpack. It pays for a tile of 8 rows.
  bool reorders = false;
};

/// The mainloop's `extras` for them, with an a of `dtype`. The tile swaps its operands.
std::vector<StagedBlock> weight_scale_extras(const TileShape& tile, DType dtype,
                                             const WeightScales& weights,
                                             Here here = Here::current());
/// Sets `fetch_extras`, `transform` and perhaps `scale` and `fetch_a`. A weight is rounded at most
/// once.
void add_dequantization(MainloopHooks& hooks, const Tiling& tiling, const TileProduct& product,
                        const WeightScales& weights);

}  // namespace inlay::parts
