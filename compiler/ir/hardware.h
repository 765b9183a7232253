// The limits of sm_90a.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "inlay/compiler/layout/register_layout.h"

namespace inlay::ir::hardware {

inline constexpr int64_t shared_bytes = 232'448;
inline constexpr int64_t max_warpgroups = 8;
inline constexpr int64_t max_cluster_size = 8;
inline constexpr int64_t max_parameter_bytes = 4096;
inline constexpr int64_t max_barrier_count = (1 << 20) - 1;
/// The deepest wait for groups of wgmma or of TMA stores that the DSL takes.
inline constexpr int64_t max_pending_groups = 63;

inline constexpr int64_t max_tma_rank = 5;
/// Along one dimension, as far as a coordinate reaches.
inline constexpr int64_t max_map_size = INT32_MAX;
inline constexpr int64_t max_box_size = 256;
/// TMA counts global addresses, strides and rows in units of this many bytes.
inline constexpr int64_t tma_unit = 16;

inline constexpr int64_t wgmma_rows = 64;
inline constexpr int64_t max_wgmma_columns = 256;

/// One instruction sums over 32 bytes of each row.
constexpr int64_t wgmma_depth(int element_bits) { return 256 / element_bits; }
/// Only 16-bit operands can be read across their rows.
constexpr bool wgmma_transposes(int element_bits) { return element_bits == 16; }
/// The fewest columns, from `columns` up, that an instruction can have.
constexpr int64_t wgmma_columns(int64_t columns, bool of_integers) {
  const int64_t step = of_integers && columns > 24 ? 16 : 8;
  return (columns + step - 1) / step * step;
}

constexpr bool fits_accumulator(std::span<const int64_t> shape) {
  return shape.size() == 2 && shape[0] % wgmma_rows == 0 && shape[1] % 8 == 0;
}

inline constexpr int64_t max_registers = 255;
inline constexpr int64_t min_registers = 24;
inline constexpr int64_t register_step = 8;
/// What ptxas needs beside a wgmma's accumulator.
inline constexpr int64_t wgmma_spare_registers = 26;

/// The registers that each thread starts with when one block has an SM's 65,536 to itself.
constexpr int64_t entry_registers(int64_t warpgroups) {
  const int64_t share = 65'536 / (warpgroups * layout::warpgroup_size);
  return std::min(share / register_step * register_step, max_registers);
}

}  // namespace inlay::ir::hardware
