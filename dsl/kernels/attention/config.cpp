#include "inlay/dsl/kernels/attention/config.h"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>

#include "inlay/dsl/kernels/config_checks.h"

namespace inlay {

namespace {

// The elements that shared memory holds beside the queries and the stages.
int64_t spare_elements(const AttentionProblem& problem, const AttentionConfig& config) {
  // The rest is for barriers.
  constexpr int64_t room = (Target::shared_bytes - 1024) / 2;
  const int64_t key = detail::padded(problem.dim);
  const int64_t value = detail::padded(problem.value_dim.value_or(problem.dim));
  return room - config.warpgroups * detail::queries_per_warpgroup * key -
         config.stages * config.tile_keys * (key + value);
}

}  // namespace

// The fastest of those that fit the registers. A variable-length batch's producer takes more.
AttentionConfig default_attention_config(const AttentionProblem& problem, bool has_variant) {
  const bool has_room = !has_variant && !problem.packed;
  const int64_t value_dim = problem.value_dim.value_or(problem.dim);
  const int64_t widest = std::max(problem.dim, value_dim);
  if (widest <= 64 && has_room) return {.warpgroups = 3};
  if (widest <= 128) return {.queries_in_registers = has_room};
  AttentionConfig config{.take_turns = problem.causal};
  if (value_dim > 128) config.tile_keys = (value_dim > 192 ? 64 : 96) + (has_room ? 16 : 0);
  while (config.tile_keys > 16 && widest <= 256 && spare_elements(problem, config) < 0)
    config.tile_keys -= 16;
  return config;
}

namespace detail {
namespace {

Value require_result(const char* function, DType dtype, const Value& result) {
  if (result.dtype() == dtype) return result;
  throw KernelError(fmt::format("an attention variant's {} must give {}, not {}", function,
                                to_string(dtype), to_string(result.dtype())));
}

}  // namespace

AttentionProblem checked(AttentionProblem p, const AttentionConfig& config, int64_t widest_head) {
  p.kv_heads = p.kv_heads.value_or(p.heads);
  require_multiple("the heads of q", p.heads, 1, 1, 1 << 16);
  if (*p.kv_heads < 1 || p.heads % *p.kv_heads != 0) {
    throw ConfigError(
        fmt::format("the heads of k and v must divide those of q, and {} does not divide {}",
                    *p.kv_heads, p.heads));
  }
  p.value_dim = p.value_dim.value_or(p.dim);
  require_multiple("the head size of q and k", p.dim, 8, 8, widest_head);
  require_multiple("the head size of v", *p.value_dim, 8, 8, widest_head);
  require_one_of("q, k and v", p.dtype, {f16, bf16});
  p.scale = p.scale.value_or(1 / std::sqrt(p.dim));
  if (!std::isfinite(static_cast<float>(*p.scale))) {
    throw ConfigError(fmt::format("scale must be a finite f32, not {}", *p.scale));
  }
  if (static_cast<float>(*p.scale) == 0) p.scale = 0;
  require_multiple("warpgroups", config.warpgroups, 1, 1, 3);
  require_multiple("tile_keys", config.tile_keys, 16, 16, 256);
  require_multiple("stages", config.stages, 1, 1, 16);
  return p;
}

AttentionVariant checked(AttentionVariant v) {
  if (v.score) {
    v.score = [score = v.score](const Scores& s) { return require_result("score", f32, score(s)); };
  }
  if (v.slope) {
    v.slope = [slope = v.slope](const Scores& s) { return require_result("slope", f32, slope(s)); };
  }
  if (v.mask) {
    v.mask = [mask = v.mask](const Scores& s) { return require_result("mask", boolean, mask(s)); };
  }
  if (v.window) {
    v.window = [window = v.window](const Value& query) {
      const KeyRange range = window(query);
      for (const std::optional<Value>& end : {range.first, range.last}) {
        if (end) require_result("window", i32, *end);
      }
      return range;
    };
  }
  return v;
}

std::vector<AttentionConfig> with_leaner_defaults(const AttentionProblem& problem,
                                                  const AttentionConfig& config) {
  if (config != default_attention_config(problem, /*has_variant=*/true) &&
      config != default_attention_config(problem)) {
    return {config};
  }
  return {config,
          {.tile_keys = 64},
          {.tile_keys = 32},
          {.warpgroups = 1, .tile_keys = 32},
          {.warpgroups = 1, .tile_keys = 16, .stages = 1}};
}

// With variable lengths it also searches the offsets, and copies by itself where TMA cannot.
int64_t loader_registers(const AttentionProblem& problem, const AttentionConfig& config) {
  if (config.warpgroups == 3) return 32;
  return problem.packed ? 56 : 40;
}

int64_t value_stages(const AttentionProblem& problem, const AttentionConfig& config,
                     bool has_variant) {
  const int64_t wanted = config.warpgroups * queries_per_warpgroup + config.tile_keys;
  return config.stages +
         (!has_variant && wanted * padded(*problem.value_dim) <= spare_elements(problem, config)
              ? 1
              : 0);
}

int64_t staged_columns(const AttentionProblem& problem, const AttentionConfig& config) {
  const int64_t queries = config.warpgroups * queries_per_warpgroup;
  for (int64_t width = padded(*problem.value_dim); width >= 64; width = width / 128 * 64) {
    if (queries * width <= spare_elements(problem, config)) return width;
  }
  return 0;
}

}  // namespace detail
}  // namespace inlay
