// Attention over a paged cache, for a batch that mixes decoding, speculation and chunked prefill.
#pragma once

#include "inlay/dsl/kernels/attention/attention.h"
#include "inlay/dsl/ref.h"

namespace inlay {

/// The batch, the cache's size and all strides are bound at launch. The lengths are on the device.
struct PagedAttentionProblem {
  int64_t heads = 1;
  /// It divides `heads`, and consecutive heads share one. By default it is `heads`.
  std::optional<int64_t> kv_heads{};
  int64_t dim = 128;  ///< Of q and k: a multiple of 8, up to 256, or if `latent` up to 576.
  std::optional<int64_t> value_dim{};  ///< Of v and out. By default it is `dim`.
  int64_t page = 16;                   ///< Tokens of a page: from 1 to 2^20.
  DType dtype = bf16;                  ///< Of q and out: f16 or bf16.
  /// `dtype`, which is the default, or e4m3, which adds the operands `k_scale` and `v_scale`.
  std::optional<DType> kv_dtype{};
  /// A query sees the keys up to its own position. The last query's is that of the last key.
  bool causal = true;
  std::optional<double> scale{};  ///< 1 / sqrt(dim) by default.
  bool log_sum_exp = false;       ///< Adds the output `lse`.
  bool sinks = false;  ///< Adds the input `sinks`: for each head, the score of a key with no value.
  /// MLA: there is no operand v, and a value is the first `value_dim` of its key. That is a
  /// multiple of 128, up to 512.
  bool latent = false;
  /// A sequence's bits do not depend on its batch or the SMs, because its keys are never split.
  bool batch_invariant = false;
  /// Its L2 cache decides how many heads of a prefill run together: `target_of(device.info())`.
  Target target{};
  /// No launch has more rows of q. The default configuration depends on it.
  std::optional<int64_t> max_tokens{};

  bool operator==(const PagedAttentionProblem&) const = default;
};

struct PagedAttentionConfig {
  int64_t warpgroups = 2;   ///< That compute, each for 64 rows: 1 or 2. With `latent`, 1.
  int64_t tile_keys = 128;  ///< Of one step: a multiple of 16, up to 256.
  int64_t stages = 2;       ///< Of keys, and of values: at least 2.
  bool queries_in_registers = false;
  /// A tile of at most this many rows has transposed products, without padding: 0, 8 or 16. Unless
  /// it is 0, `tile_keys` is 64, 128 or 192. A latent cache then has no other tiles.
  int64_t thin_rows = 0;
  /// Up to this many CTAs read the same pages at the same time, each for another KV head.
  int64_t team = 8;
  /// One more warpgroup finds the work items, while the producer loads. It suits prefill.
  bool separate_planner = false;
  CachePolicy cache = CachePolicy::normal;  ///< Of the keys and values that TMA copies.
  bool take_turns = false;  ///< Ping-pong between two consumers, on all but thin tiles.

  bool operator==(const PagedAttentionConfig&) const = default;
};

/// Operands: q [tokens, heads, dim]; k and v [pages, page, kv_heads, dim]; the i32 page_table
/// [batch, max_pages], kv_lengths [batch] and q_offsets [batch + 1]; and out, as q. v and out have
/// `value_dim` columns. Then, where they are asked for and in f32: lse [heads, tokens], k_scale and
/// v_scale [kv_heads], and sinks [heads]. Throws ConfigError.
Kernel paged_attention(const PagedAttentionProblem& problem, const PagedAttentionConfig& config,
                       const DeclareVariant& variant = {});
/// With the default configuration, and a kernel variant that has the default for a few tokens.
Kernel paged_attention(const PagedAttentionProblem& problem, const DeclareVariant& variant = {});

/// For a variant, it leaves registers to spare.
PagedAttentionConfig default_paged_attention_config(const PagedAttentionProblem& problem,
                                                    bool has_variant = false);

/// What `inlay tune paged_attention` kept for this problem, for sequences of these lengths, this
/// GPU and `--sms`, or else the default for them. Throws FileError for a damaged file.
PagedAttentionConfig tuned_paged_attention_config(const PagedAttentionProblem& problem,
                                                  const AttentionSizes& sizes, const Device& device,
                                                  int sm_count = 0, const TuningFile& file = {});

}  // namespace inlay
