#include "inlay/dsl/kernels/matmul/tiling.h"

#include <algorithm>
#include <bit>
#include <fmt/format.h>
#include <numeric>

#include "inlay/dsl/kernels/config_checks.h"
#include "inlay/dsl/parts/group_scheduler.h"
#include "inlay/dsl/parts/scaling.h"

namespace inlay::detail {
namespace {

void require_divisor(const char* name, int64_t value, const char* whole_name, int64_t whole) {
  if (whole % value == 0) return;
  throw ConfigError(
      fmt::format("{} must divide {}, and {} does not divide {}", name, whole_name, value, whole));
}

bool has_scales(const MatmulProblem& problem) {
  return problem.a_scale != Scale::none || problem.b_scale != Scale::none;
}

// The largest multiple of 8, up to 64, that divides `rows`.
int64_t swapped_subtile_rows(int64_t rows) {
  int64_t subtile = 64;
  while (rows % subtile != 0) subtile -= 8;
  return subtile;
}

void check_groups(const MatmulProblem& p) {
  require_multiple("groups", p.groups, 1, 0, parts::most_groups);
  if (p.batch && *p.batch != open_size) require_multiple("batch", *p.batch, 1, 0, INT32_MAX);
  require(p.groups > 0 || (!p.gathers && !p.scatters), "gathers and scatters need groups");
  require(p.scatters || !p.weighted, "only results that are scattered are weighted");
  require(p.groups == 0 || (!p.batch && p.a_layout == ALayout::mk),
          "with groups, a is [m, k] and there is no batch");
}

void check_weights(const MatmulProblem& p) {
  require(!p.zeros || p.weight_dtype == u4 || p.weight_dtype == u8,
          "'zeros' go only with a weight_dtype of u4 or u8");
  if (!p.weight_dtype) return;
  require_one_of("weight_dtype", *p.weight_dtype, {u4, i4, e2m1, u8, i8, e4m3});
  require_one_of("with quantised weights, dtype", p.dtype, {f16, bf16});
  require(!has_scales(p) && !p.batch, "quantised weights take no a_scale, b_scale or batch");
  require(p.piece_columns % 64 == 0, "with quantised weights, piece_columns is 64 or 128");
  if (p.weight_group == 0) return;
  require_multiple("the group of 'scales'", p.weight_group, 32, 0, 128);
  require_divisor("the group of 'scales'", p.weight_group, "128", 128);
  require_divisor("the group of 'scales'", p.weight_group, "k", p.k.value_or(0));
}

void check_block_scales(const MatmulProblem& p) {
  if (p.a_scale != Scale::block && p.b_scale != Scale::block) return;
  require(p.a_scale == p.b_scale, "a_scale and b_scale are both block, or neither is");
  require_one_of("with block scales, dtype", p.dtype, {e4m3, e5m2});
  require(!p.fast_accumulation, "block scales are applied in f32, so without fast_accumulation");
  if (p.gated) {
    require_multiple("with block scales, a gated n", p.n.value_or(0), 2 * parts::scale_block, 0,
                     INT32_MAX);
  }
}

}  // namespace

std::string_view kernel_name(const MatmulProblem& problem) {
  return problem.weight_dtype  ? "quantized_matmul"
         : problem.groups != 0 ? "grouped_matmul"
                               : "matmul";
}

const char* find_conflict(const MatmulProblem& p, const TuningConfig& c) {
  if (c.defer_stores && (p.batch || p.groups > 0)) return "a batch or groups cannot defer_stores";
  if (p.gathers && c.cluster_dimension == MatmulDimension::n)
    return "gathered rows are not multicast, so cluster_dimension cannot be n";
  if (c.cluster_dimension == MatmulDimension::k || c.grid_minor_dim == MatmulDimension::k)
    return "only wg_dimension can be k";
  const bool is_along_k = c.wg_dimension == MatmulDimension::k && !c.ping_pong;
  if (is_along_k && p.batch_invariant)
    return "it changes the order of the sums, so a batch-invariant matmul's wg_dimension is not k";
  if (p.weight_dtype) {
    if (!c.swap_operands) return "weights are dequantised in registers, which needs swap_operands";
    const int64_t depth = c.tile_k / (is_along_k ? c.consumers : 1);
    const auto suits = [&](int64_t each) {
      return p.weight_group % each == 0 || each % p.weight_group == 0;
    };
    if (depth < 64 || !suits(depth) || !suits(c.tile_k))
      return "with quantised weights, tile_k and a consumer's share of it are 64 or more, and "
             "divide the group or are multiples of it";
  }
  return nullptr;
}

MatmulProblem checked(MatmulProblem problem) {
  check_groups(problem);
  check_weights(problem);
  check_block_scales(problem);
  if (problem.groups > 0 || problem.weight_dtype) problem.b_layout = BLayout::nk;
  require_one_of("dtype", problem.dtype, {f16, bf16, e4m3, e5m2, i8});
  const bool is_narrow = bit_width(problem.dtype) == 8;
  const DType wider = problem.dtype == i8 && !has_scales(problem) && !problem.weighted ? i32 : bf16;
  problem.out_dtype = problem.out_dtype.value_or(is_narrow ? wider : problem.dtype);
  require_one_of("out_dtype", *problem.out_dtype, {f16, bf16, f32, e4m3, e5m2, i8, i32});
  require(!is_narrow || problem.b_layout == BLayout::nk,
          "the tensor cores read 8-bit operands only along k, so b_layout must be nk");
  require(!is_narrow || problem.a_layout == ALayout::mk,
          "the tensor cores read 8-bit operands only along k, so a_layout must be mk");
  require_multiple("target.sm_count", problem.target.sm_count, 1, 1, INT32_MAX);
  require_matmul_sizes(problem.m, problem.n, problem.k);
  if (problem.max_m) {
    require(!problem.m, "max_m bounds an m that is open, so leave m out");
    require_multiple("max_m", *problem.max_m, 1, 1, INT32_MAX);
  }
  if (problem.gated) require_multiple("a gated n", problem.n.value_or(0), 2, 0, INT32_MAX);
  if (problem.piece_columns != 0) {
    require_multiple("piece_columns", problem.piece_columns, 16, 16, 128);
    require_divisor("piece_columns", problem.piece_columns, "128", 128);
  }
  require_one_of("partial_dtype", problem.partial_dtype, {f16, bf16, f32});
  if (problem.alignment < 2 || problem.alignment > 256 ||
      !std::has_single_bit<uint64_t>(problem.alignment)) {
    throw ConfigError(
        fmt::format("alignment must be a power of two from 2 to 256, not {}", problem.alignment));
  }
  return problem;
}

MatmulTiling::MatmulTiling(const MatmulProblem& problem, const TuningConfig& config)
    : MatmulProblem(checked(problem)), TuningConfig(config) {
  require_multiple("consumers", consumers, 1, 2, 4);
  // A wgmma has 64 rows and a multiple of 8 columns, and a staged row of `out` at least 16 bytes.
  const int64_t out_bits = bit_width(*out_dtype);
  const int64_t row_unit = swap_operands ? 8 : 64;
  const int64_t column_unit = swap_operands ? 64 : std::max<int64_t>(8, 128 / out_bits);
  // Along k, each consumer takes whole rows of the swizzle.
  const int64_t sharers = tile().consumers_along(MatmulDimension::k);
  const int64_t depth_unit = promotes() && !weight_dtype
                                 ? parts::promotion_depth * sharers
                                 : (sharers > 1 ? 1024 * sharers : 256) / bit_width(dtype);
  require_multiple("tile_m", tile_m, row_unit, row_unit, swap_operands ? 256 : 512);
  require_multiple("tile_n", tile_n, column_unit * tile().halves(), column_unit * tile().halves(),
                   swap_operands ? 512 : 256);
  require_multiple("tile_k", tile_k, depth_unit, depth_unit, 1024);
  if (const int64_t columns = tile().accumulator()[1]; dtype == i8 && columns > 24) {
    require_multiple(swap_operands ? "for i8, tile_m" : "for i8, tile_n", columns, 16, 32, 256);
  }
  require_multiple("max_concurrent_steps", max_concurrent_steps, 1, 2, 64);
  require_multiple("stagger", stagger, 1, 0, max_concurrent_steps - 1);
  require_multiple("grid_tile_width", grid_tile_width, 1, 0, INT32_MAX);
  require_multiple("split_k", split_k, 1, 1, 64);
  require(!batch_invariant || split_k == 1,
          "where k is cut depends on m, so a batch-invariant matmul needs split_k = 1");
  if (const char* conflict = find_conflict(*this, *this)) throw ConfigError(conflict);
  if (defer_stores) {
    require_multiple("with defer_stores, the registers of a tile's sums and results",
                     tile_registers(), 1, 0, most_tile_registers());
  }

  // By default a subtile's rows are as long as the widest swizzle that fits.
  const int64_t out_columns = out_tile_n();
  if (epi_tile_m == 0) epi_tile_m = swap_operands ? swapped_subtile_rows(tile_m) : 64;
  if (epi_tile_n == 0) epi_tile_n = piece_columns;
  require(piece_columns == 0 || epi_tile_n == piece_columns, "epi_tile_n must be piece_columns");
  if (epi_tile_n == 0)
    epi_tile_n = std::max(std::gcd(out_columns, 128 * 8 / out_bits), column_unit);
  require_multiple("epi_tile_m", epi_tile_m, row_unit, row_unit, tile_m);
  require_multiple("epi_tile_n", epi_tile_n, column_unit, column_unit, out_columns);
  require_divisor("epi_tile_m", epi_tile_m, "tile_m", tile_m);
  require_divisor("epi_tile_n", epi_tile_n, gated ? "half of tile_n" : "tile_n", out_columns);
}

bool MatmulTiling::overhangs(MatmulDimension dimension) const {
  const auto leaves_a_subtile = [](int64_t size, int64_t subtile, int64_t tile) {
    return ceil_div(size, subtile) * subtile % tile != 0;
  };
  if (dimension == MatmulDimension::m)
    return !m || groups > 0 ||
           leaves_a_subtile(*m, epi_tile_m, tile().cta_m() * tile().cluster_m());
  return !n || leaves_a_subtile(*n / tile().halves(), epi_tile_n,
                                tile().cta_n() / tile().halves() * tile().cluster_n());
}

int64_t MatmulTiling::a_run_bits() const {
  const int64_t pitch = strided ? 0 : (a_layout == ALayout::km ? m : k).value_or(0);
  return std::gcd(pitch * bit_width(dtype), std::min<int64_t>(alignment * 8, 128));
}

int64_t MatmulTiling::b_run_bits() const {
  const bool is_kn = b_layout == BLayout::kn;
  int64_t pitch = strided ? 0 : (is_kn ? n : k).value_or(0);
  if (gated && is_kn) pitch = std::gcd(pitch, n ? *n / 2 : strided ? 1 : 0);
  return std::gcd(pitch * bit_width(b_dtype()), std::min<int64_t>(alignment * 8, 128));
}

int64_t MatmulTiling::scale_bytes() const {
  if (has_block_scales())
    return (tile().cta_m() + tile().cta_n() / parts::scale_block + 4) * tile_k /
           parts::scale_block * 4;
  if (!weight_dtype) return 0;
  return tile().cta_n() * (weight_group == 0 ? 1 : ceil_div(tile_k, weight_group)) *
         (zeros ? 4 : 2);
}

int64_t MatmulTiling::tile_registers() const {
  const int64_t sums = tile_m * tile_n / 128;
  const int64_t results = defer_stores ? sums / tile().halves() * bit_width(*out_dtype) / 32 : 0;
  const int64_t weights =
      weight_dtype
          ? tile_n * std::min(tile().own_k(), scales_sums() ? parts::promotion_depth : tile_k) / 256
          : 0;
  return sums + results + weights + (promotes() ? promoted_rows() * promoted_columns() / 128 : 0);
}

// The promoted part and the totals have to fit a thread's registers together.
int64_t MatmulTiling::promoted_rows() const {
  const bool all_fit = !defer_stores && 2 * tile_m * tile_n / 128 <= most_tile_registers();
  return all_fit || weight_dtype ? tile().accumulator()[0] : 64;
}

int64_t MatmulTiling::promoted_columns() const {
  int64_t columns = tile().accumulator()[1];
  const bool all_fit = tile_m * tile_n / 128 + columns / 2 <= most_tile_registers();
  return all_fit ? columns : ceil_div(columns, 16) * 8;
}

}  // namespace inlay::detail
