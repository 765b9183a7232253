#include "inlay/dsl/parts/tile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "inlay/dsl/debug.h"

namespace inlay::parts {

Tiling::Tiling(const TileShape& shape, const Term& ctas, Here here)
    : TileShape(shape),
      cluster(
          grid_axis("cluster", {max(ctas.integer("a number of CTAs") / cluster_size(), 1), here})),
      cta(cluster_axis("block", {cluster_size(), here})),
      warpgroup(warpgroup_axis("warpgroup", {consumers + 1 + helpers, here})) {
  if (cluster_dimension == MatmulDimension::k || consumers < 2 ||
      k % consumers_along(MatmulDimension::k) != 0)
    fail_recording(
        "a tile has 2 or more consumers, whose number divides its k if they sit along k; a cluster "
        "lies along m or n",
        here);
  if (m > 0 && n > 0 && k > 0 && n % halves() == 0) return;
  fail_recording(
      fmt::format("a tile's sizes are positive, and a gated n is even; this is {} x {} x {}", m, n,
                  k),
      here);
}

void Tiling::require_accumulator(const Ref& given, Here here) const {
  if (given.shape() == accumulator()) return;
  fail_recording(
      fmt::format("this tiling's accumulator is {}, not {}", accumulator(), given.shape()), here);
}

}  // namespace inlay::parts
