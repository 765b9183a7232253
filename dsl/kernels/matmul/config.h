// What a matmul computes, and how it is tiled.
#pragma once

#include <cstdint>
#include <optional>

#include "inlay/dsl/async.h"
#include "inlay/dsl/parts/tile.h"

namespace inlay {

/// The f32 factors that an operand stands to be multiplied by.
enum class Scale : uint8_t {
  none,
  tensor,  ///< One.
  row,     ///< One for each row of `a`, or for each of `b` as [n, k].
  block,   ///< One for each 1 x 128 of `a`, or each 128 x 128 of `b`. Both have it, or neither.
};

/// out[m, n] = a[m, k] @ b, accumulated in f32, or for i8 in i32. Any sizes work, but rows that are
/// not a multiple of 16 bytes apart are slower.
struct MatmulProblem {
  // A size that is left out is a launch-time extent of its name.
  std::optional<int64_t> m{};
  std::optional<int64_t> n{};
  std::optional<int64_t> k{};
  DType dtype = bf16;  ///< f16 or bf16; or with `b` as [n, k], e4m3, e5m2 or i8.
  /// One of those, f32 or i32. By default it is `dtype` if that has 16 bits, i32 for an i8 product
  /// without scales, and otherwise bf16.
  std::optional<DType> out_dtype{};
  BLayout b_layout = BLayout::kn;
  /// Each launch takes the distance between an operand's rows from its view.
  bool strided = false;
  /// In bytes: of each operand's start, and of the distance between rows where a launch decides it.
  int64_t alignment = 16;
  /// What a rank rounds its product to and sends, where ranks' products are summed: f32, bf16 or
  /// f16.
  DType partial_dtype = f32;
  /// Each that is set adds an operand of its name after `out`.
  Scale a_scale = Scale::none;
  Scale b_scale = Scale::none;
  /// 8-bit floats are summed wholly in the tensor cores, which keep fewer bits than an f32 has.
  /// Otherwise the sum of each 128 products is added in f32.
  bool fast_accumulation = false;
  /// A row's bits depend on neither m, the other rows, the configuration nor the number of SMs.
  bool batch_invariant = false;
  /// The epilogue combines column j with column n / 2 + j, and `out` has n / 2 columns.
  bool gated = false;
  /// The width of every subtile that the epilogue gets, for one that reduces along its rows: 16,
  /// 32, 64 or 128. With 0 it follows from the configuration.
  int64_t piece_columns = 0;
  /// What default configurations and the tuner's space are for: `target_of(device.info())`.
  Target target{};
  /// The most rows that a launch has, if m is open. It spares the variants for more.
  std::optional<int64_t> max_m{};
  ALayout a_layout = ALayout::mk;  ///< `km` is for 16-bit types.
  /// a, b and out get a first dimension of this size. With `open_size` it is the extent "batch".
  std::optional<int64_t> batch{};

  // For `grouped_matmul`. With groups, `b` is [groups, n, k] whatever `b_layout` says.
  int64_t groups = 0;     ///< 1 to 1,024.
  bool gathers = false;   ///< Row i of the product is that of a[a_rows[i]].
  bool scatters = false;  ///< It goes to out[out_rows[i]]. No two of those are equal.
  bool weighted = false;  ///< On its way there it is multiplied by weights[out_rows[i]].

  // For `quantized_matmul`. With weights, `b` is [n, k] too.
  /// Of `b`: u4, i4, e2m1, u8, i8 or e4m3. e2m1 has scales of e8m0, and the others of `dtype`.
  std::optional<DType> weight_dtype{};
  int64_t weight_group = 128;  ///< How many along k share a scale: 32, 64, 128, or 0 for all.
  /// They have a zero point each too. Otherwise that of u4 is 8, and that of u8 128.
  bool zeros = false;

  /// For `all_gather_matmul`: all the ranks' rows of `a` are an output too.
  bool keeps_gathered = false;
  // For `matmul_all_reduce`.
  bool adds_residual = false;
  /// Each row is then divided by the root of its mean square plus this, and multiplied by `weight`.
  std::optional<double> norm_eps{};
};

/// How a matmul is tiled and scheduled. It decides the speed, and the order of the sums.
struct TuningConfig {
  int64_t tile_m = 64;               ///< Of one consumer: a multiple of 64.
  int64_t tile_n = 256;              ///< Of one consumer: a multiple of 8, up to 256.
  int64_t tile_k = 64;               ///< A multiple of 32 bytes.
  int64_t max_concurrent_steps = 4;  ///< The pipeline's stages: at least 2.
  /// The result leaves through shared memory in subtiles of this size. 0 picks one that fits the
  /// tile.
  int64_t epi_tile_m = 0;
  int64_t epi_tile_n = 0;
  /// Tiles are visited in strips, `grid_tile_width` wide along `grid_minor_dim`. 0 picks the
  /// width at launch, so that the tiles which the SMs work on at one time form about a square.
  MatmulDimension grid_minor_dim = MatmulDimension::m;
  int64_t grid_tile_width = 0;
  /// The two consumers sit side by side along this dimension.
  MatmulDimension wg_dimension = MatmulDimension::m;
  /// Two CTAs sit side by side along this dimension and multicast the operand that they share.
  std::optional<MatmulDimension> cluster_dimension{};

  /// The two do a tile's last steps, this many, one after the other, so that one's epilogue
  /// overlaps the other's products. It is less than the stages, and has no effect with `ping_pong`.
  int64_t stagger = 0;

  /// The consumers take whole tiles in turn, rather than sitting side by side, so that one's
  /// epilogue overlaps the other's products.
  bool ping_pong = false;
  /// A finished tile waits in registers, and is stored during the next one's first steps.
  bool defer_stores = false;
  /// The tensor cores compute the transposed product, so `tile_m` and `tile_n` trade rules.
  bool swap_operands = false;
  /// The tiles of a last, partial wave are cut along k, over up to this many times as many CTAs.
  int64_t split_k = 1;

  CachePolicy a_cache = CachePolicy::normal;
  CachePolicy b_cache = CachePolicy::normal;
  CachePolicy out_cache = CachePolicy::normal;
  /// Calls `hold_next_launch`, for launches that overlap.
  bool hold_next_launch = false;
  /// From 2 to 4. More hide the time of dequantising or scaling, and have fewer registers each. The
  /// collective matmuls have 2.
  int64_t consumers = 2;

  bool operator==(const TuningConfig&) const = default;
};

/// A good configuration on its target; with an open m, for about `max_m` rows. For an epilogue,
/// which a gated problem implies, it leaves registers to spare. `matmul` takes a smaller one in its
/// place if the epilogue needs more shared memory than it leaves.
TuningConfig default_matmul_config(const MatmulProblem& problem, bool has_epilogue = false);
/// The same for `all_gather_matmul` and `matmul_reduce_scatter` on `ranks` ranks.
TuningConfig default_collective_matmul_config(const MatmulProblem& problem, int ranks);
TuningConfig default_all_reduce_config(const MatmulProblem& problem, int ranks);

}  // namespace inlay
