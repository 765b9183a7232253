// At ring step s, rank r multiplies shard (r + s) % ranks. The blocks that compute the first column
// of tiles have that shard in shared memory anyway, and forward it from there to rank r - 1, which
// needs it at step s + 1.
//
// Every step has its own slot and its own semaphores, so a fast block's signal can never stand in
// for a slow one's, and a tile waits only for its own rows.
#include "inlay/dsl/kernels/all_gather_matmul.h"

#include <algorithm>
#include <fmt/format.h>

#include "inlay/dsl/async.h"
#include "inlay/dsl/kernels/tiled_matmul.h"

namespace inlay {
namespace {

using detail::BlockTile;
using detail::MatmulTiling;

constexpr int max_ranks = 16;
constexpr int64_t max_row_groups = 4096;

// The shards on their way round the ring. Slot s holds what arrives during step s.
class Ring {
 public:
  Ring(const MatmulTiling& t, const Ref& a, const Axis& rank, const Axis& warpgroup, int ranks)
      : t_(t),
        last_step_(ranks - 1),
        is_sender_(warpgroup == 0),
        neighbour_((rank + ranks - 1) % ranks),
        row_tiles_(ceil_div(a.size(0), t.block_m() * t.cluster_m()) * t.cluster_m()),
        // An open number of row tiles cannot each have a semaphore, so they count on one.
        row_groups_(std::clamp<int64_t>(row_tiles_.as_constant().value_or(1), 1, max_row_groups)),
        // Whole rows of 16 bytes let TMA serve the slots whatever k is.
        slots_(scratch("slots", t.dtype, {ranks - 1, a.size(0), ceil_div(a.size(1), 8) * 8})),
        arrived_(semaphores("arrived", {ranks - 1, row_groups_})) {}

  Ref received_for(const Value& step) const { return slots_[step - 1]; }

  void await_rows(const Value& step, const BlockTile& tile) const {
    const Value group = tile.row % row_groups_;
    semaphore_wait(arrived_[{step - 1, group}], ceil_div(row_tiles_ - group, row_groups_),
                   {.decrement = false});
  }

  detail::MatmulHooks forwarding(const Value& step) const {
    const auto when_sending = [this, step](const BlockTile& tile, const Body& body) {
      when(is_sender_ & (tile.column == 0) & (step < last_step_), body);
    };
    const auto send = [=, this](const BlockTile& tile, const Step& k) {
      when_sending(tile, [&] {
        const Ref slot = remote_ref(slots_, neighbour_)[step];
        copy_smem_to_gmem(k.blocks[0], slot[{slice(tile.row * t_.block_m(), t_.block_m()),
                                             slice(k.index * t_.tile_k, t_.tile_k)}]);
      });
    };
    const auto announce = [=, this](const BlockTile& tile) {
      when_sending(tile, [&] {
        wait_smem_to_gmem();
        semaphore_signal(remote_ref(arrived_, neighbour_)[{step, tile.row % row_groups_}]);
      });
    };
    return {.each_step = send, .after_steps = announce};
  }

 private:
  const MatmulTiling& t_;
  int64_t last_step_;
  Value is_sender_;
  Value neighbour_;
  Value row_tiles_;
  int64_t row_groups_;
  Ref slots_;
  Semaphore arrived_;
};

}  // namespace

Kernel all_gather_matmul(const MatmulProblem& problem, int ranks, const TuningConfig& config) {
  const MatmulTiling t(problem, config);
  if (ranks < 1 || ranks > max_ranks) {
    throw ConfigError(fmt::format("ranks must be from 1 to {}, not {}", max_ranks, ranks));
  }
  const int64_t max_m = INT32_MAX / ranks;
  if (t.m > max_m) {
    throw ConfigError(fmt::format("on {} ranks m must be at most {}, not {}", ranks, max_m, *t.m));
  }
  return record("all_gather_matmul", [&] {
    const detail::MatmulOperands x(t, ranks);
    const Value m = x.a.size(0);
    const Axis rank = rank_axis("rank", ranks);
    const detail::MatmulAxes axes(t);
    if (ranks == 1) {
      return run_scoped(
          [&](Scope& scope) { detail::TiledMatmul(scope, t, axes).multiply(x.a, x.b, x.out); });
    }

    const Ring ring(t, x.a, rank, axes.warpgroup, ranks);
    const auto rows_at = [&](const Value& step) {
      return x.out[slice((rank + step) % ranks * m, m)];
    };
    run_scoped([&](Scope& scope) {
      const detail::TiledMatmul matmul(scope, t, axes);
      const Value first = constant(i64, 0);
      matmul.multiply(x.a, x.b, rows_at(first), ring.forwarding(first));
      loop({1, ranks}, [&](const Value& step) {
        detail::MatmulHooks hooks = ring.forwarding(step);
        hooks.before_loads = [&](const BlockTile& tile) { ring.await_rows(step, tile); };
        matmul.multiply(ring.received_for(step), x.b, rows_at(step), hooks);
      });
    });
  });
}

Kernel all_gather_matmul(const MatmulProblem& problem, int ranks) {
  return all_gather_matmul(problem, ranks, default_config(problem, ranks));
}

}  // namespace inlay
