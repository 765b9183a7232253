// The rows that a grouped matmul gathers and scatters, and its checks of them.
#pragma once

#include "inlay/dsl/kernels/matmul/operands.h"

namespace inlay::detail {

/// What `check_distinct_targets` allocates.
inline constexpr int64_t target_bitmap_bytes = 256;

/// The places that a tile's rows have in `picks`, with -1 past its group's end.
Value picked_rows(const Ref& picks, const parts::TileCorner& corner, int64_t rows);

/// What they pick outside is never touched, so this only has to tell the host.
void check_picks(const MatmulOperands& x, const parts::TileCorner& corner, int64_t rows);

/// Faults if two rows are scattered to one. Every warpgroup calls it, after its last tile.
void check_distinct_targets(Scope& scope, const parts::Tiling& tiling, const MatmulOperands& x);

}  // namespace inlay::detail
