// How elements get from one thread to another: by a shuffle, or through the exchange buffer.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

/// `mode` is PTX's: up, down, bfly or idx. Lanes count within groups of `segment`.
Value shuffle(Emitter& b, Value element, const char* mode, Value lane,
              int64_t segment = layout::warp_size);

/// Lays out the elements of some tiles in the buffer, for any thread to read.
class Staging {
 public:
  Staging(Emitter& b, Value exchange, Type element);

  /// `places` gives each element's position.
  void write(ArrayRef<Value> elements, const layout::Tile& tile, const layout::ElementMap& places);
  // All writes come before these.
  SmallVector<Value> read(const layout::Tile& tile, const layout::ElementMap& places);
  /// Zero unless `exists`.
  Value read(Value position, Value exists) { return load(address_of(position), 0, exists); }

 private:
  Value address_of(Value position) { return b_.add(start_, b_.mul(position, bits_ / 8)); }
  Value load(Value address, int64_t position, Value exists);

  Emitter& b_;
  Type element_;
  int64_t bits_;
  Value start_;
  bool is_published_ = false;
};

/// What a thread holds of `result`, whose elements `map` finds in `source`.
SmallVector<Value> move_elements(Emitter& b, ArrayRef<Value> elements, const layout::Tile& source,
                                 const layout::Tile& result, const layout::ElementMap& map,
                                 Value exchange);
/// The same between two layouts of one shape.
SmallVector<Value> convert_layout(Emitter& b, ArrayRef<Value> elements, const layout::Tile& source,
                                  const layout::Tile& result, Value exchange);

/// Threads that hand each other values, each under a number.
struct Traders {
  int64_t count;
  Value own;
  Value writes;  ///< Of the threads that share a number, one does.
  SmallVector<Value> partners;
};

/// For each of the partners, its `values`.
SmallVector<SmallVector<Value>> trade(Emitter& b, ArrayRef<Value> values, const Traders& traders,
                                      Value exchange);

}  // namespace inlay::ir
