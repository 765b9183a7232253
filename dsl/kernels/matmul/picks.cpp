#include "inlay/dsl/kernels/matmul/picks.h"

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/indexed.h"

namespace inlay::detail {

Value picked_rows(const Ref& picks, const parts::TileCorner& corner, int64_t rows) {
  return picks[slice(0, *corner.end_row)][slice(corner.row.first, rows)].load({.fill = -1});
}

void check_picks(const MatmulOperands& x, const parts::TileCorner& corner, int64_t rows) {
  const auto check = [&](const Ref& picks, const Ref& matrix, const char* message) {
    const Value picked = picked_rows(picks, corner, rows);
    const Value is_past = iota({rows}) >= *corner.end_row - corner.row.first;
    device_assert(is_past | ((picked >= 0) & (picked < matrix.size(0))), message);
  };
  if (!x.a_rows && !x.out_rows) return;
  when(corner.column.first == 0, [&] {
    if (x.a_rows) check(*x.a_rows, x.a, "each of 'a_rows' is a row of a");
    if (x.out_rows) check(*x.out_rows, x.out, "each of 'out_rows' is a row of out");
  });
}

// A CTA marks the targets in a range of out's rows, so nothing is shared or has to be cleared for
// the next launch. The last CTAs have the fewest tiles, and take the first ranges.
void check_distinct_targets(Scope& scope, const parts::Tiling& tiling, const MatmulOperands& x) {
  constexpr int64_t range = target_bitmap_bytes * 8;
  const int64_t at_once = tiling.consumers > 2 ? 512 : 2048;  // As their registers allow.
  const Ref taken = scope.shared("taken rows", i32, {range / 32});
  when((tiling.warpgroup == 0) & (tiling.cta == 0), [&] {
    const Value first = max((*x.offsets)[0].load(), 0).as(i64);
    const Value end = min((*x.offsets)[x.offsets->size(0) - 1].load().as(i64), x.m);
    const Ref targets = (*x.out_rows)[slice(0, max(end, 0))];
    const Value& clusters = tiling.cluster.size();
    loop({(clusters - 1 - tiling.cluster) * range, x.m, clusters * range}, [&](const Value& low) {
      taken.store(0);
      loop({first, end, at_once}, [&](const Value& start) {
        const Value row = max(targets[slice(start, at_once)].load({.fill = -1}), -1) - low.as(i32);
        const Value bit = constant(i32, 1) << (row & 31);
        const Value before = Elements(taken, {row >> 5}).atomic_or(bit);
        device_assert((before & bit) == 0, "no two of 'out_rows' are equal");
      });
    });
  });
}

}  // namespace inlay::detail
