// The backward pass's operands and scratch, and its work items. It is not installed.
#pragma once

#include <array>

#include "inlay/dsl/kernels/attention/scoring.h"
#include "inlay/dsl/kernels/attention/sequences.h"
#include "inlay/dsl/kernels/attention_backward/attention_backward.h"
#include "inlay/dsl/sync.h"

namespace inlay::detail {

inline constexpr int64_t backward_consumers = 2;
/// Of queries in a step, and of a consumer's keys.
inline constexpr int64_t step_rows = 64;
/// The sums of d_q lie in strips this wide, which an accumulator is stored to without bank
/// conflicts.
inline constexpr int64_t sum_strip = 8;

/// Rows are prepared, then each block of keys adds to them, and then they are finished.
enum class BackwardPhase : uint8_t { prepare = 1, multiply, finish };

/// Two tiles of queries of a head, or a block of keys of a KV head. All are i32 scalars.
struct BackwardItem {
  /// For an ItemQueue.
  auto fields() {
    return std::array{&phase,     &sequence, &head,       &number, &first_query, &queries,
                      &first_key, &keys,     &first_slot, &begin,  &end};
  }
  Value is(BackwardPhase own) const { return phase == static_cast<int64_t>(own); }
  Value tile(const Value& consumer) const { return number * backward_consumers + consumer.as(i32); }

  Value phase;
  Value sequence;
  Value head;         ///< Of queries, or for a block of keys a KV head.
  Value number;       ///< Among the sequence's.
  Value first_query;  ///< This and the next three place the sequence.
  Value queries;
  Value first_key;
  Value keys;
  Value first_slot;  ///< The tiles of queries before the sequence's, of each head.
  Value begin;       ///< The tiles of queries that may see the block.
  Value end;
};

using LoadBackwardItem = std::function<BackwardItem()>;

inline Ref at_slot(const Ref& array, const Value& slot) { return unguarded(array, max(slot, 0)); }

/// Semaphores whose indices are clamped, since guards would take registers.
class Counters {
 public:
  Counters(std::string_view name, const Value& count)
      : count_(max(min(count, longest), 1)), semaphores_(semaphores(name, Sizes{count_})) {}

  Semaphore operator[](const Value& index) const {
    return semaphores_[min(index.as(u32).as(i64), count_ - 1)];
  }

 private:
  Value count_;
  Semaphore semaphores_;
};

/// A tile of queries of one head.
struct QueryStep {
  Value head;
  Value tile;
};

struct BackwardOperands {
  /// Declares them. The problem has been checked.
  BackwardOperands(const AttentionProblem& problem, const BackwardOptions& options);

  /// Each consumer has keys of its own, or else half the columns of the same keys' gradients.
  bool splits_keys() const { return p.dim + *p.value_dim <= 256 && p.dim <= 128; }
  int64_t block_keys() const { return splits_keys() ? backward_consumers * step_rows : step_rows; }
  /// Those of a key's or a value's gradient that one consumer sums.
  int64_t held_columns(int64_t dim) const {
    return splits_keys() ? dim : padded(dim) / backward_consumers;
  }
  int64_t group() const { return p.heads / *p.kv_heads; }

  /// A head of the item's sequence in an array of queries or of keys, as [tokens, columns].
  Ref queries_of(const Ref& array, const BackwardItem& item, const Value& head) const;
  Ref keys_of(const Ref& array, const BackwardItem& item, const Value& kv_head) const;
  Ref lse_of(const BackwardItem& item) const;
  /// A tile's place in `statistics` and `sums`.
  Value slot_of(const BackwardItem& item, const QueryStep& step) const {
    return (item.first_slot + step.tile) * p.heads + step.head;
  }
  /// Counts the consumers that have ended an item of one of the first two phases, for a KV head.
  Semaphore ended_of(BackwardPhase phase, const BackwardItem& item, const Value& kv_head) const {
    return (*ended)[(item.sequence * *p.kv_heads + kv_head) * 2 +
                    (phase == BackwardPhase::prepare ? 0 : 1)];
  }

  const AttentionProblem& p;
  TokenArrays arrays;
  Ref q, k, v, out, lse, d_out, d_q, d_k, d_v;
  std::optional<PackedOffsets> offsets;
  Value sequences;
  Value query_pairs;  ///< Of tiles. This and the next count a sequence's, or a packed batch's.
  Value key_blocks;
  /// [slots, 2, 64]: each row's lse as an exponent of 2, and its sum of d_out * out, both negated.
  Ref statistics;
  Ref sums;  ///< Of d_q, unscaled: [slots, lines, 256], where two lines are a strip.
  std::optional<Counters> ended;  ///< By sequence, KV head and phase.
  std::optional<Counters> turns;  ///< The blocks that have added to each half of a tile's sums.
};

}  // namespace inlay::detail
