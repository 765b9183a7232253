// In round s, rank r multiplies the rows of rank (r + s + 1) % ranks, and its epilogue stores them
// in a slot of that rank's. So at any time each rank hears from one other. Its own rows come last,
// and their epilogue adds the slots to its accumulator.
//
// Every rank deals out the tiles alike, so one CTA of each sender makes all that a CTA of the owner
// needs. It signals once, after its last send, and the owner's CTA has a whole tile to multiply
// before it waits.
#include "inlay/dsl/kernels/collective/matmul_reduce_scatter.h"

#include <numeric>

#include "inlay/dsl/async.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/config_checks.h"
#include "inlay/dsl/kernels/matmul/setup.h"

namespace inlay {
namespace {

using detail::MatmulTiling;
using parts::TileCorner;
using parts::WorkItem;

// With more CTAs than this, some share a semaphore.
constexpr int64_t cta_groups = 256;

// What the other ranks have made of this rank's rows, in rank order.
class Partials {
 public:
  Partials(const MatmulTiling& t, const parts::Tiling& tiling, const Axis& rank, const Ref& out,
           int ranks)
      : t_(t),
        tiling_(tiling),
        rank_(rank),
        senders_(ranks - 1),
        // Whole rows of 16 bytes let TMA serve the slots whatever n is.
        slots_(scratch("slots", t.partial_dtype, {senders_, out.size(0), padded(out.size(1))})),
        arrived_(semaphores("arrived", {cta_groups})) {}

  Ref slot_at(const Value& owner) const {
    return remote_ref(slots_, owner)[rank_ - (rank_ > owner).as(i64)];
  }

  /// `first_cluster` got the first tile of the owner's rows.
  void announce(const Value& owner, const Value& first_cluster) const {
    semaphore_signal(remote_ref(arrived_, owner)[group(first_cluster)]);
  }

  void await(const Value& first_cluster) const {
    const Value own = group(first_cluster);
    const Value ctas = ceil_div(tiling_.cluster.size() * tiling_.cta.size() - own, cta_groups);
    semaphore_wait(arrived_[own], (senders_ * ctas * t_.consumers).as(i32), {.decrement = false});
  }

  void store_total(const Ref& sums, const Ref& out, const Value& row, const Value& column) const {
    const int64_t width = summed_columns();
    for (int64_t i = 0; i < t_.tile_m; i += 64) {
      for (int64_t j = 0; j < t_.tile_n; j += width) {
        const Slice rows = slice(row + i, 64);
        const Slice columns = slice(column + j, width);
        const auto add_slot = [&](const Value& slot, const Value& total) {
          return total + slots_[{slot, rows, columns}].load().as(f32);
        };
        const Value own = sums[{slice(i, 64), slice(j, width)}].load().as(t_.partial_dtype);
        // Adding to -0 changes nothing, not even a sign.
        const Value before = loop(rank_, full(f32, {64, width}, -0.0), add_slot);
        const Value total = loop({rank_, senders_}, before + own.as(f32), add_slot);
        out[{rows, columns}].store(total.as(out.dtype()));
      }
    }
  }

 private:
  // As many loads in flight as the accumulators, and the masks of a ragged edge, leave room for.
  int64_t summed_columns() const {
    const bool is_tight =
        t_.tile_m * t_.tile_n > 64 * 256 || t_.n.value_or(1) % t_.tile().cta_n() != 0;
    return std::gcd<int64_t>(t_.tile_n, is_tight ? 32 : 64);
  }

  Value padded(const Value& columns) const {
    const int64_t unit = 128 / bit_width(t_.partial_dtype);
    return ceil_div(columns, unit) * unit;
  }

  Value group(const Value& first_cluster) const {
    const Value turn =
        (tiling_.cluster + max(tiling_.cluster.size() - first_cluster, 0)) % tiling_.cluster.size();
    return (turn * tiling_.cta.size() + tiling_.cta) % cta_groups;
  }

  const MatmulTiling& t_;
  const parts::Tiling& tiling_;
  Value rank_;
  int64_t senders_;
  Ref slots_;
  Semaphore arrived_;
};

}  // namespace

Kernel matmul_reduce_scatter(const MatmulProblem& problem, int ranks, const TuningConfig& config) {
  const MatmulTiling t(problem, config);
  t.require_collective(ranks, detail::max_fused_ranks);
  MatmulProblem sent = problem;
  sent.out_dtype = problem.partial_dtype;
  const MatmulTiling sent_tiling(sent, config);
  return record("matmul_reduce_scatter", [&] {
    const detail::MatmulOperands x(t, detail::Sharing::scattered, ranks);
    const Value m = x.out.size(0);
    const Axis rank = rank_axis("rank", ranks);
    const parts::Tiling tiling = detail::declare_axes(t);
    if (ranks == 1) return detail::multiply(t, tiling, x);

    const Partials partials(t, tiling, rank, x.out, ranks);
    const auto owner_in = [&](const Value& round) { return (rank + round + 1) % ranks; };
    const int last = ranks - 1;
    run_scoped([&](Scope& scope) {
      const detail::MatmulParts p(scope, sent_tiling, tiling, x);
      // What a tile takes from past its owner's rows is dropped by the store.
      loop(last, [&](const Value& round) {
        const Value owner = owner_in(round);
        const Ref slot = partials.slot_at(owner);
        p.scheduler.for_each_in_round(round, [&](const WorkItem& tile) {
          const TileCorner corner = p.store.move_inside(corner_of(tiling, tile), slot);
          p.mainloop.run({x.a, x.b, owner * m + corner.row.first, corner.column.first},
                         [&](const Ref& accumulator) { p.store.write(accumulator, slot, corner); });
        });
      });
      p.mainloop.on_consumers([&] {
        wait_smem_to_gmem();
        loop(last, [&](const Value& round) {
          partials.announce(owner_in(round), p.scheduler.first_cluster(round));
        });
      });
      p.scheduler.for_each_in_round(last, [&](const WorkItem& tile) {
        const TileCorner corner = corner_of(tiling, tile);
        const auto add_up = [&](const Ref& accumulator) {
          named_scope("wait for the peers",
                      [&] { partials.await(p.scheduler.first_cluster(last)); });
          partials.store_total(accumulator, x.out, corner.row.first + tiling.own_row(),
                               corner.column.first + tiling.own_column());
        };
        p.mainloop.run({x.a, x.b, rank * m + corner.row.first, corner.column.first}, add_up);
      });
    });
  });
}

Kernel matmul_reduce_scatter(const MatmulProblem& problem, int ranks) {
  detail::require_ranks(ranks, detail::max_fused_ranks, problem.m);
  return matmul_reduce_scatter(problem, ranks, default_collective_matmul_config(problem, ranks));
}

}  // namespace inlay
