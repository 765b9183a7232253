// A matmul's problem and configuration, checked, with the sizes that follow from them.
#pragma once

#include "inlay/dsl/kernels/matmul/config.h"
#include "inlay/dsl/parts/mainloop.h"

namespace inlay::detail {

/// Throws ConfigError. It fills in the output's type, and any layout that is implied.
MatmulProblem checked(MatmulProblem problem);
/// The library kernel that computes it.
std::string_view kernel_name(const MatmulProblem& problem);
/// A rule that a configuration breaks only with this kind of problem, or null.
const char* find_conflict(const MatmulProblem& problem, const TuningConfig& config);

struct MatmulTiling : MatmulProblem, TuningConfig {
  /// Throws ConfigError. It fills in the output's type and the epilogue's tile.
  MatmulTiling(const MatmulProblem& problem, const TuningConfig& config);

  // The most that one aligned access takes of a row, up to TMA's unit.
  int64_t a_run_bits() const;
  int64_t b_run_bits() const;
  /// Otherwise the producer's threads copy a or b themselves.
  bool loads_by_tma() const { return std::min(a_run_bits(), b_run_bits()) == 128; }
  /// They pass through its registers, as the runs are too short for `cp.async` too.
  bool waits_for_copies() const { return std::min(a_run_bits(), b_run_bits()) < 32; }
  DType b_dtype() const { return weight_dtype.value_or(dtype); }
  bool has_block_scales() const { return a_scale == Scale::block; }
  DType sum_dtype() const { return dtype == i8 ? i32 : f32; }
  /// The weights' scales multiply the sums, of which a thin tile has fewer.
  bool scales_sums() const {
    return weight_dtype && weight_group % parts::promotion_depth == 0 && !batch_invariant &&
           tile_m <= 32;
  }
  bool reorders() const {
    return scales_sums() && (weight_dtype == u4 || weight_dtype == i4) && tile().cta_m() == 8 &&
           a_layout == ALayout::mk && cluster_dimension != MatmulDimension::n && loads_by_tma();
  }
  bool promotes() const {
    return ((dtype == e4m3 || dtype == e5m2) && !fast_accumulation) || scales_sums();
  }
  parts::TileShape tile() const {
    return {tile_m,    tile_n,        tile_k, wg_dimension, cluster_dimension,
            ping_pong, swap_operands, gated,  consumers,    helper_registers > 0 ? 1 : 0};
  }
  int64_t out_tile_n() const { return tile_n / tile().halves(); }

  // The part of the accumulator that is promoted at a time.
  int64_t promoted_rows() const;
  int64_t promoted_columns() const;
  /// At most, in a stage.
  int64_t scale_bytes() const;
  /// What a thread holds of tiles during a step.
  int64_t tile_registers() const;
  /// What leaves it enough for addresses and counters.
  int64_t most_tile_registers() const { return consumers == 2 ? 192 : consumers == 3 ? 128 : 80; }

  /// How many CTAs' tiles cover so many rows of `out`, whose width has to be known.
  int64_t block_tiles(int64_t rows) const {
    return ceil_div(rows, tile().cta_m()) * ceil_div(*n, tile().cta_n()) * typical_batch();
  }
  int64_t typical_batch() const { return batch == open_size ? 8 : batch.value_or(1); }

  /// Whether a whole subtile of the last tile along that dimension may lie past the edge of `out`.
  bool overhangs(MatmulDimension dimension) const;
  int64_t epilogue_subtiles() const { return tile_m / epi_tile_m * (out_tile_n() / epi_tile_n); }
  /// With two, a subtile is written while the one before is copied out.
  int64_t epilogue_buffers() const { return epilogue_subtiles() > 1 ? 2 : 1; }

  /// The epilogue is not run for a subtile that lies wholly outside `out`, at the cost of a branch.
  bool skips_outside_subtiles = false;
  /// Whether a last tile may move back inside, along each dimension.
  bool moves_rows = true;
  bool moves_columns = true;
  /// With any, a CTA has one more warpgroup, for the kernel's own use.
  int64_t helper_registers = 0;
  /// The producer's, if it does more than load.
  std::optional<int64_t> own_producer_registers{};
};

}  // namespace inlay::detail
