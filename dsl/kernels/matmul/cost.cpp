#include "inlay/dsl/kernels/matmul/cost.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "inlay/dsl/kernels/matmul/picks.h"
#include "inlay/dsl/parts/group_scheduler.h"

namespace inlay::detail {
namespace {

constexpr int64_t typical_size = 4096;

// Nearly all the SMs read the same lines of an a of up to this many rows. The fit has allowed for
// that with one band of rows, and with larger tiles.
constexpr int64_t thin_rows = 256;

constexpr double cycles = 1980;  // In a microsecond.
// What TMA takes for a row of 128 bytes past the edge of a, on an H200, and the share of that which
// no other work hides.
constexpr double time_past_an_edge = 0.008;
constexpr double exposed_past_an_edge = 0.2;

double bytes(int64_t rows, int64_t columns, DType dtype) {
  return 1.0 * rows * columns * bit_width(dtype) / 8;
}

// The last tiles move back as far as whole subtiles allow.
int64_t overhang(int64_t size, int64_t subtile, int64_t tile) {
  return std::max(ceil_div(size, subtile) * subtile, tile) - size;
}

// A little more than the longest, where others come close.
double soft_max(std::initializer_list<double> times) {
  const auto square = [](double x) { return x * x; };
  double sum = 0;
  for (const double time : times) sum += square(square(square(time)));
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

class Estimate {
 public:
  Estimate(const MatmulTiling& tiling, int64_t m, const CostModel& model)
      : t_(tiling),
        tile_(tiling.tile()),
        c_(model),
        m_(m),
        n_(t_.n.value_or(typical_size)),
        k_(t_.k.value_or(typical_size)),
        rows_(count_rows()),
        columns_(ceil_div(n_, tile_.cta_n() * tile_.cluster_n())) {}

  // By the busiest cluster's work.
  double microseconds(int rounds) const {
    const double tiles = 1.0 * rounds * t_.typical_batch() * rows_ * columns_;
    if (tiles == 0) return c_.launch_time;
    const double clusters = 1.0 * t_.target.sm_count / tile_.cluster_size();
    const double steps = std::max<int64_t>(ceil_div(k_, t_.tile_k), 1);
    // With groups the number of tiles varies, and so the last wave is half full on the whole.
    const double full_waves = t_.groups > 0 && tiles > 2 * clusters
                                  ? tiles / clusters - 0.5
                                  : std::ceil(tiles / clusters) - 1;
    const double last_tiles = tiles - full_waves * clusters;
    const double spread = std::min({1.0 * t_.split_k, clusters / last_tiles, steps});

    const double exposed = t_.ping_pong ? 0 : t_.defer_stores ? c_.exposed_by_deferring : 1;
    const bool is_split = spread > 1;
    const double last_busy = last_tiles * spread / clusters;
    const Wave full{.busy = 1, .is_alone = false, .is_split = false};
    const Wave last{last_busy, t_.ping_pong && full_waves == 0, is_split};
    // Parts that start at different depths share less in the L2 cache.
    const double last_steps = std::ceil(steps / spread) * (!is_split         ? 1
                                                           : t_.weight_dtype ? c_.split_weight_steps
                                                                             : c_.split_steps);
    const double computing =
        full_waves * (steps * step_time(full) + exposed * storing()) + last_steps * step_time(last);
    // Only plain CTAs are spread evenly over the GPU when there are few.
    const bool is_uneven = full_waves == 0 && (tile_.cluster_size() > 1 || t_.split_k > 1);
    const double traffic = bytes(m_, k_, t_.dtype) + used_groups() * bytes(n_, k_, t_.b_dtype()) +
                           bytes(m_, n_ / tile_.halves(), *t_.out_dtype);
    const double memory = t_.target.sharers * rounds * t_.typical_batch() * traffic /
                          c_.bytes_of_memory *
                          (is_uneven ? 1 + c_.uneven_memory * (1 - last_busy) : 1);
    const double overlapped = std::sqrt(std::hypot(computing * computing, memory * memory));
    const double parts = std::ceil(spread) * bytes(tile_.cta_m(), tile_.cta_n(), f32);
    const double joining = is_split ? c_.join_time + parts / c_.bytes_of_partial_sums : 0;
    const double starting = tile_.cluster_size() > 1                      ? c_.cluster_time
                            : t_.split_k == 1 && tiles < parts::few_tiles ? c_.spreading_time
                                                                          : 0;
    return c_.launch_time + starting + overlapped + joining + storing();
  }

 private:
  struct Wave {
    double busy;    // The share of the SMs that work.
    bool is_alone;  // Only one warpgroup of a CTA has a tile.
    bool is_split;
  };

  // If each row picks its group at random.
  double used_groups() const {
    return t_.groups == 0 ? 1 : t_.groups * -std::expm1(-1.0 * m_ / t_.groups);
  }

  // Groups' sizes are taken to be normal about their mean, and a little less even than by chance.
  int64_t count_rows() const {
    const int64_t height = tile_.cta_m() * tile_.cluster_m();
    if (t_.groups == 0) return ceil_div(m_, height);
    const double mean = 1.0 * m_ / t_.groups;
    const double deviation = std::sqrt(mean) + mean / 32;
    // A group's last tile is then half empty, on the whole.
    if (deviation > height / 2.0) return std::llround(1.0 * m_ / height + t_.groups / 2.0);
    double tiles = used_groups();
    for (int64_t rows = height; rows < mean + 4 * deviation; rows += height)
      tiles += t_.groups * std::erfc((rows + 0.5 - mean) / deviation / std::numbers::sqrt2) / 2;
    return std::llround(tiles);
  }

  double stage_bytes() const {
    return bytes(tile_.cta_m(), t_.tile_k, t_.dtype) +
           bytes(tile_.cta_n(), t_.tile_k, t_.b_dtype());
  }

  double storing() const {
    const double sharing = tile_.own_k() < t_.tile_k ? c_.sharing_time : 0;
    return sharing + std::max(bytes(tile_.cta_m(), tile_.cta_n() / tile_.halves(), *t_.out_dtype) /
                                  c_.bytes_out_of_sm,
                              t_.epilogue_subtiles() * c_.piece_time);
  }

  double step_time(const Wave& wave) const {
    // A wgmma takes a cycle for two columns, and shared memory one for four rows of its operands.
    const double columns = t_.promotes()      ? t_.promoted_columns()
                           : t_.swap_operands ? t_.tile_m
                                              : t_.tile_n;
    const double wgmmas =
        tile_.cta_m() * bytes(tile_.cta_n(), t_.tile_k, t_.dtype) / (64 * columns * 32);
    // Power slows the clock. Moving data takes much of it, so small tiles lose.
    const double traffic = (1.0 / tile_.cta_m() + 1.0 / tile_.cta_n()) / (1.0 / 128 + 1.0 / 256);
    const double throttling =
        c_.throttling_by_traffic * traffic + c_.throttling_by_operands * (64 + columns) / columns;
    double multiplying = wgmmas * columns / 2 / cycles * (1 + wave.busy * throttling);
    // With no second warpgroup beside it, the tensor cores wait while a part is promoted.
    if (t_.promotes() && !t_.weight_dtype) multiplying *= t_.ping_pong ? 1.6 : 1.1;
    // With one stage in use and one being let go, a third leaves nothing for a late load.
    const bool is_short = t_.max_concurrent_steps <= 3 && !t_.weight_dtype;
    multiplying *=
        1 + (is_short ? c_.stall_of_short_ring : c_.stall_of_ring) / t_.max_concurrent_steps;
    if (wave.is_alone) multiplying += c_.lone_step_time;
    if (t_.weight_dtype) multiplying = with_dequantizing(multiplying);
    if (t_.has_block_scales()) multiplying = with_block_scales(multiplying, columns);
    const double past_edge = overhanging();
    return exposed_past_an_edge * past_edge +
           soft_max({multiplying, wgmmas * (64 + columns) / 4 / cycles, loading(), fetching(wave),
                     past_edge, c_.load_latency / (t_.max_concurrent_steps - 1),
                     c_.step_overhead + wgmmas * c_.wgmma_overhead});
  }

  // Each consumer dequantises and then multiplies, and the others fill its gaps.
  double with_dequantizing(double multiplying) const {
    const double active = t_.ping_pong ? 1 : t_.consumers;
    const double own = 1e-3 * t_.tile_n * tile_.own_k() *
                       (c_.weight_time + (t_.scales_sums() ? 0 : c_.weight_scale_time));
    const double busy = active * (own + c_.weight_step_time) + c_.weights_stalled * multiplying;
    const double alone = c_.weight_latency * own + c_.weight_step_latency + multiplying / active;
    return soft_max({multiplying + c_.weight_step_stall, busy, alone});
  }

  double with_block_scales(double multiplying, double columns) const {
    const double count =
        1.0 * tile_.own_k() / parts::promotion_depth * tile_.accumulator()[1] / columns;
    return soft_max({multiplying + c_.scale_row_stall * tile_.cta_m() / tile_.cluster_m() +
                         c_.scale_part_time * count,
                     c_.scale_row_time * tile_.cta_m()});
  }

  double loading() const {
    const double stage = stage_bytes();
    if (!t_.loads_by_tma()) {
      const auto time = [&](int64_t rows, DType dtype, int64_t run_bits) {
        const double rate =
            run_bits == 128 ? c_.bytes_into_sm : c_.bytes_into_sm_by_threads * run_bits / 16;
        return bytes(rows, t_.tile_k, dtype) / rate;
      };
      return time(tile_.cta_m(), t_.dtype, t_.a_run_bits()) +
             time(tile_.cta_n(), t_.b_dtype(), t_.b_run_bits());
    }
    const int64_t rows = (t_.groups > 0 ? 0 : overhang(m_, t_.epi_tile_m, tile_.cta_m())) +
                         overhang(n_, t_.epi_tile_n * tile_.halves(), tile_.cta_n());
    const bool has_narrow_boxes = t_.b_layout == BLayout::kn && t_.out_tile_n() % 64 != 0;
    return (has_narrow_boxes ? c_.narrow_boxes : 1) * stage / c_.bytes_into_sm +
           c_.overhang_time * bytes(rows, t_.tile_k, t_.dtype) / 128;
  }

  // The CTAs of the last row of tiles. Only in a thin product do the others not make up for them.
  double overhanging() const {
    const bool is_thin =
        m_ <= thin_rows &&
        (rows_ == 1 || rows_ * columns_ * tile_.cluster_size() <= t_.target.sm_count);
    if (!is_thin || t_.groups > 0 || t_.a_layout == ALayout::km || !t_.loads_by_tma() ||
        t_.reorders())
      return 0;
    return time_past_an_edge *
           bytes(overhang(m_, t_.epi_tile_m, tile_.cta_m()), t_.tile_k, t_.dtype) / 128;
  }

  // What all the SMs ask of the L2 cache. Neighbours that want the same lines at the same time
  // share some reads even without a cluster. Rows that straddle lines cost more, and are not shared
  // so.
  double fetching(const Wave& wave) const {
    const auto straddles = [&](int64_t pitch) { return pitch * bit_width(t_.dtype) % 1024 != 0; };
    const auto cost = [&](int64_t pitch, int64_t sharers) {
      return (straddles(pitch) ? c_.straddling_rows : 1) * (sharers > 1 ? c_.multicast_reads : 1);
    };
    const bool shares = tile_.cluster_size() == 1 && !wave.is_split && !straddles(k_);
    const double own_b =
        shares ? 1 - c_.shared_reads * (1 - std::min(used_groups() / rows_, 1.0)) : 1;
    const double own_a = shares && tile_.cta_m() <= Target::wgmma_rows && m_ > Target::wgmma_rows &&
                                 m_ <= thin_rows && t_.groups == 0
                             ? 1 - c_.shared_reads
                             : 1;
    const double rows = cost(k_, tile_.cluster_n()) * own_a * tile_.cta_m() +
                        cost(t_.b_layout == BLayout::kn ? n_ : k_, tile_.cluster_m()) * own_b *
                            tile_.cta_n() * bit_width(t_.b_dtype()) / bit_width(t_.dtype);
    return wave.busy * t_.target.sm_count * t_.target.sharers * rows *
           bytes(1, t_.tile_k, t_.dtype) / c_.bytes_of_l2;
  }

  const MatmulTiling& t_;
  parts::TileShape tile_;
  const CostModel& c_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  // Of a cluster's tiles.
  int64_t rows_;
  int64_t columns_;
};

}  // namespace

double estimate_microseconds(const MatmulTiling& tiling, int rounds, const CostModel& model) {
  return Estimate(tiling, tiling.m.value_or(typical_size), model).microseconds(rounds);
}

double estimate_microseconds(const MatmulTiling& tiling, std::span<const int64_t> rows) {
  static const CostModel model;
  double product = 1;
  for (const int64_t m : rows) product *= Estimate(tiling, m, model).microseconds(1);
  return rows.size() == 1 ? product : std::pow(product, 1.0 / rows.size());
}

int64_t stages_that_fit(const MatmulTiling& t) {
  // Less the barriers and the buffers' alignment.
  constexpr double shared_bytes = Target::shared_bytes - 1024;
  const int64_t storers = t.consumers / t.tile().consumers_along(MatmulDimension::k);
  const double staging =
      storers * t.epilogue_buffers() * bytes(t.epi_tile_m, t.epi_tile_n, *t.out_dtype) +
      SharedSums::shared_bytes(t.tile());
  // The scan of the offsets takes the room that the barriers otherwise have.
  const double table = t.groups > 0 ? parts::GroupScheduler::shared_bytes(t.groups) + 384 : 0;
  const double bitmap = t.scatters ? target_bitmap_bytes : 0;
  const double stage = bytes(t.tile().cta_m(), t.tile_k, t.dtype) +
                       bytes(t.tile().cta_n(), t.tile_k, t.b_dtype()) + t.scale_bytes();
  return static_cast<int64_t>((shared_bytes - staging - table - bitmap) / stage);
}

}  // namespace inlay::detail
