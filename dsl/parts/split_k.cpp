#include "inlay/dsl/parts/split_k.h"

#include <utility>

#include "inlay/dsl/debug.h"
#include "inlay/dsl/parts/shared_sums.h"

namespace inlay::parts {
namespace {

using detail::strip_columns;

// The consumers of a CTA that have a part of each tile's sums.
int64_t holders(const TileShape& tile) { return tile.cta_m() / tile.m * (tile.cta_n() / tile.n); }

int64_t team_size(const TileShape& tile) { return tile.cluster_size() * holders(tile); }

}  // namespace

Sizes SplitK::scratch_shape(const Tiling& tiling) {
  const Shape shape = tiling.accumulator();
  return {2 * tiling.cluster.size(), team_size(tiling), shape[1] / strip_columns, shape[0],
          strip_columns};
}

Shape SplitK::semaphore_shape(const Tiling& tiling, int64_t most_ctas) {
  return {most_ctas / tiling.cluster_size(), team_size(tiling)};
}

SplitK::SplitK(const Tiling& tiling, const Ref& scratch, const Semaphore& saved)
    : tiling_(tiling),
      teammate_(tiling.cta * holders(tiling) + tiling.warpgroup % holders(tiling)),
      slots_(scratch),
      saved_(saved) {}

void SplitK::for_each(const Scheduler& tiles, const Term& k, int64_t spread,
                      const Scheduler::Visit& visit, Here here) {
  if (std::exchange(is_used_, true) || detail::current_region() != region_)
    fail_recording("a SplitK serves one walk; give each, and each trip of a loop, its own memory",
                   here);
  const StreamK work{tiles.count(), ceil_div(k.integer("k"), tiling_.k), spread};
  stream_k_loop(
      work, tiling_.cluster,
      [&](const Share& share) {
        WorkItem item = tiles.at(share.point);
        item.k_range = share;
        visit(item);
      },
      here);
  if (!is_joined_) fail_recording("the tiles of a SplitK are only parts until `join`", here);
}

Value SplitK::join(const Ref& accumulator, const Share& k_range, Here here) {
  const detail::CalledFrom caller(here);
  tiling_.require_accumulator(accumulator);
  is_joined_ = true;
  const Var finishes(k_range.parts == 1);
  when(k_range.parts > 1, [&] {
    const Semaphore saved = saved_[{k_range.split, teammate_}];
    const Value is_last = k_range.part == k_range.parts - 1;
    // The last part is mostly the last to be done, and can then stay in its registers.
    when(is_last, [&] { finishes.store(semaphore_claim(saved, (k_range.parts - 1).as(i32))); });
    when(~finishes.load(), [&] {
      named_scope("save a part", [&] {
        detail::save_strips(accumulator, slots_[{k_range.first_slot + k_range.part, teammate_}]);
      });
      semaphore_signal(saved);
      finishes.store(semaphore_claim(saved, k_range.parts.as(i32)));
    });
    when(finishes.load(), [&] {
      // Adding to -0 changes nothing, not even a sign.
      when(~is_last, [&] { accumulator.store(accumulator.dtype() == f32 ? Term(-0.0) : Term(0)); });
      loop({is_last.as(i64), k_range.parts}, [&](const Value& back) {
        named_scope("add a part", [&] {
          detail::add_strips(accumulator,
                             slots_[{k_range.first_slot + k_range.parts - 1 - back, teammate_}]);
        });
      });
    });
  });
  return finishes.load();
}

}  // namespace inlay::parts
