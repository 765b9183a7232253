// Where an array's elements lie in shared memory.
//
// Without a swizzle the array is row-major. With a swizzle of S bytes, each matrix (the last two
// dimensions) is cut into panels that are S bytes wide, and each panel is row-major: the form that
// one TMA box writes and that wgmma reads. For bf16[16, 128] and S = 128:
//
//   columns   0 to  63    bytes    0 to 2047    row r starts at 128 r
//   columns  64 to 127    bytes 2048 to 4095    row r starts at 2048 + 128 r
//
// Last of all the hardware permutes the 16-byte pieces of the byte address by the address's own
// higher bits, so that a column's eight rows fall into different banks. S = 16 has the panels but
// nothing to permute.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace inlay::layout {

/// TMA reads and writes shared memory at multiples of this.
inline constexpr int64_t tma_alignment = 128;
/// A swizzle's pattern repeats after this many rows.
inline constexpr int64_t swizzle_rows = 8;

class SharedLayout {
 public:
  /// `swizzle` is 0, 16, 32, 64 or 128. The stride of `padded_dim` is rounded up for TMA. A reshape
  /// may have split a swizzled matrix's rows into `row_dims` dimensions.
  SharedLayout(std::span<const int64_t> shape, int element_bits, int64_t swizzle,
               std::optional<int64_t> padded_dim = std::nullopt, int64_t row_dims = 1);

  int64_t bytes() const { return (elements_ * element_bits_ + 7) / 8; }
  int element_bits() const { return element_bits_; }
  int64_t swizzle() const { return swizzle_; }
  int64_t elements_in(int64_t bytes) const { return bytes * 8 / element_bits_; }
  int64_t bytes_of(int64_t elements) const { return elements * element_bits_ / 8; }

  // Strides and offsets count elements, since two may share a byte.

  /// The last dimension's holds only within a panel.
  int64_t stride(size_t dim) const { return strides_[dim]; }
  /// Where an element is before the permutation.
  int64_t offset(std::span<const int64_t> coordinates) const;

  // These two are for swizzled layouts.
  int64_t panel_columns() const { return elements_in(swizzle_); }
  int64_t panel_stride() const { return panel_stride_; }

  /// The bytes of alignment that the swizzle's pattern, or else the element, asks for.
  int64_t alignment() const;
  /// The permutation is `address ^ ((address >> 3) & permuted_bits())`.
  int64_t permuted_bits() const { return swizzle_ == 0 ? 0 : swizzle_ - 16; }

 private:
  std::vector<int64_t> strides_;
  int element_bits_;
  int64_t swizzle_;
  int64_t panel_stride_ = 0;
  int64_t elements_ = 1;
};

}  // namespace inlay::layout
