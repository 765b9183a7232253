#include "inlay/dsl/kernels/matmul_cost.h"

#include <algorithm>
#include <cmath>

namespace inlay::detail {
namespace {

constexpr int64_t typical_size = 4096;

// docs/performance.md says what they were fitted to. Times are in microseconds, and rates for one.
constexpr double launch_time = 2.3;
constexpr double cluster_time = 0.67;
constexpr double join_time = 2.8;
constexpr double piece_time = 0.09;
constexpr double load_latency = 0.9;
constexpr double step_overhead = 0.081;
constexpr double wgmma_overhead = 0.0044;
/// A row past an operand's edge is read from one place, for which all SMs queue.
constexpr double overhang_time = 0.003;
constexpr double cycles = 1755;
constexpr double bytes_into_sm = 144e3;
constexpr double bytes_into_sm_by_threads = 15e3;
constexpr double bytes_out_of_sm = 95e3;
constexpr double bytes_of_partial_sums = 68e3;
constexpr double bytes_of_l2 = 19.5e6;
constexpr double bytes_of_memory = 3.1e6;

double bytes(int64_t rows, int64_t columns, DType dtype) {
  return 1.0 * rows * columns * bit_width(dtype) / 8;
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
  explicit Estimate(const MatmulTiling& tiling)
      : t_(tiling),
        m_(t_.m.value_or(typical_size)),
        n_(t_.n.value_or(typical_size)),
        k_(t_.k.value_or(typical_size)),
        rows_(ceil_div(m_, t_.block_m() * t_.cluster_m())),
        columns_(ceil_div(n_, t_.block_n() * t_.cluster_n())) {}

  // By the busiest cluster's work.
  double microseconds(int rounds) const {
    const double tiles = 1.0 * rounds * rows_ * columns_;
    if (tiles == 0) return launch_time;
    const double clusters = 1.0 * modelled_sms / t_.cluster_size();
    const double steps = std::max<int64_t>(ceil_div(k_, t_.tile_k), 1);
    const double full_waves = std::ceil(tiles / clusters) - 1;
    const double last_tiles = tiles - full_waves * clusters;
    const double spread = std::min({1.0 * t_.split_k, clusters / last_tiles, steps});

    const double exposed = t_.ping_pong ? 0 : t_.defer_stores ? 0.3 : 1;
    // Parts that start at different depths share less in the L2 cache.
    const double last_steps = std::ceil(steps / spread) * (spread > 1 ? 1.2 : 1);
    const double computing = full_waves * (steps * step_time(1) + exposed * storing()) +
                             last_steps * step_time(last_tiles * spread / clusters);
    const double traffic =
        bytes(m_ + n_, k_, t_.dtype) + bytes(m_, n_ / t_.halves(), *t_.out_dtype);
    const double memory = rounds * traffic / bytes_of_memory;
    const double overlapped =
        std::cbrt(computing * computing * computing + memory * memory * memory);
    const double parts = std::ceil(spread) * bytes(t_.block_m(), t_.block_n(), f32);
    const double joining = spread > 1 ? join_time + parts / bytes_of_partial_sums : 0;
    return launch_time + (t_.cluster_size() > 1 ? cluster_time : 0) + overlapped + joining +
           storing();
  }

 private:
  double storing() const {
    return std::max(
        bytes(t_.block_m(), t_.block_n() / t_.halves(), *t_.out_dtype) / bytes_out_of_sm,
        t_.epilogue_pieces() * piece_time);
  }

  // `busy` is the share of the SMs that work.
  double step_time(double busy) const {
    // A wgmma takes a cycle for two columns, and shared memory one for four rows of its operands.
    const double columns = t_.promotes()      ? t_.promoted_columns()
                           : t_.swap_operands ? t_.tile_m
                                              : t_.tile_n;
    const double wgmmas =
        t_.block_m() * bytes(t_.block_n(), t_.tile_k, t_.dtype) / (64 * columns * 32);
    // Power slows the clock. Moving data takes much of it, so small tiles lose.
    const double traffic = (1.0 / t_.block_m() + 1.0 / t_.block_n()) / (1.0 / 128 + 1.0 / 256);
    const double throttling = 0.221 * traffic + 0.0146 * (64 + columns) / columns - 0.138;
    double multiplying = wgmmas * columns / 2 / cycles * (1 + busy * throttling);
    // With no second warpgroup beside it, the tensor cores wait while a part is promoted.
    if (t_.promotes()) multiplying *= t_.ping_pong ? 1.6 : 1.1;
    // With one stage in use and one being let go, a third leaves nothing for a late load.
    if (t_.max_concurrent_steps <= 3) multiplying *= 1.07;
    return soft_max({multiplying, wgmmas * (64 + columns) / 4 / cycles, loading(busy),
                     fetching(busy), load_latency / (t_.max_concurrent_steps - 1),
                     step_overhead + wgmmas * wgmma_overhead});
  }

  double loading(double busy) const {
    const double stage = bytes(t_.block_m() + t_.block_n(), t_.tile_k, t_.dtype);
    if (!t_.loads_by_tma()) return stage / bytes_into_sm_by_threads;
    const bool is_kn = t_.b_layout == BLayout::kn;
    const double overhang = t_.block_m() - 1.0 * m_ / (rows_ * t_.cluster_m()) +
                            (is_kn ? 0 : t_.block_n() - 1.0 * n_ / (columns_ * t_.cluster_n()));
    const double narrow_boxes = is_kn && t_.out_tile_n() % 64 != 0 ? 1.67 : 1;
    return narrow_boxes * stage / bytes_into_sm +
           busy * overhang_time * overhang * bytes(1, t_.tile_k, t_.dtype) / 128;
  }

  // What all the SMs ask of the L2 cache. Rows that straddle its lines cost far more.
  double fetching(double busy) const {
    const auto cost = [&](int64_t pitch) {
      return pitch * bit_width(t_.dtype) % 1024 == 0 ? 1.0 : 3.0;
    };
    const double rows = cost(k_) * t_.block_m() / t_.cluster_n() +
                        cost(t_.b_layout == BLayout::kn ? n_ : k_) * t_.block_n() / t_.cluster_m();
    return busy * modelled_sms * rows * bytes(1, t_.tile_k, t_.dtype) / bytes_of_l2;
  }

  const MatmulTiling& t_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  // Of a cluster's tiles.
  int64_t rows_;
  int64_t columns_;
};

}  // namespace

double estimate_microseconds(const MatmulTiling& tiling, int rounds) {
  return Estimate(tiling).microseconds(rounds);
}

int64_t stages_that_fit(const MatmulTiling& t) {
  // Less the barriers and the buffers' alignment.
  constexpr double shared_bytes = 232'448 - 1024;
  const double staging =
      compute_warpgroups * t.epilogue_buffers() * bytes(t.epi_tile_m, t.epi_tile_n, *t.out_dtype);
  return static_cast<int64_t>((shared_bytes - staging) /
                              bytes(t.block_m() + t.block_n(), t.tile_k, t.dtype));
}

}  // namespace inlay::detail
