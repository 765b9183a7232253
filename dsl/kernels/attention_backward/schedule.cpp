#include "inlay/dsl/kernels/attention_backward/schedule.h"

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/kernels/attention/batch.h"

namespace inlay::detail {

KeyRange seen_by_tiles(const parts::Visibility& sight, const Value& first_tile, int64_t count) {
  const Shape shape{count, step_rows};
  const KeyRange each =
      sight.keys_of(sight.position((first_tile + iota(shape, 0)) * step_rows + iota(shape, 1)));
  const Value first = broadcast(parts::first_of(each), shape);
  const Value sees_any = first <= *each.last;
  return {reduce_min(select(sees_any, first, INT32_MAX), {.dim = 1}),
          reduce_max(select(sees_any, *each.last, -1), {.dim = 1})};
}

// A causal mask gives the first blocks the most work. They go first, within a group of streams
// whose queries and sums stay in the L2 cache.
std::array<Value, 2> BackwardSchedule::stream_and_slot(const Value& ticket,
                                                       const Value& has_keys) const {
  const Value slots = select(has_keys, x_.key_blocks, x_.query_pairs).as(u32);
  const Var stream(ticket / slots);
  const Var slot(ticket % slots);
  const auto reorder = [&] {
    const int64_t bytes = x_.group() * (6 * x_.p.dim + 2 * *x_.p.value_dim);
    const Value length = x_.p.packed ? constant(u32, 4096) : max(x_.arrays.q_len.as(u32), 1);
    const auto [own_stream, from_end] =
        last_tiles_first(ticket, (x_.arrays.batch * *x_.p.kv_heads).as(u32), slots,
                         max(cached_keys(x_.p.target, bytes) / length, 1));
    stream.store(own_stream);
    slot.store(slots - 1 - from_end);
  };
  if (x_.p.causal) when(has_keys, reorder);
  return {stream.load(), slot.load().as(i32)};
}

void BackwardSchedule::place(BackwardItem& item, const Value& stream, const Value& slot) const {
  constexpr int64_t pair = backward_consumers * step_rows;
  const Value has_keys = item.is(BackwardPhase::multiply);
  if (!x_.offsets) {
    const Value sequence = select(has_keys, stream / *x_.p.kv_heads, stream / x_.p.heads);
    item.sequence = sequence.as(i32);
    item.head = select(has_keys, stream % *x_.p.kv_heads, stream % x_.p.heads).as(i32);
    item.number = slot;
    item.first_query = item.first_key = constant(i32, 0);
    item.queries = x_.arrays.q_len.as(i32);
    item.keys = x_.arrays.kv_len.as(i32);
    item.first_slot = item.sequence * x_.query_pairs.as(i32) * backward_consumers;
    return;
  }
  const auto& [queries, keys] = *x_.offsets;
  const Var sequence(constant(i32, 0));
  when(
      has_keys, [&] { sequence.store(keys.sequence_of(slot, x_.block_keys())); },
      [&] { sequence.store(queries.sequence_of(slot, pair)); });
  item.sequence = sequence.load();
  item.head = stream.as(i32);
  item.first_query = queries.start_of(item.sequence);
  item.queries = queries.start_of(item.sequence + 1) - item.first_query;
  item.first_key = keys.start_of(item.sequence);
  item.keys = keys.start_of(item.sequence + 1) - item.first_key;
  const Value first_pair = item.first_query / pair + item.sequence;
  item.number =
      slot - select(has_keys, item.first_key / x_.block_keys() + item.sequence, first_pair);
  item.first_slot = first_pair * backward_consumers;
}

// A window may be any function, so every query is asked.
void BackwardSchedule::find_queries(BackwardItem& item) const {
  const Value first_key = item.number * x_.block_keys();
  const Value tiles = ceil_div(item.queries, step_rows);
  item.begin =
      x_.p.causal ? max(first_key + item.queries - item.keys, 0) / step_rows : constant(i32, 0);
  item.end = tiles;
  if (!variant_.window) return;

  constexpr int64_t count = 8;
  const parts::Visibility sight(0, item.queries, item.keys, x_.p.causal, variant_.window);
  const Var lowest(full(i32, {count}, tiles));
  const Var highest(full(i32, {count}, -1));
  when(item.is(BackwardPhase::multiply), [&] {
    loop({item.begin, tiles, count}, [&](const Value& first) {
      const KeyRange seen = seen_by_tiles(sight, first.as(i32), count);
      const Value tile = first.as(i32) + iota({count});
      const Value meets =
          (tile < tiles) & (*seen.first < first_key + x_.block_keys()) & (*seen.last >= first_key);
      lowest.store(min(lowest.load(), select(meets, tile, tiles)));
      highest.store(max(highest.load(), select(meets, tile, -1)));
    });
  });
  item.begin = reduce_min(lowest.load());
  item.end = reduce_max(highest.load()) + 1;
}

void BackwardSchedule::visit(const Value& ticket,
                             const std::function<void(const BackwardItem&)>& body) const {
  constexpr int64_t pair = backward_consumers * step_rows;
  const Value is_later = ticket >= row_tickets();
  const Value finishes = ticket >= row_tickets() + key_tickets();
  const Value has_keys = is_later & ~finishes;
  const Value number =
      ticket - select(is_later, row_tickets(), 0) - select(finishes, key_tickets(), 0);
  const auto [stream, slot] = stream_and_slot(number.as(u32), has_keys);
  BackwardItem item{.phase = static_cast<int64_t>(BackwardPhase::prepare) + is_later.as(i32) +
                             finishes.as(i32)};
  place(item, stream, slot);

  const Value pairs = ceil_div(item.queries, pair);
  const Value blocks = ceil_div(item.keys, x_.block_keys());
  when(item.number.as(u32) < select(has_keys, blocks, pairs).as(u32), [&] {
    find_queries(item);
    // A sequence may have no keys, so the last phase waits for the first too.
    const Value kv_head = select(finishes, item.head / x_.group(), item.head);
    when(is_later, [&] {
      semaphore_wait(x_.ended_of(BackwardPhase::prepare, item, kv_head),
                     pairs * (x_.group() * backward_consumers), {.decrement = false});
    });
    when(finishes, [&] {
      semaphore_wait(x_.ended_of(BackwardPhase::multiply, item, kv_head),
                     blocks * backward_consumers, {.decrement = false});
    });
    body(item);
  });
}

}  // namespace inlay::detail
