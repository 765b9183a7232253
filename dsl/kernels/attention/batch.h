// Attention's operands, and how its work is cut into tiles of queries. It is not installed.
#pragma once

#include <array>

#include "inlay/dsl/kernels/attention/sequences.h"

namespace inlay::detail {

/// How many keys, with their values, may be in use at once and stay in the L2 cache.
int64_t cached_keys(const Target& target, int64_t bytes_of_key);

/// The stream and the tile that are done as `number`. A causal mask gives the last tiles the most
/// work, so they go first, within a group of streams that run together. All are u32.
std::array<Value, 2> last_tiles_first(const Value& number, const Value& streams, const Value& tiles,
                                      const Value& most_together);

/// Some queries of one head of one sequence.
struct QueryTile {
  // As [tokens, dim]. The sequence is only a part of k, which is quicker to copy unclipped: what
  // lies past its end is masked.
  Ref k;
  Slice queries;
  Slice keys;
  // These are the sequence's own. A neighbour's q may be its `out`, which another CTA writes.
  Ref q;
  Ref v;
  Ref out;
  std::optional<Ref> lse;
  Value sequence;
  Value head;
  Value first_row;
  Value rows;  ///< How many of them exist: perhaps none.
};

class AttentionBatch {
 public:
  /// Declares the operands.
  AttentionBatch(const AttentionProblem& problem, int64_t tile_rows);

  /// Fails the launch if they decrease or run past the end. Tiles stay inside the operands anyway.
  void check_offsets() const;

  Value tile_count() const { return streams_ * tiles_; }
  QueryTile tile(const Value& number) const;

 private:
  /// A stream is a head of a sequence, or if they are packed, of all the sequences.
  std::array<Value, 2> stream_and_tile(const Value& number) const;
  Value group_size() const;
  QueryTile packed_tile(const Value& head, const Value& slot) const;

  const AttentionProblem& p_;
  int64_t tile_rows_;
  Ref q_, k_, v_, out_;
  std::optional<Ref> lse_;
  std::optional<PackedOffsets> offsets_;
  Value streams_;
  Value tiles_;  // Of each stream.
};

}  // namespace inlay::detail
