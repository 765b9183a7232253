#pragma once

#include "inlay/compiler/ir/dialect.h"

namespace inlay::ir {

/// A dot, with the addition and the store that it can take over.
struct Product {
  explicit Product(DotOp op);

  int64_t registers() const { return ShapedType::getNumElements(padded) / layout::warpgroup_size; }

  DotOp dot;
  bool uses_wgmma;
  SmallVector<int64_t, 2> padded;
  Operation* end;  ///< The dot, or the addition.
  Value addend;
  StoreOp store;             ///< Of the addition's result.
  bool is_in_place = false;  ///< Whether wgmma could add where that goes.
};

}  // namespace inlay::ir
