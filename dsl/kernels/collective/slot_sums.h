// The sum over ranks of a product of many rows. Each rank owns some of the rows, and has a slot for
// each rank's part of them. All ranks make the tiles in one order, so a tile's parts arrive
// together, and the helpers add them up from the L2 cache while the next tiles are multiplied. The
// consumers join in at the end. It is not installed.
#pragma once

#include "inlay/dsl/kernels/collective/partials.h"

namespace inlay::detail {

class SlotSums {
 public:
  /// Takes a piece that starts inside this rank's rows, and its sums in each half.
  using Finish =
      std::function<void(const Slice& rows, const Slice& columns, const ScatteredOutput::Sums&)>;

  /// In place of `add_helper`: this one gets more of the registers.
  static void add_helper(MatmulTiling& partial);
  /// What a helper finishes at a time. With `columns` of 0, it picks them.
  static PieceShape piece_of(const MatmulTiling& partial, int64_t ranks, int64_t columns);

  /// Declares the slots. A rank owns `rows` rows of `halves` halves, side by side.
  SlotSums(const PartialProduct& product, const Value& rows, int64_t halves);

  /// Multiplies and sends. Then each i32 below `count` goes to `work` in one warpgroup of the rank,
  /// which may hold `room` registers of loads.
  void run(const Value& count,
           const std::function<void(const Value& item, int64_t room)>& work) const;

  /// The largest that `room` registers take, where any shape will do.
  PieceShape piece_in(int64_t room) const;
  /// The bands of tiles that this rank adds up, in the order of their arrival.
  Value bands() const { return tiles_.count() * (tile_rows() / band_rows_); }
  /// Waits for a band, and finishes its pieces. Returns its row of tiles.
  Value add_up(const Value& band, const PieceShape& piece, int64_t room,
               const Finish& finish) const;

  /// Of a cluster's tile.
  int64_t tile_rows() const { return product_.tiling.cta_m() * product_.tiling.cluster_m(); }
  Value bands_in_row_of_tiles() const { return column_tiles() * (tile_rows() / band_rows_); }

 private:
  class Order;

  int64_t tile_columns() const { return product_.tiling.cta_n() * product_.tiling.cluster_n(); }
  Value column_tiles() const { return ceil_div(product_.x.n, tile_columns()); }
  /// A gated piece takes two tiles, so a whole row of those has one counter.
  Value counter_of(const parts::WorkItem& tile) const;
  parts::WorkItem tile_of(const Value& band) const;
  /// What a counter reaches once all its parts have arrived.
  Value signals() const;
  Value has_arrived(const Value& item) const;

  const PartialProduct& product_;
  Value rows_;
  int64_t halves_;
  int64_t band_rows_;
  parts::TileScheduler tiles_;  // Of one rank's rows.
  Ref slots_;
  Semaphore arrived_;
};

}  // namespace inlay::detail
