#include "inlay/dsl/kernels/matmul/setup.h"

#include <fmt/format.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/kernels/matmul/picks.h"

namespace inlay::detail {
namespace {

parts::WeightScales weight_scales(const MatmulTiling& t, const MatmulOperands& x) {
  return {*x.scales, x.zeros, t.weight_group, t.scales_sums(), t.reorders()};
}

std::vector<StagedBlock> extras_of(const MatmulTiling& t, const MatmulOperands& x) {
  if (t.has_block_scales()) return parts::block_scale_extras(t.tile());
  if (!x.scales) return {};
  return parts::weight_scale_extras(t.tile(), t.dtype, weight_scales(t, x));
}

parts::MainloopHooks hooks_for(const MatmulTiling& t, const parts::Tiling& tiling,
                               const MatmulOperands& x, const parts::TileProduct& product,
                               const parts::TileCorner& corner) {
  parts::MainloopHooks hooks;
  if (x.a_rows) {
    hooks.fetch_a = [a = x.a, rows = picked_rows(*x.a_rows, corner, tiling.cta_m())](
                        const Slice& k) { return Elements(a[{whole, k}], {rows}); };
  }
  if (t.has_block_scales())
    add_block_scales(hooks, tiling, product, {*x.a_scale, *x.b_scale, x.a_rows});
  if (x.scales) add_dequantization(hooks, tiling, product, weight_scales(t, x));
  return hooks;
}

// The factors of each row or tensor. Those of blocks are the mainloop's.
Value scaled(const MatmulTiling& t, const MatmulOperands& x, const OutputPiece& piece,
             const Value& sums, int64_t half) {
  Value product = sums.as(f32);
  if (t.a_scale == Scale::tensor) product = product * x.a_scale->load();
  if (t.a_scale == Scale::row) {
    product = product * (x.a_rows ? Elements(*x.a_scale, {piece.by_row(*x.a_rows)}).load()
                                  : piece.by_row(*x.a_scale));
  }
  if (t.b_scale == Scale::tensor) return product * x.b_scale->load();
  if (t.b_scale != Scale::row) return product;
  const Value columns = x.n / t.tile().halves();
  return product * piece.by_column((*x.b_scale)[slice(half * columns, columns)]);
}

}  // namespace

// A producer that copies by itself gets what the accumulators leave, to keep more loads in flight.
// Dynamic sizes take a few registers too.
int64_t producer_registers(const MatmulTiling& t) {
  if (t.own_producer_registers) return *t.own_producer_registers;
  if (t.consumers == 3) return t.tile_registers() <= 112 ? 56 : 32;
  if (t.consumers == 4) return t.tile_registers() <= 56 ? 64 : 32;
  if (t.gathers && t.tile_registers() <= 192) return 56;
  if (t.tile_registers() > 128) return 40;
  if (!t.loads_by_tma()) return 120;
  return t.m && t.n && t.k && t.groups == 0 && !t.batch ? 40 : 56;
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

Epilogue::Body declare_epilogue(const MatmulTiling& t, const MatmulOperands& x,
                                const std::optional<Epilogue>& epilogue) {
  Epilogue::Body body;
  if (epilogue) {
    body = epilogue->declare({x.m, x.n / t.tile().halves(), t.epi_tile_m, t.epi_tile_n,
                              *t.out_dtype, x.groups, t.batch.has_value(), t.scatters});
  }
  const bool has_scales = (x.a_scale || x.b_scale) && !t.has_block_scales();
  if (!has_scales && !x.weights) return body;

  return [=](const OutputPiece& piece) {
    const MatmulOperands own =
        x.of(t.batch || t.groups > 0 ? std::optional(piece.group) : std::nullopt);
    const OutputPiece given =
        !has_scales
            ? piece
            : piece.with_sums(scaled(t, own, piece, piece.sums, 0),
                              t.gated ? std::optional(scaled(t, own, piece, piece.gated_sums(), 1))
                                      : std::nullopt);
    const Value result = body ? body(given) : given.sums;
    return x.weights ? result.as(f32) * Elements(*x.weights, {piece.by_row(*x.out_rows)}).load()
                     : result;
  };
}

void check_epilogue(const MatmulProblem& problem, bool has_epilogue) {
  if (problem.gated && !has_epilogue)
    throw ConfigError("a gated matmul needs an epilogue to join its halves");
  if (has_epilogue && !problem.out_dtype && checked(problem).out_dtype == i32)
    throw ConfigError("an i8 matmul with an epilogue needs an out_dtype, as the default is i32");
}

Kernel record_tiled(std::string_view name, MatmulTiling t,
                    const std::function<void(const MatmulTiling&)>& body) {
  bool takes_positions = false;
  const auto recorded = [&] {
    body(t);
    takes_positions = Builder(Here::current()).has_run_time_positions();
  };
  Kernel kernel = record(name, recorded);
  // A position that follows from a subtile's start has to exist, unlike a slice.
  t.skips_outside_subtiles =
      takes_positions && (t.overhangs(MatmulDimension::m) || t.overhangs(MatmulDimension::n));
  return t.skips_outside_subtiles ? record(name, recorded) : kernel;
}

SplitMemory::SplitMemory(const MatmulTiling& t, const parts::Tiling& tiling) {
  if (t.split_k == 1) return;
  memory = {scratch("partial sums", t.sum_dtype(), parts::SplitK::scratch_shape(tiling)),
            semaphores("saved parts", parts::SplitK::semaphore_shape(tiling, most_split_ctas))};
}

MatmulParts::MatmulParts(Scope& scope, const MatmulTiling& t, const parts::Tiling& tiling,
                         const MatmulOperands& x, const SplitMemory& split, Epilogue::Body epilogue)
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
             .moves_rows = t.moves_rows && t.groups == 0 && t.overhangs(MatmulDimension::m),
             .moves_columns =
                 t.moves_columns && !t.has_block_scales() && t.overhangs(MatmulDimension::n),
             .skips_outside = t.skips_outside_subtiles,
             .cache = t.out_cache,
             .out_rows = x.out_rows},
            std::move(epilogue)),
      t_(t),
      tiling_(tiling),
      x_(x),
      split_(split) {}

parts::TileScheduler MatmulParts::all_tiles() const {
  return {tiling_, x_.m, x_.n / tiling_.halves(), order(),
          t_.batch ? std::optional(x_.groups) : std::nullopt};
}

void MatmulParts::multiply(const parts::Scheduler& tiles, const TileHooks& hooks) const {
  std::optional<parts::SplitK> split;
  if (split_.memory) split.emplace(tiling_, split_.memory->first, split_.memory->second);
  const auto compute_tile = [&](const parts::WorkItem& work) {
    const MatmulOperands own = x_.of(t_.batch || t_.groups > 0 ? work.group : std::nullopt);
    const parts::TileCorner corner = store.move_inside(corner_of(tiling_, work), own.out);
    const auto finish = [&](const Ref& accumulator) {
      const auto write = [&] {
        hooks.write ? hooks.write(accumulator, work, corner)
                    : store.write(accumulator, own.out, corner);
      };
      // Of the CTAs that share a tile along k, the last to finish stores it.
      split ? when(split->join(accumulator, *work.k_range), write) : write();
      check_picks(own, corner, tiling_.cta_m());
    };
    const parts::TileProduct product{own.a, own.b, corner.row.first, corner.column.first,
                                     work.k_range};
    parts::MainloopHooks steps = hooks_for(t_, tiling_, own, product, corner);
    // If stores are deferred, the last tile leaves during this one's steps.
    steps.each_step = [&](const Step&) { store.store_next(); };
    if (hooks.prepare) hooks.prepare(work, corner, steps);
    mainloop.run(product, finish, steps);
  };
  split ? split->for_each(tiles, x_.k, t_.split_k, compute_tile) : tiles.for_each(compute_tile);
}

}  // namespace inlay::detail
