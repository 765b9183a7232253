#include "inlay/dsl/kernels/paged_attention/tiling.h"

#include <algorithm>
#include <numeric>

#include "inlay/dsl/kernels/attention/config.h"
#include "inlay/dsl/kernels/config_checks.h"

namespace inlay {
namespace {

using detail::padded;
using detail::widest_latent;

// A launch of up to this many is most likely decoding, and short enough for its start to matter.
constexpr int64_t few_tokens = 64;

// In bytes, beside the queries and the stages. The rest is for barriers and reductions.
int64_t spare_bytes(const PagedAttentionProblem& p, const PagedAttentionConfig& c) {
  return Target::shared_bytes - 2048 -
         2 * (c.warpgroups * detail::queries_per_warpgroup * padded(p.dim) +
              c.stages * c.tile_keys * (padded(p.dim) + padded(*p.value_dim)) -
              (p.kv_dtype == e4m3 ? c.tile_keys * padded(p.dim) : 0));
}

int64_t largest_divisor(int64_t number, int64_t most) {
  while (number % most != 0) --most;
  return most;
}

PagedAttentionProblem with_defaults(PagedAttentionProblem p) {
  const AttentionProblem heads = detail::checked({.heads = p.heads,
                                                  .kv_heads = p.kv_heads,
                                                  .dim = p.dim,
                                                  .dtype = p.dtype,
                                                  .scale = p.scale,
                                                  .value_dim = p.value_dim},
                                                 {}, p.latent ? widest_latent : 256);
  p.kv_heads = heads.kv_heads;
  p.value_dim = heads.value_dim;
  p.scale = heads.scale;
  p.kv_dtype = p.kv_dtype.value_or(p.dtype);
  detail::require_multiple("page", p.page, 1, 1, detail::largest_page);
  if (p.max_tokens) detail::require_multiple("max_tokens", *p.max_tokens, 1, 1, INT32_MAX);
  if (p.latent) {
    detail::require_one_of("a latent cache", *p.kv_dtype, {p.dtype});
    if (p.dim < 128) throw ConfigError("the dim of a latent cache is at least 128");
    detail::require_multiple("the value_dim of a latent cache", *p.value_dim, 128, 128,
                             std::min<int64_t>(p.dim, 512));
  }
  detail::require_one_of("k and v", *p.kv_dtype, {p.dtype, e4m3});
  return p;
}

}  // namespace

PagedAttentionConfig default_paged_attention_config(const PagedAttentionProblem& problem,
                                                    bool has_variant) {
  const PagedAttentionProblem p = with_defaults(problem);
  const bool has_few_tokens = p.max_tokens.value_or(INT32_MAX) <= few_tokens;
  if (p.latent) {
    return {.warpgroups = 1,
            .tile_keys = 64,
            .thin_rows = has_few_tokens && p.heads <= 16 * *p.kv_heads ? 16 : 0,
            .cache = CachePolicy::evict_first};
  }
  const bool is_quantized = p.kv_dtype == e4m3;
  PagedAttentionConfig config{.tile_keys = *p.value_dim > 128 ? 64 : 128, .stages = 2};
  // Converting leaves a thin tile no time to spare.
  config.thin_rows = is_quantized && p.heads <= 8 * *p.kv_heads ? 8 : 16;
  // With three panels, reordering a key's columns would go through shared memory.
  if (is_quantized && padded(p.dim) == 192) config.thin_rows = 0;
  const bool is_decoding = has_few_tokens && p.heads <= config.thin_rows * *p.kv_heads;
  if (is_decoding) {
    config.warpgroups = 1;
    config.cache = CachePolicy::evict_first;
  }
  config.separate_planner = !is_decoding && !is_quantized && !has_variant && *p.value_dim <= 128;
  // The converter takes registers, and the cache's own stages take room.
  if (is_quantized && (has_variant || p.dim > 128)) config.tile_keys = 64;
  if (is_quantized && *p.value_dim > 192) config.warpgroups = 1;
  // Else both would start a short tile together, and take their softmax at the same time.
  config.take_turns = config.warpgroups > 1;
  const auto raw_bytes = [&] {
    return is_quantized ? 2 * config.tile_keys * (padded(p.dim) + padded(*p.value_dim)) : 0;
  };
  if (spare_bytes(p, config) < raw_bytes()) config.tile_keys = 64;
  // More bytes in flight than this only slow the memory down.
  const int64_t stage_bytes = 2 * config.tile_keys * (padded(p.dim) + padded(*p.value_dim));
  if (!is_quantized) config.stages = std::max<int64_t>((128 << 10) / stage_bytes, 2);
  return config;
}

namespace detail {

PagedTiling::PagedTiling(const PagedAttentionProblem& problem, const PagedAttentionConfig& config)
    : p(with_defaults(problem)), c(config) {
  require_multiple("warpgroups", c.warpgroups, 1, 1, p.latent ? 1 : 2);
  require_multiple("tile_keys", c.tile_keys, 16, 16, 256);
  require_multiple("stages", c.stages, 1, 2, 16);
  require_multiple("team", c.team, 1, 1, 16);
  require_multiple("thin_rows", c.thin_rows, 8, 0, 16);
  if (c.thin_rows > 0) require_multiple("tile_keys, with thin_rows,", c.tile_keys, 64, 64, 192);
  if (c.separate_planner && (p.latent || is_quantized()))
    throw ConfigError("a latent or e4m3 cache leaves no registers for a separate_planner");
  group = largest_divisor(p.heads / *p.kv_heads, rows());
  team = largest_divisor(streams(), c.team);
}

int64_t PagedTiling::cache_alignment() const {
  return is_quantized() ? std::gcd(std::gcd(p.dim, *p.value_dim), 16) : 8;
}

int64_t PagedTiling::bytes_of_key() const {
  return (p.dim + (p.latent ? 0 : *p.value_dim)) * (is_quantized() ? 1 : 2);
}

int64_t PagedTiling::registers_of(int64_t warpgroup) const {
  if (has_scorer()) return warpgroup < producer() ? 80 : 64;
  if (is_quantized()) return 48;
  if (!c.separate_planner) return 56;
  return warpgroup == planner() ? 48 : 32;
}

int64_t PagedTiling::query_stages() const {
  return !p.latent && !is_quantized() && spare_bytes(p, c) >= 2 * rows() * padded(p.dim) ? 2 : 1;
}

bool PagedTiling::stages_output() const {
  return c.warpgroups > 1 && has_boxed_rows() && query_stages() > 1 &&
         spare_bytes(p, c) >= 2 * rows() * (padded(p.dim) + padded(*p.value_dim));
}

int64_t PagedTiling::raw_stages() const {
  const int64_t stage = c.tile_keys * (padded(p.dim) + padded(*p.value_dim));
  return std::clamp<int64_t>(spare_bytes(p, c) / stage, 2, 8);
}

// A tile's rows would depend on the variant, and with them a sequence's bits.
std::optional<PagedAttentionProblem> with_few_tokens(const PagedAttentionProblem& problem,
                                                     bool has_variant) {
  PagedAttentionProblem few = problem;
  few.max_tokens = std::min(problem.max_tokens.value_or(few_tokens), few_tokens);
  const bool is_alike = default_paged_attention_config(few, has_variant) ==
                        default_paged_attention_config(problem, has_variant);
  return is_alike || problem.batch_invariant ? std::nullopt : std::optional(few);
}

std::vector<PagedAttentionConfig> with_leaner_defaults(const PagedAttentionProblem& problem,
                                                       const PagedAttentionConfig& config) {
  if (config != default_paged_attention_config(problem, /*has_variant=*/true)) return {config};
  PagedAttentionConfig lean = config;
  lean.stages = 2;
  std::vector configs{config, lean};
  while ((lean.tile_keys /= 2) >= 16) {
    if (lean.tile_keys < 64) lean.thin_rows = 0;
    configs.push_back(lean);
  }
  return configs;
}

}  // namespace detail
}  // namespace inlay
