#include "inlay/dsl/kernels/collective/inbox_sums.h"

#include "inlay/dsl/debug.h"
#include "inlay/dsl/math.h"
#include "inlay/dsl/schedules/tickets.h"

namespace inlay::detail {

InboxSums::InboxSums(const PartialProduct& product, Summers summers, const Value& rows,
                     int64_t halves, const PieceShape& piece)
    : product_(product),
      summers_(summers),
      rows_(rows),
      columns_(product.x.n / halves),
      piece_(piece),
      own_blocks_(
          ceil_div(columns_, piece.columns * (summers == Summers::by_columns ? product.ranks : 1))),
      inbox_("partials", product.t.partial_dtype,
             {product.ranks, rows,
              summers == Summers::by_columns ? own_blocks_ * piece.columns
                                             : padded_columns(product.x.n)}) {}

void InboxSums::run(const Value& count, const std::function<void(const Value&)>& work) const {
  const PartialProduct& p = product_;
  run_scoped([&](Scope& scope) {
    const MatmulParts matmul(scope, p.t, p.tiling, p.x, p.split, p.scaling);
    const RollCall roll(scope, p.tiling.cluster.size() * p.tiling.cluster_size());
    const WarpgroupTickets tickets(scope, p.tiling.warpgroup);
    const Barrier multiplied = scope.barrier("multiplied", p.t.consumers);
    matmul.mainloop.on_consumers(
        [&] { when(p.tiling.warpgroup == p.t.consumers - 1, [&] { roll.answer(); }); });
    const auto prepare = [&](const parts::WorkItem&, const parts::TileCorner&,
                             parts::MainloopHooks& hooks) { p.meet_ranks_late(hooks); };
    const auto write = [&](const Ref& sums, const parts::WorkItem&, const parts::TileCorner& at) {
      wait_for_ranks();
      matmul.store.hand_over(sums, p.x.m, p.x.n, at,
                             [&](const Ref& subtile, const Value& row, const Value& column) {
                               send(subtile.load(), at.row.first + row, at.column.first + column);
                             });
    };
    matmul.multiply(matmul.all_tiles(), {prepare, write});
    matmul.mainloop.on_consumers([&] { multiplied.arrive(); });
    matmul.mainloop.on_producer([&] {
      when(roll.is_complete(), [&] {
        const Value first = tickets.draw();
        when(first < count.as(i32), [&] {
          wait_for_ranks();
          // Looking any sooner would only slow the last loads down.
          multiplied.wait();
          named_scope("add up", [&] { tickets.for_each(first, count.as(i32), work); });
        });
      });
    });
  });
}

Slice InboxSums::block_at(const Value& block) const {
  return slice(block / product_.ranks * piece_.columns,
               clamp(columns_ - block * piece_.columns, 0, piece_.columns));
}

void InboxSums::send(const Value& partials, const Value& row, const Value& column) const {
  const int64_t height = partials.shape()[0];
  const int64_t width = partials.shape()[1];
  const Inbox own = inbox_[product_.rank];
  const int64_t ranks = product_.ranks;
  if (summers_ == Summers::by_columns) {
    const auto send_to = [&](const Value& block) {
      const Value first =
          piece_.columns % width == 0 ? column % piece_.columns : column - block * piece_.columns;
      remote_ref(own,
                 block % ranks)[{whole, block_at(block)}][{slice(row, height), slice(first, width)}]
          .send(partials);
    };
    if (piece_.columns % width == 0) return send_to(column / piece_.columns);
    return loop({column / piece_.columns, ceil_div(column + width, piece_.columns)}, send_to);
  }
  const auto send_to = [&](const Value& rank, const Value& first_row) {
    remote_ref(
        own,
        rank)[{whole, slice(0, product_.x.n)}][{slice(first_row, height), slice(column, width)}]
        .send(partials);
  };
  if (summers_ == Summers::all)
    return loop(ranks,
                [&](const Value& step) { send_to((product_.rank + 1 + step) % ranks, row); });
  const Value each = max(rows_, 1);
  loop({row / each, min(ceil_div(row + height, each), ranks)},
       [&](const Value& rank) { send_to(rank, row - rank * rows_); });
}

std::array<Slice, 2> InboxSums::place_of(const Value& piece) const {
  const Value blocks = max(own_blocks_, 1).as(i32);
  Value block = max(piece % blocks, 0).as(i64);
  if (summers_ == Summers::by_columns) block = block * product_.ranks + product_.rank;
  return {slice(max(piece / blocks, 0).as(i64) * piece_.rows, piece_.rows),
          slice(block * piece_.columns, piece_.columns)};
}

Value InboxSums::sums_of(const Value& piece, int64_t half) const {
  const auto [rows, columns] = place_of(piece);
  const bool is_blocked = summers_ == Summers::by_columns;
  const Slice part = is_blocked ? block_at(columns.start.value() / piece_.columns)
                                : slice(half * columns_, columns_);
  const Slice within = is_blocked ? slice(0, piece_.columns) : columns;
  return sum_over_ranks(product_.t, product_.ranks, piece_,
                        room_in(*product_.t.own_producer_registers),
                        [&, rows = rows](const Slice& ranks) {
                          return inbox_[{ranks, rows, part}][{whole, whole, within}].receive();
                        });
}

}  // namespace inlay::detail
