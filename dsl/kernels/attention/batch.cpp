#include "inlay/dsl/kernels/attention/batch.h"

#include <algorithm>
#include <bit>
#include <fmt/format.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/debug.h"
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
  const Value batch = p_.packed ? constant(i64, 1) : extent("batch");
  const Value q_len = extent("q_len", {.max = longest});
  const Value kv_len = extent("kv_len", {.max = longest});
  const auto batched = [&](const Sizes& rest) {
    Sizes sizes = p_.packed ? Sizes() : Sizes{batch};
    for (const Term& size : rest) sizes.push_back(size);
    return sizes;
  };
  const auto tokens = [&](const char* name, const Value& length, int64_t heads, int64_t dim) {
    const auto stride = [&](const char* of) {
      return extent(fmt::format("{}_{}_stride", name, of),
                    {.multiple_of = 8, .max = widest_stride});
    };
    OperandOptions options;
    if (p_.strided) {
      if (!p_.packed) options.strides.emplace_back(stride("batch"));
      for (const char* of : {"token", "head"}) options.strides.emplace_back(stride(of));
      options.strides.emplace_back(constant(i64, 1));
    }
    return input(name, p_.dtype, batched({length, heads, dim}), options);
  };
  q_ = tokens("q", q_len, p_.heads, p_.dim);
  k_ = tokens("k", kv_len, *p_.kv_heads, p_.dim);
  v_ = tokens("v", kv_len, *p_.kv_heads, *p_.value_dim);
  out_ = output("out", p_.dtype, batched({q_len, p_.heads, *p_.value_dim}));
  if (p_.value_dim == p_.dim) allow_in_place(out_, q_);
  if (p_.log_sum_exp) lse_ = output("lse", f32, batched({p_.heads, q_len}), {.alignment = 4});
  streams_ = batch * p_.heads;
  sequences_ = batch;
  tiles_ = ceil_div(q_len, tile_rows);
  if (!p_.packed) return;

  const Value offsets = extent("offsets", {.max = longest});
  q_offsets_ = input("q_offsets", i32, {offsets}, {.alignment = 4});
  kv_offsets_ = input("kv_offsets", i32, {offsets}, {.alignment = 4});
  sequences_ = max(offsets - 1, 0);
  // Each sequence may end in a partial tile.
  tiles_ = min(sequences_, 1) * (q_len / tile_rows + sequences_);
}

void AttentionBatch::check_offsets() const {
  if (!p_.packed) return;
  constexpr int64_t chunk = 128;
  const auto check = [&](const char* name, const Ref& offsets, const char* array_name,
                         const Ref& array) {
    loop({0, sequences_, chunk}, [&](const Value& first) {
      const Value begin = offsets[slice(first, chunk)].load();
      const Value end = offsets[slice(first + 1, chunk)].load();
      const Value is_past = iota({chunk}) >= (sequences_ - first).as(i32);
      device_assert(is_past | ((begin >= 0) & (begin <= end)),
                    fmt::format("{} must not be negative or decrease", name));
      device_assert(end <= array.size(0).as(i32),
                    fmt::format("{} must not pass the end of {}", name, array_name));
    });
  };
  check("q_offsets", q_offsets_, "q", q_);
  check("kv_offsets", kv_offsets_, "k and v", k_);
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

// The tiles of sequence s have the slots from q_offsets[s] / tile_rows + s on, so a search finds a
// slot's sequence with no table. Some slots stay empty. In i32 it takes fewer registers.
QueryTile AttentionBatch::packed_tile(const Value& head, const Value& slot) const {
  const auto offset = [](const Ref& offsets, const Value& at, const Ref& array) {
    return min(max(unguarded(offsets, at).load(), 0), array.size(0).as(i32));
  };
  const auto first_slot = [&](const Value& sequence) {
    return offset(q_offsets_, sequence, q_) / tile_rows_ + sequence;
  };
  const Var low(constant(i32, 0));
  const Var high(sequences_.as(i32) - 1);
  while_loop([&] { return low.load() < high.load(); },
             [&] {
               const Value middle = (low.load() + high.load() + 1) >> 1;
               const Value has_started = first_slot(middle) <= slot;
               low.store(select(has_started, middle, low.load()));
               high.store(select(has_started, high.load(), middle - 1));
             });

  const Value sequence = low.load();
  const auto tokens = [&](const Ref& offsets, const Ref& array) {
    const Value begin = offset(offsets, sequence, array);
    return slice(begin.as(i64), max(offset(offsets, sequence + 1, array) - begin, 0).as(i64));
  };
  const Slice queries = tokens(q_offsets_, q_);
  const Slice keys = tokens(kv_offsets_, k_);
  const Value kv_head = head / (p_.heads / *p_.kv_heads);
  const Value tile = slot - first_slot(sequence);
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
