// One matmul over all the ranks' rows, which starts with the rank's own. Meanwhile each CTA's
// helper copies bands of those to the other ranks, first to the one that needs them first. A tile
// waits only for its own rows.
//
// The helpers draw their bands by ticket, and never wait for a CTA. So a rank's rows arrive even
// while another kernel keeps most of its CTAs from starting.
#include "inlay/dsl/kernels/collective/all_gather_matmul.h"

#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/collective/config.h"
#include "inlay/dsl/kernels/collective/operands.h"
#include "inlay/dsl/math.h"
#include "inlay/dsl/schedules/tickets.h"

namespace inlay {
namespace {

using detail::MatmulOperands;
using detail::MatmulTiling;
using parts::TileCorner;
using parts::WorkItem;

// No tile has fewer rows, so a band lies in two at most.
constexpr int64_t band_rows = 8;

// The tiles of a matrix, from a row of tiles on and round to it again.
class RotatedTiles : public parts::Scheduler {
 public:
  RotatedTiles(const parts::Tiling& tiling, const parts::TileScheduler& tiles, const Value& rows,
               const Value& first_row)
      : Scheduler(tiling),
        tiles_(tiles),
        rows_(ceil_div(rows, tiling.cta_m() * tiling.cluster_m()) * tiling.cluster_m()),
        first_(first_row / (tiling.cta_m() * tiling.cluster_m()) * tiling.cluster_m()) {}

  Value count() const override { return tiles_.count(); }
  WorkItem at(const Value& index) const override {
    WorkItem item = tiles_.at(index);
    const Value row = item.row + first_;
    item.row = max(select(row < rows_, row, row - rows_), 0);
    return item;
  }

 private:
  parts::TileScheduler tiles_;
  Value rows_;
  Value first_;
};

// All the ranks' rows of a, and their scales, as they arrive in a rank's scratch.
class Shards {
 public:
  Shards(const MatmulTiling& t, const MatmulOperands& own, const Axis& rank, int ranks)
      : t_(t),
        own_(own),
        rank_(rank),
        ranks_(ranks),
        tile_rows_(t.tile().cta_m()),
        piece_(detail::room_in(t.helper_registers) * 128 * 32 / bit_width(t.dtype) / band_rows),
        span_(detail::most_rows(t) <= detail::few_rows ? piece_ : 4 * piece_),
        spans_(max(ceil_div(own.k, span_), 1)),
        // Whole rows of 16 bytes let TMA serve it whatever k is.
        rows_(scratch("rows", t.dtype,
                      {own.m * ranks, ceil_div(own.k, 16) * 16})[{whole, slice(0, own.k)}]),
        arrived_(semaphores("arrived", {max(ceil_div(own.m * ranks, tile_rows_), 1) + 1})),
        skips_own_(t.a_scale == Scale::none && t.a_run_bits() == 128 ? own.m % tile_rows_ == 0
                                                                     : constant(boolean, false)) {
    if (t.a_scale == Scale::none) return;
    Sizes sizes{own.m * ranks};
    if (t.has_block_scales()) sizes.emplace_back(own.a_scale->size(1));
    scales_ = scratch("scales", f32, sizes);
  }

  const Ref& rows() const { return rows_; }
  /// A scale for a tensor arrives as one for each of its rows.
  const std::optional<Ref>& scales() const { return scales_; }

  void send_all(const WarpgroupTickets& tickets) const {
    const Value each_rank = max(ceil_div(own_.m, band_rows) * spans_, 1).as(i32);
    const Value first = skips_own_.as(i32);
    const Value count = select(own_.m > 0, (ranks_ - first) * each_rank, 0);
    const Value ticket = tickets.draw();
    when(ticket < count, [&] { wait_for_ranks(); });
    tickets.for_each(ticket, count, [&](const Value& item) {
      const Value within = item % each_rank;
      send((rank_ + ranks_ - max(min(first + item / each_rank, ranks_), 0)) % ranks_,
           max(within / spans_.as(i32), 0).as(i64) * band_rows,
           max(within % spans_.as(i32), 0).as(i64) * span_);
    });
  }

  /// Whether a tile reads this rank's `a` itself.
  Value is_direct(const Value& row) const {
    return skips_own_ & (row >= rank_ * own_.m) & (row < (rank_ + 1) * own_.m);
  }

  StageSource fetch(const Value& row, const Slice& k) const {
    Ref arrived = rows_[{slice(row, tile_rows_), k}];
    if (skips_own_.as_constant() == 0) return arrived;
    return EitherView{is_direct(row), own_.a[{slice(max(row - rank_ * own_.m, 0), tile_rows_), k}],
                      arrived};
  }

  void await(const Value& tile_row) const {
    const Value count = min(own_.m * ranks_ - tile_row * tile_rows_, tile_rows_) * spans_;
    when((count > 0) & ~is_direct(tile_row * tile_rows_),
         [&] { semaphore_wait(arrived_[tile_row], count.as(i32), {.decrement = false}); });
  }

 private:
  void send(const Value& target, const Value& row, const Value& column) const {
    const Slice band = slice(row, band_rows);
    const Slice shard = slice(rank_ * own_.m, own_.m);
    loop({column, min(column + span_, own_.k), piece_}, [&](const Value& first) {
      const Slice columns = slice(first, piece_);
      remote_ref(rows_, target)[shard][{band, columns}].store(own_.a[{band, columns}].load());
    });
    if (scales_) when(column == 0, [&] { send_scales(remote_ref(*scales_, target)[shard], band); });

    const Value start = rank_ * own_.m + row;
    const Value count = min(own_.m - row, band_rows);
    const Value in_first = min(tile_rows_ - start % tile_rows_, count);
    const Semaphore arrived = remote_ref(arrived_, target);
    semaphore_signal(arrived[start / tile_rows_], in_first.as(i32));
    when(in_first < count,
         [&] { semaphore_signal(arrived[start / tile_rows_ + 1], (count - in_first).as(i32)); });
  }

  void send_scales(const Ref& target, const Slice& band) const {
    const Ref& source = *own_.a_scale;
    if (t_.a_scale == Scale::tensor) return target[band].store(source.load());
    if (t_.a_scale == Scale::row) return target[band].store(source[band].load());
    constexpr int64_t blocks = 32;
    loop({0, source.size(1), blocks}, [&](const Value& first) {
      target[{band, slice(first, blocks)}].store(source[{band, slice(first, blocks)}].load());
    });
  }

  const MatmulTiling& t_;
  const MatmulOperands& own_;
  Value rank_;
  int64_t ranks_;
  int64_t tile_rows_;
  int64_t piece_;  // The columns of a band that are in flight at once.
  int64_t span_;   // And that a ticket stands for.
  Value spans_;
  Ref rows_;
  Semaphore arrived_;  // For each row of tiles: its rows, once for each span.
  Value skips_own_;
  std::optional<Ref> scales_;
};

void gather_and_multiply(const MatmulTiling& t, const MatmulTiling& own_tiling, int ranks,
                         const std::optional<Epilogue>& epilogue) {
  const detail::GatherOperands own(own_tiling, ranks);
  const Axis rank = rank_axis("rank", ranks);
  const Shards shards(t, own, rank, ranks);
  MatmulOperands x = own;
  x.m = own.m * ranks;
  x.a = shards.rows();
  x.a_scale = shards.scales();
  MatmulTiling arrived = t;
  if (t.a_scale == Scale::tensor) arrived.a_scale = Scale::row;
  const Epilogue::Body finish = declare_epilogue(arrived, x, epilogue);
  const parts::Tiling tiling = detail::declare_axes(t);
  const detail::SplitMemory split(t, tiling);

  run_scoped([&](Scope& scope) {
    const detail::MatmulParts p(scope, arrived, tiling, x, split, finish);
    const WarpgroupTickets tickets(scope, tiling.warpgroup);
    on_helper(t, [&] { named_scope("send", [&] { shards.send_all(tickets); }); });

    parts::TileOrder order = p.order();
    order.most_width = own.m / (tiling.cta_m() * tiling.cluster_m());
    const RotatedTiles tiles(tiling, {tiling, x.m, x.out.size(1), order}, x.m, rank * own.m);
    const Var awaited(constant(i32, -1));
    const auto prepare = [&](const WorkItem& work, const TileCorner& corner,
                             parts::MainloopHooks& hooks) {
      p.mainloop.on_producer([&] {
        when(awaited.load() != work.row.as(i32),
             [&] { named_scope("wait for a peer", [&] { shards.await(work.row); }); });
        awaited.store(work.row.as(i32));
      });
      hooks.fetch_a = [&, row = corner.row.first](const Slice& k) { return shards.fetch(row, k); };
      if (!own.gathered) return;
      // The first column of tiles has all the rows in its stages anyway.
      hooks.each_step = [&, work, corner, before = hooks.each_step](const Step& step) {
        before(step);
        const Value depth = (work.k_range ? work.k_range->first_step + step.index : step.index);
        when((work.column == 0) & (t.ping_pong ? constant(boolean, true) : tiling.warpgroup == 0),
             [&] {
               copy_smem_to_gmem(step.blocks[0],
                                 (*own.gathered)[{slice(corner.row.first, tiling.cta_m()),
                                                  slice(depth * t.tile_k, t.tile_k)}]);
             });
      };
    };
    if (own.gathered)
      device_assert(x.out.size(1) > 0, "to keep the gathered rows, n is at least 1");
    p.multiply(tiles, {prepare});
  });
}

}  // namespace

Kernel detail::build_all_gather(const MatmulProblem& problem, int ranks,
                                const std::optional<TuningConfig>& config,
                                const std::optional<Epilogue>& epilogue) {
  detail::check_epilogue(problem, epilogue.has_value());
  const auto record_with = [&](const MatmulProblem& each, TuningConfig own_config) {
    // A helper leaves no registers for both.
    own_config.defer_stores &= !epilogue;
    MatmulTiling tiling(detail::of_all_ranks(each, ranks), own_config);
    if (ranks == 1 && !each.keeps_gathered)
      return record_alone("all_gather_matmul", detail::Sharing::gathered, tiling, epilogue);
    tiling.moves_rows = false;
    add_helper(tiling);
    return record_tiled("all_gather_matmul", tiling, [&](const MatmulTiling& t) {
      gather_and_multiply(t, {each, own_config}, ranks, epilogue);
    });
  };
  return detail::build_collective(detail::Sharing::gathered, problem, ranks, config, record_with);
}

Kernel all_gather_matmul(const MatmulProblem& problem, int ranks, const TuningConfig& config,
                         const std::optional<Epilogue>& epilogue) {
  return detail::build_all_gather(problem, ranks, config, epilogue);
}

Kernel all_gather_matmul(const MatmulProblem& problem, int ranks, const Epilogue& epilogue) {
  return detail::build_all_gather(problem, ranks, std::nullopt, epilogue);
}

Kernel all_gather_matmul(const MatmulProblem& problem, int ranks) {
  return detail::build_all_gather(problem, ranks, std::nullopt, std::nullopt);
}

}  // namespace inlay
