// A persistent, warp-specialised matmul. Each SM has one CTA, which a scheduler deals tiles of the
// output to. For each tile a producer warpgroup streams a and b through a ring in shared memory,
// and two consumers multiply them on the tensor cores and store the result through an epilogue.
// The ring carries on between tiles, so the next tile's loads overlap this one's store.
#include "inlay/dsl/kernels/matmul/matmul.h"

#include <fmt/format.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/fitting.h"
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/picks.h"
#include "inlay/dsl/kernels/matmul/setup.h"
#include "inlay/dsl/kernels/matmul/variants.h"
#include "inlay/dsl/parts/group_scheduler.h"
#include "inlay/dsl/parts/scaling.h"

namespace inlay {

namespace {

using detail::MatmulOperands;
using detail::MatmulTiling;

parts::MainloopHooks hooks_for(const MatmulTiling& t, const parts::Tiling& tiling,
                               const MatmulOperands& x, const parts::TileProduct& product,
                               const parts::TileCorner& corner) {
  parts::MainloopHooks hooks;
  if (x.a_rows) {
    hooks.fetch_a = [a = x.a, rows = detail::picked_rows(*x.a_rows, corner, tiling.cta_m())](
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
  const Value columns = x.out.size(1);
  return product * piece.by_column((*x.b_scale)[slice(half * columns, columns)]);
}

// The scales, the user's function and the weights. It is empty if there is nothing to do.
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

Kernel record_matmul(const MatmulProblem& problem, const TuningConfig& config,
                     const std::optional<Epilogue>& epilogue) {
  MatmulTiling t(problem, config);
  if (t.gated && !epilogue)
    throw ConfigError("a gated matmul needs an epilogue to join its halves");
  if (epilogue && !problem.out_dtype && t.out_dtype == i32) {
    throw ConfigError("an i8 matmul with an epilogue needs an out_dtype, as the default is i32");
  }
  bool takes_positions = false;
  const auto body = [&] {
    const MatmulOperands x(t);
    const Epilogue::Body finish = declare_epilogue(t, x, epilogue);
    detail::multiply(t, detail::declare_axes(t), x, finish);
    takes_positions = detail::Builder(Here::current()).has_run_time_positions();
  };
  Kernel kernel = record(detail::kernel_name(t), body);
  // A position that follows from a subtile's start has to exist, unlike a slice.
  t.skips_outside_subtiles =
      takes_positions && (t.overhangs(MatmulDimension::m) || t.overhangs(MatmulDimension::n));
  return t.skips_outside_subtiles ? record(detail::kernel_name(t), body) : kernel;
}

Kernel record_to_fit(const MatmulProblem& problem, const TuningConfig& config,
                     const std::optional<Epilogue>& epilogue) {
  const auto build = [&](const TuningConfig& c) { return record_matmul(problem, c, epilogue); };
  if (!epilogue) return build(config);
  return detail::first_that_fits<TuningConfig>(detail::with_leaner_defaults(problem, config),
                                               build);
}

}  // namespace

void detail::multiply(const MatmulTiling& t, const parts::Tiling& tiling, const MatmulOperands& x,
                      const Epilogue::Body& epilogue) {
  std::optional<std::pair<Ref, Semaphore>> partials;
  if (t.split_k > 1) {
    partials = {scratch("partial sums", t.sum_dtype(), parts::SplitK::scratch_shape(tiling)),
                semaphores("saved parts", parts::SplitK::semaphore_shape(tiling, most_split_ctas))};
  }
  run_scoped([&](Scope& scope) {
    const MatmulParts p(scope, t, tiling, x, epilogue);
    std::optional<parts::GroupScheduler> groups;
    if (x.offsets) {
      groups.emplace(scope, tiling, *x.offsets, x.m, x.out.size(1),
                     parts::TileOrder{t.grid_minor_dim, t.grid_tile_width}, Here::current());
    }
    const parts::Scheduler& tiles =
        groups ? static_cast<const parts::Scheduler&>(*groups) : p.scheduler;
    std::optional<parts::SplitK> split;
    if (partials) split.emplace(tiling, partials->first, partials->second);
    const auto compute_tile = [&](const parts::WorkItem& work) {
      const MatmulOperands own = x.of(work.group);
      const parts::TileCorner corner = p.store.move_inside(corner_of(tiling, work), own.out);
      const auto finish = [&](const Ref& accumulator) {
        const auto write = [&] { p.store.write(accumulator, own.out, corner); };
        // Of the CTAs that share a tile along k, the last to finish stores it.
        split ? when(split->join(accumulator, *work.k_range), write) : write();
        check_picks(own, corner, tiling.cta_m());
      };
      const parts::TileProduct product{own.a, own.b, corner.row.first, corner.column.first,
                                       work.k_range};
      parts::MainloopHooks hooks = hooks_for(t, tiling, own, product, corner);
      // If stores are deferred, the last tile leaves during this one's steps.
      hooks.each_step = [&](const Step&) { p.store.store_next(); };
      p.mainloop.run(product, finish, hooks);
    };
    split ? split->for_each(tiles, x.k, t.split_k, compute_tile) : tiles.for_each(compute_tile);
    if (x.out_rows) check_distinct_targets(scope, tiling, x);
  });
}

Kernel detail::build_matmul(std::string_view name, const MatmulProblem& problem,
                            const std::optional<TuningConfig>& config,
                            const std::optional<Epilogue>& epilogue) {
  if (const std::string_view own = kernel_name(problem); own != name) {
    throw ConfigError(fmt::format(
        "this is a problem for {}, not {}: quantized_matmul takes those with a weight_dtype, and "
        "grouped_matmul the others with groups",
        own, name));
  }
  if (config) return record_to_fit(problem, *config, epilogue);
  return build_with_variants(problem, epilogue.has_value(), [&](const MatmulProblem& each) {
    return record_to_fit(each, default_matmul_config(each, epilogue.has_value()), epilogue);
  });
}

Kernel matmul(const MatmulProblem& problem, const TuningConfig& config,
              const std::optional<Epilogue>& epilogue) {
  return detail::build_matmul("matmul", problem, config, epilogue);
}

Kernel matmul(const MatmulProblem& problem, const Epilogue& epilogue) {
  return detail::build_matmul("matmul", problem, std::nullopt, epilogue);
}

Kernel matmul(const MatmulProblem& problem) {
  return detail::build_matmul("matmul", problem, std::nullopt, std::nullopt);
}

}  // namespace inlay
