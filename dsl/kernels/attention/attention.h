// Attention's forward pass: out = softmax(scale * q @ k') @ v, for each head of each sequence.
#pragma once

#include <functional>
#include <optional>

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/parts/masking.h"
#include "inlay/dsl/tuning/tuning_file.h"

namespace inlay {

/// The batch and the lengths are bound at launch.
struct AttentionProblem {
  int64_t heads = 1;
  /// It divides `heads`, and consecutive heads share one. By default it is `heads`.
  std::optional<int64_t> kv_heads{};
  int64_t dim = 128;  ///< Of q and k: a multiple of 8, up to 256.
  DType dtype = f16;  ///< f16 or bf16.
  /// A query sees the keys up to its own position. The last query's is that of the last key.
  bool causal = false;
  std::optional<double> scale{};  ///< 1 / sqrt(dim) by default.
  bool log_sum_exp = false;       ///< Adds the output `lse`.
  /// The sequences lie end to end, and the operands `q_offsets` and `kv_offsets` say where.
  bool packed = false;
  /// Each launch takes the strides of q, k and v from their views, but for the last, which is 1.
  bool strided = false;
  /// Its L2 cache decides how many heads run together: `target_of(device.info())`.
  Target target{};
  std::optional<int64_t>
      value_dim{};  ///< Of v and out, within `dim`'s limits. By default it is `dim`.

  bool operator==(const AttentionProblem&) const = default;
};

struct AttentionConfig {
  int64_t warpgroups = 2;   ///< That compute, each for 64 queries: 1 to 3.
  int64_t tile_keys = 128;  ///< Of one step: a multiple of 16, up to 256.
  int64_t stages = 2;       ///< Of keys, and of values.
  /// The warpgroups use the tensor cores in turn, so that one's softmax overlaps another's
  /// products.
  bool take_turns = false;
  /// The tensor cores then read less shared memory. It takes dim / 4 registers a thread.
  bool queries_in_registers = false;

  bool operator==(const AttentionConfig&) const = default;
};

/// A tile of scores of any shape, by query and key, and where it lies. All the positions are i32.
struct Scores {
  Value values;  ///< In f32, and scaled.
  Value query;   ///< [rows, 1], counted so that the last query is where the last key is.
  Value key;     ///< [1, columns].
  Value sequence;
  Value head;  ///< In `paged_attention`, [rows, 1] if several heads share their keys.
};

/// Changes to what attention computes. Any may be empty.
struct AttentionVariant {
  /// The keys that a query can see, of a scalar or a tile of queries. Blocks outside it are
  /// skipped. A tile of queries within which an end both rises and falls may be much slower.
  std::function<KeyRange(const Value& query)> window{};
  /// New values for the scores. Minus infinity hides a key.
  std::function<Value(const Scores&)> score{};
  /// Which of them count, as bools. It sees the new values, and is applied to every block.
  std::function<Value(const Scores&)> mask{};
  /// The derivative of `score` by the old values, which it gets too. The backward pass needs it.
  std::function<Value(const Scores&)> slope{};
};

/// Called as the kernel is recorded, so it may declare operands, which come last in a launch.
using DeclareVariant = std::function<AttentionVariant()>;

/// Operands: q [batch, q_len, heads, dim], k and v [batch, kv_len, kv_heads, dim], and out, as q;
/// the last two have `value_dim` columns.
/// Then lse [batch, heads, q_len] in f32, if it is asked for. Packed, they have no batch dimension,
/// and q_offsets and kv_offsets follow, each of batch + 1 i32. Throws ConfigError.
Kernel attention(const AttentionProblem& problem, const AttentionConfig& config,
                 const DeclareVariant& variant = {});
Kernel attention(const AttentionProblem& problem, const DeclareVariant& variant = {});

/// A good configuration on an H100. For a variant, it leaves registers to spare. `attention` takes
/// a smaller one in its place if the variant needs more shared memory than it leaves.
AttentionConfig default_attention_config(const AttentionProblem& problem, bool has_variant = false);

/// The sizes of a launch. If it is packed, the lengths are those of all the sequences together.
struct AttentionSizes {
  int64_t batch = 1;
  int64_t q_len = 0;
  int64_t kv_len = 0;
};

/// What `inlay tune attention` kept for this problem, these sizes, this GPU and `--sms`, or else
/// the default. Throws FileError for a damaged file. To tune with a variant, use `tuned_kernel`.
AttentionConfig tuned_attention_config(const AttentionProblem& problem, const AttentionSizes& sizes,
                                       const Device& device, int sm_count = 0,
                                       const TuningFile& file = {});

}  // namespace inlay
