// A matmul's problem and configuration, checked, with the sizes that follow from them.
#pragma once

#include "inlay/dsl/kernels/matmul_config.h"

namespace inlay::detail {

struct MatmulTiling : MatmulProblem, TuningConfig {
  /// Throws ConfigError. It fills in the output's type and the epilogue's tile.
  MatmulTiling(const MatmulProblem& problem, const TuningConfig& config);

  /// Otherwise the loader's threads copy a or b themselves.
  bool loads_by_tma() const;

  /// One block's part of the output.
  int64_t block_m() const { return tile_m * (wg_dimension == MatmulDimension::m ? 2 : 1); }
  int64_t block_n() const { return tile_n * (wg_dimension == MatmulDimension::n ? 2 : 1); }
  /// One cluster's, in blocks.
  int64_t cluster_m() const { return cluster_dimension == MatmulDimension::m ? 2 : 1; }
  int64_t cluster_n() const { return cluster_dimension == MatmulDimension::n ? 2 : 1; }

  int64_t epilogue_pieces() const { return tile_m / epi_tile_m * (tile_n / epi_tile_n); }
  /// With two, a piece is written while the one before is copied out.
  int64_t epilogue_buffers() const { return epilogue_pieces() > 1 ? 2 : 1; }
};

}  // namespace inlay::detail
