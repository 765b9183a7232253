// The hardware's numbers. The emulator has its own, so that a mistake has to be made twice.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace inlay {

/// A GPU that default configurations are chosen for: an H100 SXM, unless it comes from `target_of`.
/// A kernel for one runs on any other.
struct Target {
  int64_t sm_count = 132;
  int64_t l2_bytes = 50 << 20;
  /// The ranks that run beside each other on the GPU, and share its L2 cache and its memory's rate.
  int64_t sharers = 1;

  bool operator==(const Target&) const = default;

  // The limits of sm_90a.
  static constexpr int64_t shared_bytes = 232'448;  ///< Of one CTA.
  static constexpr int64_t shared_bytes_of_sm = 233'472;
  static constexpr int64_t registers_of_sm = 65'536;
  static constexpr int64_t max_warpgroups = 8;
  static constexpr int64_t max_cluster_size = 8;
  static constexpr int64_t max_parameters = 512;
  static constexpr int64_t max_parameter_bytes = 32'764;
  /// More than this takes PTX 8.1.
  static constexpr int64_t usual_parameter_bytes = 4096;
  static constexpr int64_t max_barrier_count = (1 << 20) - 1;
  /// The deepest wait for groups of wgmma or of TMA stores that the DSL takes.
  static constexpr int64_t max_pending_groups = 63;

  static constexpr int64_t max_tma_rank = 5;
  /// Along one dimension, as far as a coordinate reaches.
  static constexpr int64_t max_map_size = INT32_MAX;
  static constexpr int64_t max_box_size = 256;
  /// TMA counts global addresses, strides and rows in units of this many bytes.
  static constexpr int64_t tma_unit = 16;

  static constexpr int64_t wgmma_rows = 64;
  static constexpr int64_t max_wgmma_columns = 256;

  /// One instruction sums over 32 bytes of each row.
  static constexpr int64_t wgmma_depth(int element_bits) { return 256 / element_bits; }
  /// Only 16-bit operands can be read across their rows.
  static constexpr bool wgmma_transposes(int element_bits) { return element_bits == 16; }
  /// The fewest columns, from `columns` up, that an instruction can have.
  static constexpr int64_t wgmma_columns(int64_t columns, bool of_integers) {
    const int64_t step = of_integers && columns > 24 ? 16 : 8;
    return (columns + step - 1) / step * step;
  }

  static constexpr bool fits_accumulator(std::span<const int64_t> shape) {
    return shape.size() == 2 && shape[0] % wgmma_rows == 0 && shape[1] % 8 == 0;
  }

  static constexpr int64_t max_registers = 255;
  static constexpr int64_t min_registers = 24;
  static constexpr int64_t register_step = 8;
  /// What ptxas needs beside a wgmma's accumulator.
  static constexpr int64_t wgmma_spare_registers = 26;

  /// The registers that each thread starts with when one CTA has an SM to itself.
  static constexpr int64_t entry_registers(int64_t warpgroups) {
    const int64_t share = registers_of_sm / (warpgroups * 128);
    return std::min(share / register_step * register_step, max_registers);
  }
};

}  // namespace inlay
