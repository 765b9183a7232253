// Paged attention's checks, and how its configuration cuts the work. It is not installed.
#pragma once

#include "inlay/dsl/kernels/attention/scoring.h"
#include "inlay/dsl/kernels/paged_attention/paged_attention.h"

namespace inlay::detail {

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
  int64_t rows() const { return c.warpgroups * queries_per_warpgroup; }
  int64_t tokens() const { return rows() / group; }
  int64_t streams() const { return p.heads / group; }

  /// The warpgroups that hold a part of a tile's output, and the columns that each has.
  int64_t holders() const { return p.latent ? 2 : c.warpgroups; }
  int64_t held_columns() const { return *p.value_dim / (p.latent ? 2 : 1); }
  /// After the holders come the scorer or the converter, if there is one, and then the producer.
  int64_t producer() const { return holders() + (p.latent || is_quantized() ? 1 : 0); }

  /// The stages of an e4m3 cache that shared memory has room for, before they are converted.
  int64_t raw_stages() const;

  PagedAttentionProblem p;
  PagedAttentionConfig c;
  int64_t group;
  int64_t team;  ///< It divides the streams.
};

/// `config`, and if it is the default, others that leave a variant more and more of the SM.
std::vector<PagedAttentionConfig> with_leaner_defaults(const PagedAttentionProblem& problem,
                                                       const PagedAttentionConfig& config);

}  // namespace inlay::detail
