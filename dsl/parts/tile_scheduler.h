// Deals the tiles of an output to the CTAs of a persistent kernel, in an order that suits the L2.
#pragma once

#include <functional>

#include "inlay/dsl/parts/tile.h"
#include "inlay/dsl/schedules/stream_k.h"

namespace inlay::parts {

/// With fewer tiles than this, the CTAs that have one are spread over the GPU.
inline constexpr int64_t few_tiles = Target().sm_count * 7 / 8;

/// One CTA's tile of the output, counted in tiles.
struct WorkItem {
  Value row;
  Value column;
  std::optional<Share> k_range{};  ///< Without one, all of k.
  std::optional<Value> group{};    ///< The matrix of a batch, or the group of rows.
  /// That group's first row, which `row` counts from, and its end.
  std::optional<std::array<Value, 2>> rows{};
};

/// Where that tile starts in the output.
TileCorner corner_of(const TileShape& tile, const WorkItem& work);

/// Tiles are visited in strips, `width` wide along `minor_dim`. With 0, the tiles in flight form
/// about a square.
struct TileOrder {
  MatmulDimension minor_dim = MatmulDimension::m;
  int64_t width = 0;
  std::optional<Value> most_width{};  ///< A bound on the width that 0 picks.
};

/// Every warpgroup makes the same calls. A scheduler of your own only has to make WorkItems, which
/// the CTAs of a cluster take side by side.
class Scheduler {
 public:
  using Visit = std::function<void(const WorkItem&)>;

  explicit Scheduler(const Tiling& tiling) : tiling_(tiling) {}
  virtual ~Scheduler() = default;

  /// How many tiles the clusters share, and this CTA's part of the one at `index`.
  virtual Value count() const = 0;
  virtual WorkItem at(const Value& index) const = 0;

  /// Round robin.
  void for_each(const Visit& visit) const;

 protected:
  const Tiling& tiling() const { return tiling_; }
  /// This CTA's part of a cluster's tile.
  WorkItem in_cluster(const Value& row, const Value& column) const;

 private:
  Tiling tiling_;
};

/// The tiles of a matrix, or of each of a batch in turn.
class TileScheduler : public Scheduler {
 public:
  /// For an output of `rows` x `columns` elements.
  TileScheduler(const Tiling& tiling, const Value& rows, const Value& columns,
                const TileOrder& order = {}, std::optional<Value> batch = {});

  Value count() const override;
  WorkItem at(const Value& index) const override;

 private:
  std::optional<Value> batch_;
  Value rows_;
  Value columns_;
  int minor_dim_;
  Value width_;
};

}  // namespace inlay::parts
