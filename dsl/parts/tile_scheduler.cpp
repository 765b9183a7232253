#include "inlay/dsl/parts/tile_scheduler.h"

namespace inlay::parts {
namespace {

// The rows of a and columns of b that the tiles in flight need are fewest when those form a square.
// A strip that is wider than it is long is slower, even when all its tiles run at once.
Value square_width(const TileShape& tile, MatmulDimension minor_dim, const Value& length) {
  const int64_t side = minor_dim == MatmulDimension::m ? tile.cta_m() * tile.cluster_m()
                                                       : tile.cta_n() * tile.cluster_n();
  const Value area = sm_count() * tile.cta_m() * tile.cta_n();
  Value width = constant(i64, 1);
  for (int64_t wider = 2; wider <= 32; wider *= 2) {
    width = select((2 * area >= wider * side * wider * side) & (length >= wider), wider, width);
  }
  return width;
}

}  // namespace

TileCorner corner_of(const TileShape& tile, const WorkItem& work) {
  const auto start = [](const Value& index, int64_t size) {
    return TileStart{.first = index * size, .multiple_of = size};
  };
  TileCorner corner{start(work.row, tile.cta_m()), start(work.column, tile.cta_n() / tile.halves()),
                    work.group};
  if (work.rows) {
    corner.row = {work.rows->front() + corner.row.first};
    corner.end_row = work.rows->back();
  }
  return corner;
}

WorkItem Scheduler::in_cluster(const Value& row, const Value& column) const {
  return {row * tiling_.cluster_m() + tiling_.cta % tiling_.cluster_m(),
          column * tiling_.cluster_n() + tiling_.cta % tiling_.cluster_n()};
}

TileScheduler::TileScheduler(const Tiling& tiling, const Value& rows, const Value& columns,
                             const TileOrder& order, std::optional<Value> batch)
    : Scheduler(tiling),
      batch_(std::move(batch)),
      rows_(ceil_div(rows, tiling.cta_m() * tiling.cluster_m())),
      columns_(ceil_div(columns, tiling.cta_n() / tiling.halves() * tiling.cluster_n())),
      minor_dim_(order.minor_dim == MatmulDimension::m ? 0 : 1),
      width_(order.width != 0
                 ? constant(i64, order.width)
                 : square_width(tiling, order.minor_dim, minor_dim_ == 0 ? columns_ : rows_)) {
  if (order.width == 0 && order.most_width) width_ = max(min(width_, *order.most_width), 1);
}

Value TileScheduler::count() const {
  return batch_ ? rows_ * columns_ * *batch_ : rows_ * columns_;
}

WorkItem TileScheduler::at(const Value& index) const {
  const Value within = batch_ ? index % (rows_ * columns_) : index;
  const auto [row, column] = planar_snake(within, {rows_, columns_}, minor_dim_, width_);
  WorkItem item = in_cluster(row, column);
  if (batch_) item.group = index / (rows_ * columns_);
  return item;
}

// Like `nd_loop`, without the division that counts its trips and delays the first load. If many
// CTAs get no tile, a division pays: it mixes those evenly among the others, since neighbouring
// CTAs get SMs of one group, and each group has only its share of the L2 cache's rate. Clusters
// are dealt out over all groups anyway.
void Scheduler::for_each(const Visit& visit) const {
  const Value tiles = count();
  const Value& clusters = tiling_.cluster.size();
  Value first = tiling_.cluster;
  if (tiling_.cluster_size() == 1 && tiles.as_constant().value_or(0) < few_tiles) {
    const Value busy = min(tiles, clusters);
    const Value place = tiling_.cluster * busy;
    first = select(place % clusters + busy >= clusters, place / clusters, tiles);
  }
  loop({first, tiles, clusters}, [&](const Value& index) { visit(at(index)); });
}

}  // namespace inlay::parts
