#include "inlay/dsl/kernels/attention/batch.h"

#include <algorithm>
#include <bit>

#include "inlay/dsl/declarations.h"

namespace inlay::detail {

// The rest is left to the queries and the output.
int64_t cached_keys(const Target& target, int64_t bytes_of_key) {
  const uint64_t share = std::clamp<int64_t>(target.l2_bytes, 0, INT32_MAX) * 2 / 3;
  return static_cast<int64_t>(std::bit_floor(share)) / bytes_of_key;
}

// Only the first group may be smaller, as it takes a whole one to even out the end.
std::array<Value, 2> last_tiles_first(const Value& number, const Value& streams, const Value& tiles,
                                      const Value& most_together) {
  const Value group = min(most_together, streams);
  const Value from_end = streams * tiles - 1 - number;
  const Value first = from_end / (group * tiles) * group;
  const Value within = from_end - first * tiles;
  const Value width = min(group, streams - first);
  return {first + within % width, within / width};
}

AttentionBatch::AttentionBatch(const AttentionProblem& problem, int64_t tile_rows)
    : p_(problem), tile_rows_(tile_rows) {
  const TokenArrays arrays(p_);
  q_ = arrays.strided("q", arrays.q_len, p_.heads, p_.dim);
  k_ = arrays.strided("k", arrays.kv_len, *p_.kv_heads, p_.dim);
  v_ = arrays.strided("v", arrays.kv_len, *p_.kv_heads, *p_.value_dim);
  out_ = output("out", p_.dtype, arrays.batched({arrays.q_len, p_.heads, *p_.value_dim}));
  if (p_.value_dim == p_.dim) allow_in_place(out_, q_);
  if (p_.log_sum_exp)
    lse_ = output("lse", f32, arrays.batched({p_.heads, arrays.q_len}), {.alignment = 4});
  streams_ = arrays.batch * p_.heads;
  tiles_ = ceil_div(arrays.q_len, tile_rows);
  if (!p_.packed) return;
  offsets_.emplace(arrays);
  tiles_ = offsets_->queries.slots(tile_rows);
}

void AttentionBatch::check_offsets() const {
  if (offsets_) offsets_->report();
}

// As many streams as the L2 cache holds the keys and values of. A variable-length batch's lengths
// are not known here, so it takes a number that suits a few thousand tokens.
Value AttentionBatch::group_size() const {
  const int64_t sharing = p_.heads / *p_.kv_heads;
  if (p_.packed) return constant(u32, std::max<int64_t>(sharing, 8));
  const int64_t keys = cached_keys(p_.target, 2 * (p_.dim + *p_.value_dim));
  return max(keys / max(k_.size(1).as(u32), 1) * sharing, 1);
}

// The tiles of a stream run together, and share its keys and values in the L2 cache. The divisions
// are 32 bits wide to be quick.
std::array<Value, 2> AttentionBatch::stream_and_tile(const Value& number) const {
  const Value tiles = tiles_.as(u32);
  if (!p_.causal) return {number.as(u32) / tiles, number.as(u32) % tiles};
  return last_tiles_first(number.as(u32), streams_.as(u32), tiles, group_size());
}

QueryTile AttentionBatch::tile(const Value& number) const {
  const auto [stream, tile] = stream_and_tile(number);
  const Value head = (stream % p_.heads).as(i64);
  if (p_.packed) return packed_tile(head, tile.as(i32));
  const Value sequence = (stream / p_.heads).as(i64);
  const Value kv_head = head / (p_.heads / *p_.kv_heads);
  const Value first_row = min(tile.as(i64), longest) * tile_rows_;
  return {.k = unguarded(k_, sequence)[{whole, kv_head}],
          .queries = slice(0, q_.size(1)),
          .keys = slice(0, k_.size(1)),
          .q = unguarded(q_, sequence)[{whole, head}],
          .v = unguarded(v_, sequence)[{whole, kv_head}],
          .out = unguarded(out_, sequence)[{whole, head}],
          .lse = lse_ ? std::optional(unguarded(*lse_, sequence)[head]) : std::nullopt,
          .sequence = sequence,
          .head = head,
          .first_row = first_row,
          .rows = min(q_.size(1) - first_row, tile_rows_)};
}

QueryTile AttentionBatch::packed_tile(const Value& head, const Value& slot) const {
  const Value sequence = offsets_->queries.sequence_of(slot, tile_rows_);
  const Slice queries = offsets_->queries.tokens_of(sequence);
  const Slice keys = offsets_->keys.tokens_of(sequence);
  const Value kv_head = head / (p_.heads / *p_.kv_heads);
  const Value tile = slot - offsets_->queries.first_slot(sequence, tile_rows_);
  const Value first_row = min(max(tile, 0), longest).as(i64) * tile_rows_;
  return {.k = k_[{whole, kv_head}],
          .queries = queries,
          .keys = keys,
          .q = q_[{queries, head}],
          .v = v_[{keys, kv_head}],
          .out = out_[{queries, head}],
          .lse = lse_ ? std::optional((*lse_)[{head, queries}]) : std::nullopt,
          .sequence = sequence,
          .head = head,
          .first_row = first_row,
          .rows = select(tile < 0, 0, min(queries.size - first_row, tile_rows_))};
}

}  // namespace inlay::detail
