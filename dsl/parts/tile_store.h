// Takes a consumer's accumulator through an epilogue and out of the SM, a subtile at a time.
#pragma once

#include <array>

#include "inlay/dsl/async.h"
#include "inlay/dsl/parts/epilogue.h"
#include "inlay/dsl/parts/tile.h"
#include "inlay/dsl/scope.h"

namespace inlay::parts {

/// The output's type, and how it leaves.
struct TileStoreOptions {
  DType dtype = bf16;
  /// It passes through shared memory in subtiles of this size, which divides a consumer's tile.
  int64_t subtile_m = 64;
  int64_t subtile_n = 64;
  /// If set, every tile goes to this output. It waits in registers until `store_next`, the next
  /// `write` or the end of the scope.
  std::optional<Ref> deferred_to{};
  /// Along which dimensions `move_inside` moves a tile.
  bool moves_rows = false;
  bool moves_columns = false;
  /// The epilogue is not run for a subtile that lies wholly outside the output. It costs a branch.
  bool skips_outside = false;
  CachePolicy cache = CachePolicy::normal;
  /// If set, an integer for each row of the product: the row of the output that it goes to. No two
  /// are equal, and one outside the output is dropped. Threads then do the stores.
  std::optional<Ref> out_rows{};
};

/// To the nearest value of `dtype`. `as` would truncate a float to an integer, and wrap an integer.
Value rounded(const Value& value, DType dtype);

/// Only the consumers call it, but for `move_inside`.
class TileStore {
 public:
  TileStore(Scope& scope, const Tiling& tiling, const TileStoreOptions& options = {},
            Epilogue::Body epilogue = {}, Here here = Here::current());

  /// TMA is slow to load what lies past an operand's edge. So this moves a last tile back over its
  /// neighbour, by whole subtiles, which are then not stored twice.
  TileCorner move_inside(const TileCorner& corner, const Ref& out) const;

  /// Rounds to the nearest value of the output's type. What lies outside `out` is dropped.
  void write(const Ref& accumulator, const Ref& out, const TileCorner& corner,
             Here here = Here::current()) const;
  /// Gets a subtile in shared memory, and where that starts in its CTA's tile. The buffer is reused
  /// once the sink's loads and copies have read it.
  using Sink = std::function<void(const Ref& subtile, const Value& row, const Value& column)>;
  /// As `write`, for results that go elsewhere, such as to other ranks. The output has `columns`.
  /// The tile is neither moved nor deferred.
  void hand_over(const Ref& accumulator, const Value& rows, const Value& columns,
                 const TileCorner& corner, const Sink& sink, Here here = Here::current()) const;
  /// Stores one more subtile of a deferred tile, if any is left.
  void store_next() const;

 private:
  /// The product's sizes, and the output if an epilogue may read it in place.
  struct Target {
    Value rows;
    Value columns;
    std::optional<Ref> in_place{};
  };
  struct DeferredStart {
    void store(const TileStart& start) const;
    TileStart load() const;

    int64_t unit;
    Var first;  // In units, so that the compiler still sees that the copies suit TMA.
    std::optional<Var> repeated{};
  };
  struct Deferred {
    std::vector<Var> subtiles;
    DeferredStart row;
    DeferredStart column;
    Var next;
  };

  int64_t out_n() const { return tiling_.n / tiling_.halves(); }
  int64_t subtiles() const {
    return tiling_.m / options_.subtile_m * (out_n() / options_.subtile_n);
  }
  int64_t storers() const {
    return tiling_.consumers / tiling_.consumers_along(MatmulDimension::k);
  }
  /// With two, a subtile is written while the one before is copied out.
  int64_t buffers() const { return subtiles() > 1 ? 2 : 1; }
  /// Where a subtile starts in its tile.
  std::array<int64_t, 2> offset_of(int64_t subtile) const;
  // From here on, corners are of the consumer's own tile.
  std::array<Slice, 2> place_of(int64_t subtile, const TileCorner& corner) const;
  TileCorner own_corner(const TileCorner& corner) const;
  Target target_of(const Ref& out) const;
  Value result(const Ref& accumulator, int64_t subtile, const Target& target,
               const TileCorner& corner) const;
  void for_each_staged(const Ref& accumulator, const Target& target, const TileCorner& corner,
                       const std::function<void(int64_t subtile, const Ref& staged)>& take) const;
  Ref stage(int64_t subtile, const std::function<Value()>& value) const;
  void send(int64_t subtile, const Ref& staged, const Ref& out, const TileCorner& corner) const;
  void send_deferred() const;
  void flush() const;

  Tiling tiling_;
  TileStoreOptions options_;
  Epilogue::Body epilogue_;
  Ref staging_;
  std::optional<Deferred> deferred_;
};

}  // namespace inlay::parts
