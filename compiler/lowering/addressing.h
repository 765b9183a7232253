// Where in global or shared memory a thread's elements of a tile are, and which of them exist.
#pragma once

#include <map>

#include "inlay/compiler/lowering/holder.h"

namespace inlay::ir {

/// A view, with its leading dimensions perhaps picked element by element. Its other dimensions run
/// along the tile's last ones.
struct AccessedView {
  Value ref;
  ValueRange indices{};
  Value rank{};  ///< The checked rank of a remote view.
  /// For each register, the one of `indices` that picks for it. Empty if they have one layout.
  ArrayRef<int64_t> pickers{};
  CachePolicy cache = CachePolicy::normal;
};

class Addresses {
 public:
  struct Place {
    Value address;
    int64_t offset = 0;  ///< To add to it, as an immediate.
    Value exists;
    Value nibble;  ///< For a 4-bit element, an i32: whether it is the high half of its byte.
  };

  Addresses(Emitter& b, const AccessedView& accessed, const Holder& holder);

  Place of_register(int64_t number);
  /// These two split that for global memory: a row exists whether or not its first column does.
  Place of_row(int64_t number);
  Value has_column(Value first, int64_t offset);

 private:
  /// A root dimension's coordinate, past the view's start: the thread's part and the register's.
  struct Step {
    Value varying;
    int64_t constant = 0;
  };

  Place place_of(int64_t number, std::optional<int64_t> unbounded_dim);
  SmallVector<Step> steps_to(int64_t number);
  Value is_within_bounds(int64_t root_dim, const Step& step);
  Value is_within_view(int64_t root_dim, Value index);
  Value& known_address(ArrayRef<Step> steps, const layout::Coordinates& residue);
  void place_in_global(ArrayRef<Step> steps, Place& place);
  int64_t within_chunk(int64_t column) const;
  void place_in_shared(ArrayRef<Step> steps, Place& place);

  Emitter& b_;
  AccessedView accessed_;
  View view_;
  const Holder& holder_;
  OperandOp operand_;  // Null for shared memory.
  // Most registers differ only in their immediates, so these are computed once.
  std::map<std::pair<std::vector<const void*>, layout::Coordinates>, Value> addresses_;
  DenseMap<std::tuple<int64_t, Value, int64_t>, Value> masks_;
};

}  // namespace inlay::ir
