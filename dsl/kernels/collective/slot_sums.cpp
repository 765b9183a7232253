#include "inlay/dsl/kernels/collective/slot_sums.h"

#include <bit>
#include <numeric>

#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/collective/announcements.h"
#include "inlay/dsl/math.h"
#include "inlay/dsl/schedules/tickets.h"

namespace inlay::detail {
namespace {

using parts::WorkItem;

// Of all the ranks' partials. A larger band saves tickets, and a smaller one ends sooner.
constexpr int64_t band_bytes = 64 << 10;
// An owner's tiles that follow each other, and share their rows of a.
constexpr int64_t run_length = 4;

int64_t band_rows_of(const MatmulTiling& t, int64_t ranks) {
  const parts::TileShape tile = t.tile();
  const int64_t row_bytes =
      ranks * tile.cta_n() * tile.cluster_n() * bit_width(t.partial_dtype) / 8;
  const auto rows = std::bit_floor<uint64_t>(std::max<int64_t>(band_bytes / row_bytes, 8));
  return std::gcd(tile.cta_m() * tile.cluster_m(), static_cast<int64_t>(rows));
}

PieceShape piece_in_band(const MatmulTiling& t, int64_t ranks, int64_t columns, int64_t room) {
  if (columns == 0) columns = std::gcd<int64_t>(t.tile().cta_n() * t.tile().cluster_n(), 256);
  const int64_t band = band_rows_of(t, ranks);
  return {std::min(fit_piece(t, ranks, columns, band, room).rows, band), columns};
}

// All owners' tiles are in flight at once, so each has a share of a square of them.
parts::TileOrder order_of(const PartialProduct& p) {
  return {p.t.grid_minor_dim, p.t.grid_tile_width,
          sm_count() / (p.ranks * 8 * p.tiling.cluster_size())};
}

}  // namespace

// Short runs of each owner's tiles in turn. An item's `group` is its owner.
class SlotSums::Order : public parts::Scheduler {
 public:
  explicit Order(const SlotSums& sums) : Scheduler(sums.product_.tiling), sums_(sums) {}

  Value count() const override { return sums_.tiles_.count() * sums_.product_.ranks; }
  WorkItem at(const Value& index) const override {
    const int64_t ranks = sums_.product_.ranks;
    const Value first = index / (run_length * ranks) * run_length;
    const Value within = (index % (run_length * ranks)).as(i32);
    const Value length = (sums_.tiles_.count() % run_length).as_constant() == 0
                             ? constant(i32, run_length)
                             : clamp(sums_.tiles_.count() - first, 1, run_length).as(i32);
    WorkItem item = sums_.tiles_.at(first + max(within % length, 0).as(i64));
    item.group = clamp(within / length, 0, ranks - 1).as(i64);
    item.rows = {*item.group * sums_.rows_, (*item.group + 1) * sums_.rows_};
    return item;
  }

 private:
  const SlotSums& sums_;
};

// The consumers run no epilogue while they hold a tile.
void SlotSums::add_helper(MatmulTiling& partial) {
  if (partial.loads_by_tma()) partial.own_producer_registers = 40;
  detail::add_helper(partial, /*most_of_consumer=*/184);
}

PieceShape SlotSums::piece_of(const MatmulTiling& partial, int64_t ranks, int64_t columns) {
  return piece_in_band(partial, ranks, columns, room_in(partial.helper_registers));
}

PieceShape SlotSums::piece_in(int64_t room) const {
  return piece_in_band(product_.t, product_.ranks, 0, room);
}

SlotSums::SlotSums(const PartialProduct& product, const Value& rows, int64_t halves)
    : product_(product),
      rows_(rows),
      halves_(halves),
      band_rows_(band_rows_of(product.t, product.ranks)),
      tiles_(product.tiling, rows, product.x.n, order_of(product)),
      slots_(scratch("slots", product.t.partial_dtype,
                     {product.ranks, rows, padded_columns(product.x.n)})),
      arrived_(semaphores("arrived", {ceil_div(rows, tile_rows()) * column_tiles()})) {}

Value SlotSums::counter_of(const WorkItem& tile) const {
  const Value row = tile.row / product_.tiling.cluster_m();
  return halves_ > 1 ? row : row * column_tiles() + tile.column / product_.tiling.cluster_n();
}

void SlotSums::run(const Value& count,
                   const std::function<void(const Value&, int64_t)>& work) const {
  const PartialProduct& p = product_;
  run_scoped([&](Scope& scope) {
    const MatmulParts matmul(scope, p.t, p.tiling, p.x, p.split, p.scaling);
    const RollCall roll(scope, p.tiling.cluster.size() * p.tiling.cluster_size());
    const WarpgroupTickets tickets(scope, p.tiling.warpgroup);
    const Barrier multiplied = scope.barrier("multiplied", p.t.consumers);
    const Announcements announcements(scope, p, arrived_);
    const auto take = [&](int64_t room, const Value& item) {
      named_scope("add up", [&] { work(item, room); });
    };
    // While its consumers multiply, a helper must not block: a peer may wait for what they post.
    const Var ticket(constant(i32, -1));
    const auto draw = [&] { when(roll.is_complete(), [&] { ticket.store(tickets.draw()); }); };
    const auto help = [&] {
      const Value is_over = multiplied.test();
      announcements.pass_on();
      when(ticket.load() < 0, draw);
      const Value item = max(ticket.load(), 0);
      const Value has_item = (ticket.load() >= 0) & (item < count.as(i32));
      when(has_item, [&] {
        when(is_over | has_arrived(item), [&] {
          take(room_in(p.t.helper_registers), item);
          ticket.store(-1);
        });
      });
      return has_item | ~is_over;
    };
    on_helper(p.t, [&] {
      roll.answer();
      while_loop(help, [] {});
    });

    const auto prepare = [&](const WorkItem&, const parts::TileCorner&,
                             parts::MainloopHooks& hooks) {
      // By then the last tile's copies have landed.
      hooks.each_step = [&](const Step& step) {
        when(step.index == 3, [&] { announcements.post(); });
      };
      p.meet_ranks_late(hooks);
    };
    const auto write = [&](const Ref& sums, const WorkItem& tile, const parts::TileCorner& at) {
      wait_for_ranks();
      announcements.post();
      const Ref slot = remote_ref(slots_, *tile.group)[p.rank];
      const auto send = [&](const Ref& subtile, const Value& row, const Value& column) {
        copy_smem_to_gmem(subtile,
                          slot[{slice(tile.row * p.tiling.cta_m() + row, subtile.size(0)),
                                slice(at.column.first + column, subtile.size(1))}],
                          {p.t.out_cache});
      };
      matmul.store.hand_over(sums, p.x.m, p.x.n, at, send);
      announcements.note(*tile.group, counter_of(tile));
    };
    matmul.multiply(Order(*this), {prepare, write});
    matmul.mainloop.on_consumers([&] {
      draw();
      announcements.signal();
      multiplied.arrive();
      when(ticket.load() >= 0,
           [&] { tickets.for_each(ticket.load(), count.as(i32), std::bind_front(take, 64)); });
    });
  });
}

WorkItem SlotSums::tile_of(const Value& band) const {
  return tiles_.at((band / (tile_rows() / band_rows_)).as(i64));
}

Value SlotSums::signals() const {
  const parts::Tiling& tiling = product_.tiling;
  const int64_t of_tile = product_.ranks * (tile_rows() / tiling.m) * (tile_columns() / tiling.n);
  return ((halves_ > 1 ? column_tiles() : constant(i64, 1)) * of_tile).as(i32);
}

Value SlotSums::has_arrived(const Value& item) const {
  const Var result(constant(boolean, false));
  when(item < bands().as(i32),
       [&] { result.store(semaphore_peek(arrived_[counter_of(tile_of(item))], signals())); });
  return result.load();
}

Value SlotSums::add_up(const Value& band, const PieceShape& piece, int64_t room,
                       const Finish& finish) const {
  const PartialProduct& p = product_;
  const int64_t bands = tile_rows() / band_rows_;
  const WorkItem tile = tile_of(band);
  const Value tile_row = tile.row / p.tiling.cluster_m();
  const Value top = tile_row * tile_rows() + (band % bands).as(i64) * band_rows_;
  const Value left = tile.column / p.tiling.cluster_n() * tile_columns();
  const Value columns = p.x.n / halves_;
  when((top < rows_) & (left < columns), [&] {
    semaphore_wait(arrived_[counter_of(tile)], signals(), {.decrement = false});
    loop({top, min(top + band_rows_, rows_), piece.rows}, [&](const Value& row) {
      loop({left, min(left + tile_columns(), columns), piece.columns}, [&](const Value& column) {
        const Slice down = slice(row, piece.rows);
        const Slice across = slice(column, piece.columns);
        finish(down, across, [&](int64_t half) {
          const Ref own = slots_[{whole, down, slice(half * columns, columns)}];
          return sum_over_ranks(p.t, p.ranks, piece, room, [&](const Slice& ranks) {
            return own[{ranks, whole, across}].load({.cache = CachePolicy::evict_first});
          });
        });
      });
    });
  });
  return tile_row;
}

}  // namespace inlay::detail
