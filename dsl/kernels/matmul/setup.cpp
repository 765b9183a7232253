#include "inlay/dsl/kernels/matmul/setup.h"

#include <fmt/format.h>

namespace inlay::detail {
namespace {

// A producer that copies by itself gets what the accumulators leave, to keep more loads in flight.
// Dynamic sizes take a few registers too.
int64_t producer_registers(const MatmulTiling& t) {
  if (t.consumers == 3) return t.tile_registers() <= 112 ? 56 : 32;
  if (t.consumers == 4) return t.tile_registers() <= 56 ? 64 : 32;
  if (t.gathers && t.tile_registers() <= 192) return 56;
  if (t.tile_registers() > 128) return 40;
  if (!t.loads_by_tma()) return 120;
  return t.m && t.n && t.k && t.groups == 0 && !t.batch ? 40 : 56;
}

std::vector<StagedBlock> extras_of(const MatmulTiling& t, const MatmulOperands& x) {
  if (t.has_block_scales()) return parts::block_scale_extras(t.tile());
  if (!x.scales) return {};
  return parts::weight_scale_extras(t.tile(), t.dtype, weight_scales(t, x));
}

}  // namespace

parts::WeightScales weight_scales(const MatmulTiling& t, const MatmulOperands& x) {
  return {*x.scales, x.zeros, t.weight_group, t.scales_sums(), t.reorders()};
}

parts::Tiling declare_axes(const MatmulTiling& t) {
  if (t.consumers > 2 && t.tile_registers() > t.most_tile_registers()) {
    throw ConfigError(fmt::format(
        "a thread of {} consumers has {} registers for its tile, and {} x {} x {} takes {}; use a "
        "smaller tile",
        t.consumers, t.most_tile_registers(), t.tile_m, t.tile_n, t.tile_k, t.tile_registers()));
  }
  const parts::Tiling tiling(t.tile(),
                             t.split_k > 1 ? min(sm_count(), most_split_ctas) : sm_count());
  if (t.hold_next_launch) hold_next_launch();
  return tiling;
}

MatmulParts::MatmulParts(Scope& scope, const MatmulTiling& t, const parts::Tiling& tiling,
                         const MatmulOperands& x, Epilogue::Body epilogue)
    : mainloop(scope, tiling,
               {.a_dtype = t.dtype,
                .b_dtype = t.b_dtype(),
                .b_layout = t.b_layout,
                .stages = t.max_concurrent_steps,
                .stagger = t.stagger,
                .producer_registers = producer_registers(t),
                .promoted = t.promotes() ? Shape{t.promoted_rows(), t.promoted_columns()} : Shape(),
                .a_cache = t.a_cache,
                .b_cache = t.b_cache,
                .a_layout = t.a_layout,
                .prefetches = t.waits_for_copies(),
                .extras = extras_of(t, x)}),
      store(scope, tiling,
            {.dtype = *t.out_dtype,
             .subtile_m = t.epi_tile_m,
             .subtile_n = t.epi_tile_n,
             .deferred_to = t.defer_stores ? std::optional(x.out) : std::nullopt,
             .moves_rows = t.groups == 0 && t.overhangs(MatmulDimension::m),
             .moves_columns = !t.has_block_scales() && t.overhangs(MatmulDimension::n),
             .skips_outside = t.skips_outside_subtiles,
             .cache = t.out_cache,
             .out_rows = x.out_rows},
            std::move(epilogue)),
      scheduler(tiling, x.m, x.n / tiling.halves(), {t.grid_minor_dim, t.grid_tile_width},
                t.batch ? std::optional(x.groups) : std::nullopt) {}

}  // namespace inlay::detail
