// A BlockSpec, checked against its grid. It is not installed.
#pragma once

#include "inlay/dsl/block_call.h"

namespace inlay::detail {

class BlockedArray {
 public:
  enum class Use : uint8_t { input, output, in_out };

  BlockedArray(const BlockSpec& spec, Use use, const std::vector<GridDimension>& grid);

  Use use() const { return use_; }
  Here here() const { return spec_.here; }
  DType dtype() const { return spec_.array.dtype(); }
  const std::string& name() const { return name_; }
  /// As the body sees a block.
  const Shape& shape() const { return shape_; }
  int64_t swizzle() const;

  bool moves_along(size_t grid_dim) const { return dependence_[grid_dim]; }
  Values index_at(const Values& point) const;
  /// The view of the array.
  Ref block(const Values& index) const;

 private:
  void check_shape() const;
  void check_steps_are_independent(const std::vector<GridDimension>& grid) const;

  BlockSpec spec_;
  Use use_;
  std::string name_;
  Shape sizes_;  // Along each of the array's dimensions.
  Shape shape_;
  std::vector<bool> dependence_;
};

}  // namespace inlay::detail
