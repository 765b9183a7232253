// Paged attention's checks, and how its configuration cuts the work. It is not installed.
#pragma once

#include <algorithm>

#include "inlay/dsl/kernels/attention/scoring.h"
#include "inlay/dsl/kernels/paged_attention/paged_attention.h"

namespace inlay::detail {

/// More than a Hopper has SMs. With a fixed number of semaphores, a launch ends sooner.
inline constexpr int64_t most_paged_ctas = 160;
inline constexpr int64_t largest_page = 1 << 20;
inline constexpr int64_t widest_latent = 576;

/// The rows of a tile are some tokens of a sequence, each with a group of heads that share their
/// keys. A stream is one such group.
struct PagedTiling {
  /// Throws ConfigError. It fills in the defaults.
  PagedTiling(const PagedAttentionProblem& problem, const PagedAttentionConfig& config);

  bool is_quantized() const { return p.kv_dtype == e4m3; }
  /// Of what the tensor cores multiply. f16 holds every e4m3, and converts from it at once.
  DType compute_dtype() const { return is_quantized() ? f16 : p.dtype; }
  /// What the cache's strides are multiples of, in elements.
  int64_t cache_alignment() const;
  int64_t bytes_of_key() const;  ///< With its value.
  /// A latent cache's tiles are all thin, or else a scorer and two holders share each.
  bool is_only_thin() const { return p.latent && c.thin_rows > 0; }
  bool has_scorer() const { return p.latent && !is_only_thin(); }
  int64_t rows() const {
    return is_only_thin() ? c.thin_rows : c.warpgroups * queries_per_warpgroup;
  }
  /// A thin tile's weights lie below its queries.
  int64_t query_buffer_rows() const {
    return std::max(rows(), c.thin_rows * (1 + c.tile_keys / 64));
  }
  int64_t tokens() const { return rows() / group; }
  int64_t streams() const { return p.heads / group; }

  /// The warpgroups that hold a part of a tile's output, and the columns that each has.
  int64_t holders() const { return has_scorer() ? 2 : c.warpgroups; }
  int64_t held_columns() const { return *p.value_dim / (has_scorer() ? 2 : 1); }
  /// After the holders come the scorer or the converter, if there is one, and then the producer.
  int64_t producer() const { return holders() + (has_scorer() || is_quantized() ? 1 : 0); }

  int64_t planner() const { return producer() + (c.separate_planner ? 1 : 0); }
  /// Of each warpgroup that is not a holder.
  int64_t registers_of(int64_t warpgroup) const;

  /// Whether a warpgroup's rows are whole tokens, so that TMA can copy a full tile's.
  bool has_boxed_rows() const { return queries_per_warpgroup % group == 0 && !is_only_thin(); }
  int64_t query_stages() const;
  /// Whether there is room to pass a full tile's output to TMA.
  bool stages_output() const;
  /// Converted keys have one less.
  int64_t key_stages() const { return c.stages - (is_quantized() ? 1 : 0); }
  int64_t raw_swizzle() const { return padded(p.dim) % 128 == 0 ? 128 : 64; }
  /// The stages of an e4m3 cache that shared memory has room for, before they are converted.
  int64_t raw_stages() const;

  PagedAttentionProblem p;
  PagedAttentionConfig c;
  int64_t group;
  int64_t team;  ///< It divides the streams.
};

/// The problem of the variant for a few tokens, if that has a configuration of its own.
std::optional<PagedAttentionProblem> with_few_tokens(const PagedAttentionProblem& problem,
                                                     bool has_variant);

/// `config`, and if it is the default, others that leave a variant more and more of the SM.
std::vector<PagedAttentionConfig> with_leaner_defaults(const PagedAttentionProblem& problem,
                                                       const PagedAttentionConfig& config);

}  // namespace inlay::detail
