// The sum over ranks of a product of few rows. The consumers send their tiles straight to inboxes,
// and the producers, whose loads are over by then, add up what arrives. It is not installed.
#pragma once

#include "inlay/dsl/kernels/collective/partials.h"
#include "inlay/dsl/pipelines/inbox.h"

namespace inlay::detail {

/// Which ranks add up an element.
enum class Summers : uint8_t {
  all,
  by_rows,     ///< Each has `rows` rows, in rank order.
  by_columns,  ///< They take blocks of a piece's columns in turn.
};

class InboxSums {
 public:
  /// The registers of a producer that adds up.
  static int64_t producer_registers(const MatmulTiling& partial) {
    return partial.tile_registers() <= 96 ? 168 : partial.tile_registers() <= 160 ? 88 : 40;
  }

  /// Declares the inbox. A rank adds up `rows` rows of `halves` halves, side by side.
  InboxSums(const PartialProduct& product, Summers summers, const Value& rows, int64_t halves,
            const PieceShape& piece);

  /// Multiplies and sends. Then each i32 below `count` goes to `work` in one producer of the rank.
  void run(const Value& count, const std::function<void(const Value& item)>& work) const;

  /// The pieces that this rank adds up.
  Value pieces() const { return ceil_div(rows_, piece_.rows) * own_blocks_; }
  /// Its rows and columns. The last may lie past the edge.
  std::array<Slice, 2> place_of(const Value& piece) const;
  /// It waits for all the ranks' partials, so call it once for each half of each piece.
  Value sums_of(const Value& piece, int64_t half = 0) const;

 private:
  void send(const Value& partials, const Value& row, const Value& column) const;
  /// Of a block of the product's columns, in its summer's inbox.
  Slice block_at(const Value& block) const;

  const PartialProduct& product_;
  Summers summers_;
  Value rows_;
  Value columns_;  // Of a half.
  PieceShape piece_;
  Value own_blocks_;
  Inbox inbox_;
};

}  // namespace inlay::detail
