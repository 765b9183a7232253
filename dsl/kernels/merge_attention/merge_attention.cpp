#include "inlay/dsl/kernels/merge_attention/merge_attention.h"

#include <bit>

#include "inlay/dsl/array.h"
#include "inlay/dsl/declarations.h"
#include "inlay/dsl/indexed.h"
#include "inlay/dsl/kernels/attention/scoring.h"
#include "inlay/dsl/kernels/config_checks.h"
#include "inlay/dsl/math.h"

namespace inlay {

Kernel merge_attention(const MergeProblem& p) {
  detail::require_multiple("heads", p.heads, 1, 1, 1 << 16);
  detail::require_multiple("dim", p.dim, 8, 8, 512);
  detail::require_one_of("the results", p.dtype, {f16, bf16});
  return record("merge_attention", [&] {
    const Value tokens = extent("tokens", {.max = (1 << 30) / p.heads});
    const Sizes shape{tokens, p.heads, p.dim};
    const OperandOptions words{.alignment = 4};
    const Ref out_a = input("out_a", p.dtype, shape);
    const Ref lse_a = input("lse_a", f32, {p.heads, tokens}, words);
    const Ref out_b = input("out_b", p.dtype, shape);
    const Ref lse_b = input("lse_b", f32, {p.heads, tokens}, words);
    const Ref out = output("out", p.dtype, shape);
    const Ref lse = output("lse", f32, {p.heads, tokens}, words);
    for (const Ref& part : {out_a, out_b}) allow_in_place(out, part);
    for (const Ref& part : {lse_a, lse_b}) allow_in_place(lse, part);

    const auto width = static_cast<int64_t>(std::bit_ceil<uint64_t>(p.dim));
    const int64_t count = 2048 / width;
    const Value first = grid_axis("block", ceil_div(tokens * p.heads, count)) * count;
    const auto results = [&](const Ref& array) {
      return array.reshaped({tokens * p.heads, p.dim})[{slice(first, count), slice(0, width)}];
    };
    const Value row = first.as(u32) + iota({count, 1}, 0).as(u32);
    const auto totals = [&](const Ref& array) {
      return Elements(array, {row % p.heads, row / p.heads});
    };

    const Values lses{totals(lse_a).load(), totals(lse_b).load()};
    const Values parts{results(out_a).load().as(f32), results(out_b).load().as(f32)};
    const Value peak = max(max(lses[0], lses[1]), std::numeric_limits<float>::lowest());
    // Scores past f32's range leave an lse of infinity.
    const auto weight = [&](const Value& own) { return exp(select(own == peak, 0, own - peak)); };
    const Values weights{weight(lses[0]), weight(lses[1])};
    const Value total = weights[0] + weights[1];
    // A part without a key is left out, whatever its result holds.
    const auto share = [&](size_t part) {
      return select(lses[part] == -detail::infinity, 0, parts[part] * (weights[part] / total));
    };
    results(out).store((share(0) + share(1)).as(p.dtype));
    totals(lse).store(peak + log(total));
  });
}

}  // namespace inlay
