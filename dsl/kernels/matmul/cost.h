// A model of the time that a matmul takes, with an H100's rates. It ranks configurations for shapes
// that were never timed; docs/performance.md says how far it can be trusted.
#pragma once

#include "inlay/dsl/kernels/matmul/tiling.h"

namespace inlay::detail {

/// What tools/cost_model/ fits. Times are in microseconds, and bytes are those of one.
struct CostModel {
  double launch_time = 1.84;
  double cluster_time = 0.28;
  double spreading_time = 0.2;
  double join_time = 2.76;
  double piece_time = 0.107;
  double load_latency = 0.93;
  double step_overhead = 0.079;
  double wgmma_overhead = 0.0076;
  /// What a step takes longer if only one warpgroup feeds the tensor cores.
  double lone_step_time = 0.023;
  /// For each row of 128 bytes past an operand's edge.
  double overhang_time = 0.0012;
  double bytes_into_sm = 185e3;
  double bytes_into_sm_by_threads = 15e3;  ///< Two bytes at a time.
  double bytes_out_of_sm = 67e3;
  double bytes_of_partial_sums = 59e3;
  double bytes_of_l2 = 10.6e6;
  double bytes_of_memory = 3.07e6;
  // Factors.
  double exposed_by_deferring = 0.3;
  double split_steps = 1.19;
  double uneven_memory = 0.127;
  double throttling_by_traffic = 0.111;
  double throttling_by_operands = 0.0645;
  double stall_of_short_ring = 0.34;
  double stall_of_ring = 0.174;
  double narrow_boxes = 2.46;
  double straddling_rows = 1.38;
  double multicast_reads = 0.79;
  double shared_reads = 0.338;

  // These are from an H200.
  /// That an SM takes for a thousand weights, and more if it scales each.
  double weight_time = 0.016;
  double weight_scale_time = 0.0005;
  /// What a consumer's step takes of the SM beside its weights, and of the tensor cores.
  double weight_step_time = 0.035;
  double weight_step_stall = 0.042;
  /// A lone consumer takes this many times as long over its weights, and this much more.
  double weight_latency = 2.26;
  double weight_step_latency = 0.15;
  /// The share of the tensor cores' time in which no weight is dequantised.
  double weights_stalled = 0.62;
  double split_weight_steps = 1.03;
  /// For each row whose block scales a step fetches: in the producer, and taken from the others.
  double scale_row_time = 0.0031;
  double scale_row_stall = 0.0007;
  double scale_part_time = 0.054;
  /// For consumers that sit along k, to add up a tile.
  double sharing_time = 0.2;
};

/// `rounds` products of this size, in one launch. A dynamic size counts as 4,096.
double estimate_microseconds(const MatmulTiling& tiling, int rounds = 1,
                             const CostModel& model = {});
/// The geometric mean of that, with m as each of `rows`.
double estimate_microseconds(const MatmulTiling& tiling, std::span<const int64_t> rows);

/// How many stages fit an SM beside the output's staging.
int64_t stages_that_fit(const MatmulTiling& tiling);

}  // namespace inlay::detail
