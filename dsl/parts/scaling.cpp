// Scales pass through the producer's registers: `cp.async` of so few bytes a row slows the
// consumers.
#include "inlay/dsl/parts/scaling.h"

#include <numeric>

#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/indexed.h"
#include "inlay/dsl/parts/dequantize.h"

namespace inlay::parts {
namespace {

constexpr int64_t band = 64;

int64_t number_of(const Term& term) { return *term.value().as_constant(); }

// A CTA's columns in each half of b.
int64_t half_width(const TileShape& t) { return t.cta_n() / t.halves(); }

Value half_start(const TileProduct& product, int64_t half) {
  return product.column + half * (product.b.size(1) / 2);
}

// The most blocks that those touch, as they start at a multiple of their number.
int64_t blocks_across(const TileShape& t) {
  return ceil_div(scale_block - std::gcd(half_width(t), scale_block) + half_width(t), scale_block);
}

int64_t groups_in_step(const TileShape& t, int64_t group) {
  return group % t.k == 0 ? 1 : t.k / group;
}

}  // namespace

std::vector<StagedBlock> block_scale_extras(const TileShape& tile, Here here) {
  if (tile.own_k() % scale_block != 0)
    fail_recording("block scales need each consumer's depth to be a multiple of 128", here);
  const int64_t depth = tile.k / scale_block;
  return {{.name = "a scales", .shape = {tile.cta_m(), depth}, .here = here},
          {.name = "b scales",
           .shape = {tile.halves() * blocks_across(tile), depth},
           .parts = tile.halves(),
           .here = here}};
}

void add_block_scales(MainloopHooks& hooks, const Tiling& t, const TileProduct& product,
                      const BlockScales& scales) {
  const Value is_aligned = product.column % half_width(t) == 0;
  const char* rule = "a tile with block scales starts at a multiple of its CTA's columns";
  if (is_aligned.as_constant() == 0) fail_recording(rule);
  device_assert(is_aligned, rule);
  std::optional<Value> picked;
  if (scales.a_rows) picked = (*scales.a_rows)[slice(product.row, t.cta_m())].load();
  hooks.fetch_extras = [=](const Slice& k) {
    const Slice depth = slice(k.start / scale_block, t.k / scale_block);
    const Ref of_a = scales.a[{whole, depth}];
    StageSources sources{picked ? Elements(of_a, {*picked}).load()
                                : of_a[slice(product.row, t.cta_m())].load()};
    for (int64_t half = 0; half < t.halves(); ++half) {
      const Slice across = slice(half_start(product, half) / scale_block, blocks_across(t));
      sources.emplace_back(scales.b[{across, depth}].load());
    }
    return sources;
  };
  const Value own_row = t.own_row();
  // From the start of the first block.
  const Value own_column =
      t.own_column() / t.halves() +
      (half_width(t) % scale_block == 0 ? constant(i64, 0) : product.column % scale_block);
  hooks.scale = [=](const Depth& k, const Slice& rows, const Slice& columns) {
    const Value depth = k.offset / scale_block;
    const int64_t width = t.n / t.halves();
    const auto of_b = [&](int64_t column) {
      const Value block =
          column / width * blocks_across(t) + (own_column + column % width) / scale_block;
      return k.extras.at(1)[{block, depth}].load();
    };
    const Slice& own = t.swap_operands ? columns : rows;
    const Value of_a =
        k.extras.at(0)[{slice(own_row + own.start, own.size), slice(depth, 1)}].load();
    if (t.swap_operands) return transpose(of_a) * of_b(number_of(rows.start));
    // So many columns are always in one block.
    const int64_t first = number_of(columns.start);
    const int64_t count = number_of(columns.size);
    const int64_t run = std::gcd(std::gcd(width, scale_block), std::gcd(first, count));
    Values runs;
    for (int64_t at = first; at < first + count; at += run)
      runs.push_back(broadcast(of_a * of_b(at), {band, run}));
    return concatenate(runs, 1);
  };
}

std::vector<StagedBlock> weight_scale_extras(const TileShape& tile, DType dtype,
                                             const WeightScales& weights, Here here) {
  const int64_t group = weights.group;
  const auto suits = [&](int64_t depth) { return group % depth == 0 || depth % group == 0; };
  if (weights.scales_sums && group % promotion_depth != 0)
    fail_recording("scales multiply the sums only with a group of 128 or 0", here);
  if (weights.reorders && !weights.scales_sums)
    fail_recording("`reorders` needs `scales_sums`", here);
  if (!tile.swap_operands || group < 0 || !suits(tile.k) || !suits(tile.own_k())) {
    fail_recording(
        "weights are dequantised with swap_operands, and a tile whose depth divides the "
        "group or is a multiple of it",
        here);
  }
  const auto block = [&](const char* name, DType type) {
    return StagedBlock{.name = name,
                       .dtype = type,
                       .shape = {tile.cta_n(), groups_in_step(tile, group)},
                       .parts = tile.halves(),
                       .here = here};
  };
  std::vector<StagedBlock> blocks{block("scales", weights.scales.dtype())};
  if (weights.zeros) blocks.push_back(block("zeros", dtype));
  return blocks;
}

void add_dequantization(MainloopHooks& hooks, const Tiling& tiling, const TileProduct& product,
                        const WeightScales& weights) {
  const int64_t group = weights.group;
  const int64_t groups = groups_in_step(tiling, group);
  const DType dtype = product.a.dtype();
  hooks.fetch_extras = [=](const Slice& k) {
    const Slice own = group == 0 ? slice(0, 1) : slice(k.start / group, groups);
    const auto part = [&](const Ref& table, int64_t half) {
      return table[{slice(half_start(product, half), half_width(tiling)), own}];
    };
    StageSources sources;
    for (int64_t half = 0; half < tiling.halves(); ++half)
      sources.emplace_back(part(weights.scales, half).load());
    for (int64_t half = 0; weights.zeros && half < tiling.halves(); ++half)
      sources.emplace_back(part(*weights.zeros, half).load().as(dtype));
    return sources;
  };
  const Value own_column = tiling.own_column() / tiling.halves();
  const int64_t span = tiling.k / groups;
  const auto staged = [=](const Ref& table, const Value& offset) {
    Values halves;
    for (int64_t half = 0; half < tiling.halves(); ++half) {
      const Slice rows = slice(half * half_width(tiling) + own_column, tiling.n / tiling.halves());
      halves.push_back(table[{rows, slice(offset / span, 1)}].load());
    }
    return concatenate(halves);
  };
  if (weights.reorders) {
    if (product.b.dtype() != u4 && product.b.dtype() != i4)
      fail_recording("`reorders` needs codes of u4 or i4");
    hooks.fetch_a = [=, gather = hooks.fetch_a](const Slice& k) {
      const auto load = [](const auto& source) {
        if constexpr (requires { source.load(); })
          return source.load();
        else if constexpr (requires { source.condition; })
          return select(source.condition, source.if_true.load(), source.if_false.load());
        else
          return source;
      };
      const StageSource a = gather ? gather(k) : product.a[{slice(product.row, tiling.cta_m()), k}];
      return detail::reorder_like_codes(std::visit(load, a));
    };
  }
  if (weights.scales_sums) {
    hooks.scale = [=](const Depth& k, const Slice&, const Slice&) {
      return staged(k.extras.at(0), k.offset).as(f32);
    };
  }
  hooks.transform = [=](const Ref& codes, const Depth& k) {
    const int64_t size = codes.shape()[1];
    const DType code = codes.dtype();
    const int middle = is_unsigned_integer(code) ? 1 << (bit_width(code) - 1) : 0;
    Values pieces;
    for (int64_t first = 0; first < size; first += span) {
      const Value offset = k.offset + first;
      const Value zero = weights.zeros ? staged(k.extras.at(1), offset) : constant(dtype, middle);
      if (weights.reorders) return detail::dequantize_reordered(codes.load(), zero);
      std::optional<Value> scale;
      if (!weights.scales_sums) scale = staged(k.extras.at(0), offset);
      pieces.push_back(detail::dequantize(codes[{whole, slice(first, std::min(span, size))}].load(),
                                          zero, scale));
    }
    Value tile = concatenate(pieces, 1);
    // Past the end a code of 0 could overflow, unless its scale is past the end too.
    const Value depth = product.b.size(0);
    if (middle == 0 || weights.scales_sums || (group != 0 && group <= tiling.k) ||
        (depth % tiling.k).as_constant() == 0)
      return tile;
    return select(iota({size}) < min(depth - k.start, size).as(i32), tile, 0);
  };
}

}  // namespace inlay::parts
