#include <algorithm>
#include <cmath>
#include <limits>

#include "inlay/dsl/kernels/library.h"
#include "inlay/dsl/kernels/merge_attention/merge_attention.h"

namespace inlay::detail {
namespace {

Settings infer_merged_sizes(const Shapes& shapes, const Parameters&) {
  for (const char* operand : {"out_a", "out_b"}) {
    const auto file = shapes.find(operand);
    if (file == shapes.end() || file->second.size() != 3) continue;
    return {{"heads", std::to_string(file->second[1])}, {"dim", std::to_string(file->second[2])}};
  }
  return {};
}

Expected merge_reference(const Inputs& inputs, const OutputElement& out) {
  constexpr double no_keys = -std::numeric_limits<double>::infinity();
  const bool is_lse = out.operand == "lse";
  const int64_t token = out[is_lse ? 1 : 0];
  const int64_t head = out[is_lse ? 0 : 1];
  const double a = inputs["lse_a"](head, token);
  const double b = inputs["lse_b"](head, token);
  if (a == no_keys && b == no_keys) return {is_lse ? no_keys : 0, 0};
  const double peak = std::max(a, b);
  const auto weight = [&](double own) { return own == peak ? 1 : std::exp(own - peak); };
  const double total = weight(a) + weight(b);
  if (is_lse) return {peak + std::log(total), 0x1p-20};
  const auto share = [&](double own, const char* part) {
    return own == no_keys ? 0 : inputs[part](out) * weight(own) / total;
  };
  const double first = share(a, "out_a");
  const double second = share(b, "out_b");
  return {first + second, (std::abs(first) + std::abs(second)) * 0x1p-16};
}

LibraryKernel describe_merge_attention() {
  const KernelDescription kernel{
      .name = "merge_attention",
      .summary = "attention over two sets of keys, from its result and log-sum-exp over each",
      .build =
          [](const Parameters& p) {
            return merge_attention({p.integer("heads"), p.integer("dim"), p.dtype("dtype")});
          },
      .parameters = {{"tokens", "50", "Rows of each result"},
                     {"heads", "4", "Of each token"},
                     {"dim", "128", "Of each head: a multiple of 8, up to 512"},
                     {"dtype", "bf16", "f16 or bf16"}},
      .infer = infer_merged_sizes,
      .reference = merge_reference};
  return {kernel, {{{"tokens", "16384"}, {"heads", "32"}}}, {"tokens", "heads", "dim"}};
}

const Listed listed_merge_attention(13, describe_merge_attention);

}  // namespace
}  // namespace inlay::detail
