// Where the sequences of a batch lie, for both of attention's passes. It is not installed.
#pragma once

#include "inlay/dsl/declarations.h"
#include "inlay/dsl/kernels/attention/attention.h"

namespace inlay::detail {

/// Of a sequence. Positions and their differences then fit an i32.
inline constexpr int64_t longest = 1 << 30;
/// In elements. TMA takes strides below 2^40 bytes.
inline constexpr int64_t widest_stride = (int64_t{1} << 39) - 8;

/// The element at a position, with no guard, which would take registers. One that is outside loads
/// zeros and stores nothing.
inline Ref unguarded(const Ref& array, const Value& position) {
  return array[slice(position, 1)][0];
}

/// Declares a batch's extents, and then operands that have them.
struct TokenArrays {
  explicit TokenArrays(const AttentionProblem& problem);

  /// With the batch in front, unless it is packed.
  Sizes batched(const Sizes& rest) const;
  /// An input, which has free strides if the problem is `strided`.
  Ref strided(const char* name, const Value& length, int64_t heads, int64_t dim) const;

  const AttentionProblem& p;
  Value batch;  ///< 1 if it is packed.
  Value q_len;
  Value kv_len;
};

/// The sequences of a packed array. Sequence s has the slots from `offsets[s] / tile + s` on for
/// its tiles, so a search finds a slot's sequence with no table. Some slots stay empty. Whatever
/// the offsets are, tokens lie inside the array.
struct Offsets {
  Value sequences() const { return max(offsets.size(0) - 1, 0); }
  Value slots(int64_t tile) const { return min(sequences(), 1) * (tokens / tile + sequences()); }
  /// These take and give i32, which need fewer registers.
  Value start_of(const Value& sequence) const;
  Value first_slot(const Value& sequence, int64_t tile) const;
  Value sequence_of(const Value& slot, int64_t tile) const;
  Slice tokens_of(const Value& sequence) const;
  /// The first sequence whose offsets are negative, fall or pass the end, or else their number.
  Value first_invalid() const;

  Ref offsets;
  Value tokens;
};

struct PackedOffsets {
  /// Declares `q_offsets` and `kv_offsets`.
  explicit PackedOffsets(const TokenArrays& arrays);

  Value are_valid() const;
  /// Fails the launch unless they are.
  void report() const;

  Offsets queries;
  Offsets keys;
};

}  // namespace inlay::detail
