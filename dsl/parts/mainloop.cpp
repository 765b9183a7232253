#include "inlay/dsl/parts/mainloop.h"

#include <algorithm>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/math.h"
#include "inlay/dsl/ptx.h"
#include "inlay/runtime/core/target.h"

namespace inlay::parts {
namespace {

// The views of b that make up a stage. Each consumer's two halves lie side by side, for one wgmma.
int64_t b_parts(const TileShape& tile) {
  return tile.gated ? 2 * tile.consumers_along(MatmulDimension::n) : 1;
}

std::vector<StagedBlock> staged_blocks(const Tiling& t, const MainloopOptions& options, Here here) {
  // CTAs that sit side by side along m share b, and along n they share a.
  const auto shared_along = [&](MatmulDimension dimension) {
    return t.cluster_dimension == dimension ? std::optional(t.cta) : std::nullopt;
  };
  const bool is_kn = options.b_layout == BLayout::kn;
  const int64_t b_row = is_kn ? t.n / t.halves() : t.k;
  const bool is_km = options.a_layout == ALayout::km;
  std::vector<StagedBlock> blocks{
      {.name = "a stages",
       .dtype = options.a_dtype,
       .shape = is_km ? Shape{t.k, t.cta_m()} : Shape{t.cta_m(), t.k},
       .swizzle =
           find_swizzle((is_km ? t.m : t.k) * bit_width(options.a_dtype), "a tile of a", here),
       .multicast = shared_along(MatmulDimension::n),
       .cache = options.a_cache},
      {.name = "b stages",
       .dtype = options.b_dtype,
       .shape = is_kn ? Shape{t.k, t.cta_n()} : Shape{t.cta_n(), t.k},
       .swizzle = find_swizzle(b_row * bit_width(options.b_dtype), "a tile of b", here),
       .multicast = shared_along(MatmulDimension::m),
       .cache = options.b_cache,
       .parts = b_parts(t),
       .parts_dim = is_kn ? 1 : 0}};
  blocks.insert(blocks.end(), options.extras.begin(), options.extras.end());
  return blocks;
}

// ptxas would start a part's wgmma before it has scaled the last part, and spill that. It moves
// nothing across an exit, though no grid has the depth to take this one.
void keep_order() {
  run_ptx(
      "{ .reg .pred deep; .reg .b32 z; mov.u32 z, %ctaid.z; setp.ne.u32 deep, z, 0; @deep exit; }");
}

// As the stage holds it, and back.
StageSource turned(const StageSource& source, bool is_transposed) {
  if (!is_transposed) return source;
  if (const auto* view = std::get_if<Ref>(&source)) return view->transposed();
  if (const auto* either = std::get_if<EitherView>(&source))
    return EitherView{either->condition, either->if_true.transposed(),
                      either->if_false.transposed()};
  if (const auto* tile = std::get_if<Value>(&source)) return transpose(*tile);
  fail_recording("Elements gather the rows of an a that is stored as [m, k], or of a b as [k, n]");
}

void prefetch_views(const StageSources& sources) {
  for (const StageSource& source : sources) prefetch(std::get<Ref>(source));
}

MainloopOptions checked(const MainloopOptions& options, const TileShape& tile, Here here) {
  if (options.stages < 2)
    fail_recording(fmt::format("a mainloop has 2 or more stages, not {}", options.stages), here);
  const Shape& part = options.promoted;
  if (part.empty() || (part.size() == 2 && part[0] > 0 && part[0] % 64 == 0 &&
                       tile.accumulator()[0] % part[0] == 0 && part[1] > 0))
    return options;
  fail_recording(fmt::format("a promoted part has whole bands of 64 rows that divide the "
                             "accumulator {}, and some columns; this is {}",
                             tile.accumulator(), part),
                 here);
}

}  // namespace

Mainloop::Mainloop(Scope& scope, const Tiling& tiling, const MainloopOptions& options, Here here)
    : tiling_(tiling),
      options_(checked(options, tiling, here)),
      pipeline_(scope, tiling.warpgroup, staged_blocks(tiling, options, here),
                {.stages = options.stages,
                 .delay_release = options.promoted.empty() ? 1 : 0,
                 .loader_registers = options.producer_registers,
                 .take_turns = tiling.ping_pong,
                 .stagger = tiling.ping_pong ? 0 : options.stagger,
                 .helpers = tiling.helpers},
                here) {
  if (tiling.own_k() < tiling.k) shared_sums_.emplace(scope, tiling, here);
}

void Mainloop::run(const TileProduct& product, const std::function<void(const Ref&)>& epilogue,
                   const MainloopHooks& hooks, Here here) const {
  const detail::CalledFrom caller(here);
  if (hooks.scale && options_.promoted.empty())
    fail_recording("`scale` needs MainloopOptions::promoted");
  if (hooks.fetch_b && tiling_.gated)
    fail_recording("a gated b has two halves, and `fetch_b` gives one view");
  const auto require_type = [](const char* name, const Ref& operand, DType dtype) {
    if (operand.dtype() == dtype) return;
    fail_recording(fmt::format("{0} is {1}, and MainloopOptions::{0}_dtype is {2}", name,
                               to_string(operand.dtype()), to_string(dtype)));
  };
  if (!hooks.fetch_a) require_type("a", product.a, options_.a_dtype);
  if (!hooks.fetch_b) require_type("b", product.b, options_.b_dtype);
  if (!hooks.fetch_a && !hooks.fetch_b) {
    const Value agree = product.a.size(1) == product.b.size(0);
    const char* rule =
        "a is [m, k] and b is [k, n], with the same k; pass a b that is stored as [n, k] "
        "transposed";
    if (agree.as_constant() == 0) fail_recording(rule);
    device_assert(agree, rule);
  }
  const Tiling& t = tiling_;
  const std::optional<Share>& range = product.k_range;
  const auto k_of = [&](const Value& step) {
    return slice((range ? range->first_step + step : step) * t.k, t.k);
  };
  const Value own_row = t.own_row();
  const Value own_column = t.own_column();
  const Slice own_k = slice(t.own_depth(), t.own_k());
  const bool adds_integers = is_integer(options_.a_dtype) && !hooks.transform;
  run_scoped([&](Scope& scope) {
    const Ref accumulator =
        scope.accumulator(adds_integers && !hooks.scale ? i32 : f32, t.accumulator());
    const auto each_step = [&](const Step& step) {
      const Ref a = std::get<Ref>(
          turned(step.blocks[0], options_.a_layout == ALayout::km))[{slice(own_row, t.m), own_k}];
      const Ref b = std::get<Ref>(turned(
          step.blocks[1], options_.b_layout == BLayout::nk))[{own_k, slice(own_column, t.n)}];
      const Depth k{slice(k_of(step.index).start + own_k.start, own_k.size),
                    own_k.start.value(),
                    {step.blocks.begin() + 2, step.blocks.end()}};
      t.swap_operands ? multiply(accumulator, b.transposed(), a.transposed(), k, hooks)
                      : multiply(accumulator, a, b, k, hooks);
      if (hooks.each_step) hooks.each_step(step);
    };
    const auto fetch = [&](const Value& step) {
      if (options_.prefetches && !hooks.fetch_a && !hooks.fetch_b)
        prefetch_views(sources(product, k_of(step + 1), {}));
      return sources(product, k_of(step), hooks);
    };
    const auto finish = [&] {
      const auto with_sums = [&] { epilogue(accumulator); };
      shared_sums_ ? shared_sums_->join(accumulator, with_sums) : with_sums();
    };
    const Value steps = range ? range->steps : ceil_div(product.a.size(1), t.k);
    pipeline_.run(steps, fetch, each_step, finish);
  });
}

// What a part of b takes from past its own half lands past the edge of the output.
StageSources Mainloop::sources(const TileProduct& product, const Slice& k,
                               const MainloopHooks& hooks) const {
  const StageSource a =
      hooks.fetch_a ? hooks.fetch_a(k) : product.a[{slice(product.row, tiling_.cta_m()), k}];
  StageSources sources{turned(a, options_.a_layout == ALayout::km)};
  const int64_t width = tiling_.cta_n() / b_parts(tiling_);
  for (int64_t part = 0; part < b_parts(tiling_); ++part) {
    const Value first = product.column + part / 2 * width + part % 2 * (product.b.size(1) / 2);
    const StageSource b = hooks.fetch_b ? hooks.fetch_b(k) : product.b[{k, slice(first, width)}];
    sources.push_back(turned(b, options_.b_layout == BLayout::nk));
  }
  if (hooks.fetch_extras) std::ranges::copy(hooks.fetch_extras(k), std::back_inserter(sources));
  return sources;
}

void Mainloop::multiply(const Ref& accumulator, const Ref& left, const Ref& right, const Depth& k,
                        const MainloopHooks& hooks) const {
  if (!options_.promoted.empty()) return multiply_in_parts(accumulator, left, right, k, hooks);
  if (hooks.transform) return wgmma(accumulator, hooks.transform(left, k), right);
  // One wgmma has to fit the registers that a thread starts with.
  const int64_t columns = accumulator.shape()[1];
  const int64_t room = Target::entry_registers(tiling_.consumers + 1 + tiling_.helpers);
  if (columns / 2 + Target::wgmma_spare_registers <= room || tiling_.helpers == 0)
    return wgmma(accumulator, left, right);
  for (const Slice& part : {slice(0, 128), slice(128, columns - 128)})
    wgmma(accumulator[{whole, part}], left, right[{whole, part}]);
}

// The tensor cores keep about 14 bits of a sum of 8-bit floats, so they only start it. While one
// consumer adds its part to the totals, another has them.
void Mainloop::multiply_in_parts(const Ref& accumulator, const Ref& left, const Ref& right,
                                 const Depth& k, const MainloopHooks& hooks) const {
  const Shape shape = tiling_.accumulator();
  const int64_t part_rows = options_.promoted[0];
  const int64_t part_columns = options_.promoted[1];
  if (hooks.transform && part_rows != shape[0])
    fail_recording("with `transform`, a promoted part has all the accumulator's rows");
  const int64_t band_rows = hooks.transform ? part_rows : 64;
  const auto multiply_part = [&](Scope& scope, const Slice& depth, int64_t top,
                                 const Slice& columns) {
    const Depth own{slice(k.start + depth.start, depth.size), k.offset + depth.start, k.extras};
    const Value held = hooks.transform ? hooks.transform(left[{whole, depth}], own) : Value();
    // The first band is added while the next is multiplied.
    std::vector<std::pair<Slice, Ref>> bands;
    for (int64_t i = top; i < top + part_rows; i += band_rows) {
      const Slice rows = slice(i, band_rows);
      const Ref band = scope.accumulator(is_integer(right.dtype()) ? i32 : f32,
                                         accumulator[{rows, columns}].shape());
      hooks.transform ? wgmma(band, held, right[{depth, columns}])
                      : wgmma(band, left[{rows, depth}], right[{depth, columns}]);
      bands.emplace_back(rows, band);
    }
    for (const auto& [rows, band] : bands) {
      const Value scale = hooks.scale ? hooks.scale(own, rows, columns) : Value();
      const Ref totals = accumulator[{rows, columns}];
      const Value part = band.load();
      totals.store(hooks.scale ? fma(part.as(f32), scale, totals.load()) : totals.load() + part);
    }
  };
  for (int64_t first = 0; first < tiling_.own_k(); first += promotion_depth) {
    const Slice depth = slice(first, std::min(promotion_depth, tiling_.own_k() - first));
    for (int64_t top = 0; top < shape[0]; top += part_rows) {
      for (int64_t j = 0; j < shape[1]; j += part_columns) {
        if (hooks.scale && first + top + j > 0) keep_order();
        run_scoped([&](Scope& scope) {
          multiply_part(scope, depth, top, slice(j, std::min(part_columns, shape[1] - j)));
        });
      }
    }
  }
}

}  // namespace inlay::parts
