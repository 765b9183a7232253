#include "inlay/compiler/layout/shared_layout.h"

#include <algorithm>

namespace inlay::layout {
namespace {

int64_t round_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace

SharedLayout::SharedLayout(std::span<const int64_t> shape, int element_bits, int64_t swizzle,
                           std::optional<int64_t> padded_dim, int64_t row_dims)
    : strides_(std::max<size_t>(shape.size(), 1), 1),
      element_bits_(element_bits),
      swizzle_(swizzle) {
  int64_t dim = std::ssize(shape) - 1;
  if (swizzle != 0) {
    int64_t rows = 1;
    for (--dim; row_dims > 0; --dim, --row_dims) {
      strides_[dim] = rows * panel_columns();
      rows *= shape[dim];
    }
    panel_stride_ = round_up(rows, swizzle_rows) * panel_columns();
    elements_ = shape.back() / panel_columns() * panel_stride_;
  }
  for (; dim >= 0; --dim) {
    strides_[dim] = dim == padded_dim ? round_up(elements_, elements_in(tma_alignment)) : elements_;
    elements_ = strides_[dim] * shape[dim];
  }
}

// A lone nibble is stored through the word around it.
int64_t SharedLayout::alignment() const {
  if (swizzle_ != 0) return swizzle_ * swizzle_rows;
  return element_bits_ < 8 ? 4 : element_bits_ / 8;
}

int64_t SharedLayout::offset(std::span<const int64_t> coordinates) const {
  int64_t offset = 0;
  for (size_t dim = 0; dim < coordinates.size(); ++dim) offset += coordinates[dim] * strides_[dim];
  if (swizzle_ == 0) return offset;
  return offset + coordinates.back() / panel_columns() * (panel_stride_ - panel_columns());
}

}  // namespace inlay::layout
