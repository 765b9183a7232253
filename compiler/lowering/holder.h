// One thread's part of a tile. An element's coordinates are a part that depends on the thread plus
// a constant that depends on the register; the first is computed once, and the second folds away.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

class Holder {
 public:
  Holder(Emitter& b, layout::Tile tile);

  const layout::Tile& tile() const { return tile_; }
  int64_t count() const { return layout::count(tile_.layout.registers); }

  /// The thread's part of a coordinate, as an i32.
  Value first(size_t dim) const { return first_[dim]; }
  /// A register's part of the coordinates.
  layout::Coordinates offset(int64_t number) const;
  /// The thread's part of an element's position; `map.position(offset(number))` is the rest.
  Value base(const layout::ElementMap& map) const;

  /// False where the register is padding.
  Value holds(int64_t number) const;
  /// Whether this is the first of the threads that hold the same elements.
  Value is_owner() const;

 private:
  Emitter& b_;
  layout::Tile tile_;
  SmallVector<Value> first_;
};

}  // namespace inlay::ir
