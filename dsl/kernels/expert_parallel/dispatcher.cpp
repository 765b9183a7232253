#include "inlay/dsl/kernels/expert_parallel/dispatcher.h"

#include <bit>

#include "inlay/dsl/algorithms/scan.h"
#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/indexed.h"
#include "inlay/dsl/kernels/quantize/quantize.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

using parts::scale_block;

constexpr int64_t most_listed = 128;

int64_t chunk_slots(const Routing& routing) {
  return std::clamp<int64_t>(std::bit_ceil<uint64_t>(most_slots(routing)), 128, 2048);
}

int64_t chunks_of(const Routing& routing) {
  return ceil_div(most_slots(routing), chunk_slots(routing));
}

}  // namespace

Arrivals::Arrivals(const MatmulTiling& t, const Routing& routing, int ranks, const Value& capacity)
    : counts(scratch("counts", i32, {ranks * chunks_of(routing), ranks * t.groups})),
      // Whole rows of 16 bytes let TMA serve it whatever k is.
      rows(scratch("rows", t.dtype, {capacity, ceil_div(*t.k, 16) * 16})[{whole, slice(0, *t.k)}]),
      origins(scratch("origins of rows", i32, {capacity})),
      counted(semaphores("counted")),
      landed(semaphores("landed", {t.groups + 1})) {
  if (t.has_block_scales())
    scales = scratch("scales", f32, {capacity, ceil_div(*t.k, scale_block)});
}

Dispatcher::Dispatcher(Scope& scope, const MatmulTiling& t, const Routing& routing,
                       const Arrivals& arrivals, const Ref& tokens, const Ref& ids,
                       const Axis& rank, const Axis& warpgroup)
    : t_(t),
      routing_(routing),
      arrivals_(arrivals),
      tokens_(tokens),
      ids_(ids.reshaped({-1})),
      rank_(rank),
      ranks_(*rank.size().as_constant()),
      experts_(ranks_ * t.groups),
      chunks_(chunks_of(routing)),
      tickets_(scope, warpgroup),
      histogram_(scope.shared("histogram", i32, {experts_})),
      totals_(scope.shared("totals", i32, {experts_})),
      starts_(scope.shared("starts", i32, {ranks_, t.groups + 1})),
      listed_(scope.shared("listed slots", i32, {most_listed})),
      first_awaited_(constant(i32, 0)),
      end_awaited_(constant(i32, 0)) {}

Value Dispatcher::ids_of(const Value& chunk) const {
  const int64_t size = chunk_slots(routing_);
  return ids_[slice(chunk.as(i64) * size, size)].load({.fill = -1});
}

// Tickets are not drawn ahead here, as every CTA is waiting for each chunk.
Value Dispatcher::count() const {
  const auto count_chunk = [&](const Value& chunk) {
    const Value ids = ids_of(chunk);
    histogram_.store(0);
    Elements(histogram_, {ids}).atomic_add(1);
    const Value is_wrong = (ids < -1) | (ids >= experts_);
    when(reduce_max(is_wrong), [&] {
      const Value slot = reduce_min(select(is_wrong, iota(ids.shape()), INT32_MAX)) +
                         chunk * chunk_slots(routing_);
      device_assert(false,
                    "token {} has expert {} in 'ids', which is neither -1 nor an expert's number",
                    {slot / routing_.top, ids_[slot].load()});
    });
    wait_for_ranks();
    const Value counts = histogram_.load();
    for (int64_t rank = 0; rank < ranks_; ++rank)
      remote_ref(arrivals_.counts, rank)[rank_ * chunks_ + chunk].store(counts);
    semaphore_signal_all(arrivals_.counted);
  };
  const Value left = tickets_.for_each(tickets_.draw(), chunks_, count_chunk, NextTicket::after);
  wait_for_ranks();
  return left;
}

void Dispatcher::plan() const {
  const int64_t table_rows = ranks_ * chunks_;
  const int64_t at_once = std::min<int64_t>(std::max<int64_t>(4096 / experts_, 1), table_rows);
  semaphore_wait(arrivals_.counted, table_rows, {.decrement = false});
  const Value partial = loop({0, table_rows, at_once}, full(i32, {at_once, experts_}, 0),
                             [&](const Value& first, const Value& total) {
                               return total + arrivals_.counts[slice(first, at_once)].load();
                             });
  // The scan is of what is in shared memory, so that its layout is the simplest.
  totals_.store(sum(partial, {.dim = 0}));
  const Value ends = cumsum(totals_.reshaped({ranks_, t_.groups}).load());
  const Value most = reduce_max(ends);
  const Value fits = most <= arrivals_.origins.size(0);
  device_assert(fits, "a rank's experts get {} rows, and it has room for m = {}",
                {most, arrivals_.origins.size(0)});
  starts_[{whole, slice(0, 1)}].store(0);
  starts_[{whole, slice(1, t_.groups)}].store(select(fits, ends, 0));
}

void Dispatcher::send(const Value& ticket) const {
  const int64_t count = experts_ * chunks_;
  const auto send_item = [&](const Value& own) {
    const Value item = clamp(own - chunks_, 0, count - 1).as(i64);
    send_chunk(item % chunks_, (rank_ + item / chunks_) % ranks_, item / (chunks_ * ranks_));
  };
  const Value left = tickets_.for_each(ticket, chunks_ + count, send_item, NextTicket::after);
  when(left == chunks_ + count, [&] { pad(); });
}

void Dispatcher::pad() const {
  const int64_t count = t_.tile().cta_m() * t_.tile().cluster_m();
  const Value end = max(offsets()[t_.groups].load(), 0).as(i64);
  const auto clear = [&](const Ref& matrix, int64_t width) {
    loop({0, count, 8}, [&](const Value& row) {
      loop({0, matrix.size(1), width}, [&](const Value& column) {
        matrix[{slice(end + row, 8), slice(column, width)}].store(0);
      });
    });
  };
  clear(arrivals_.rows, 512);
  if (arrivals_.scales) clear(*arrivals_.scales, 16);
  semaphore_signal(arrivals_.landed[t_.groups]);
}

void Dispatcher::await(const Value& group, const Value& first_row) const {
  const Value own = group.as(i32);
  when((own < first_awaited_.load()) | (own > end_awaited_.load()), [&] {
    first_awaited_.store(own);
    end_awaited_.store(own);
  });
  const auto start_of = [&](const Value& at) { return offsets()[clamp(at, 0, t_.groups)].load(); };
  const auto is_reached = [&] {
    const Value next = end_awaited_.load();
    return (next <= t_.groups) & (start_of(next) < first_row.as(i32) + t_.tile().cta_m());
  };
  while_loop(is_reached, [&] {
    const Value next = clamp(end_awaited_.load(), 0, t_.groups);
    const Value count = select(next < t_.groups, start_of(next + 1) - start_of(next), 1);
    when(count > 0, [&] { semaphore_wait(arrivals_.landed[next], count, {.decrement = false}); });
    end_awaited_ += 1;
  });
}

void Dispatcher::send_chunk(const Value& chunk, const Value& owner, const Value& group) const {
  const Value expert = owner * t_.groups + group;
  const Value own_row = rank_ * chunks_ + chunk;
  const Ref column = arrivals_.counts[{whole, expert}];
  const Value start = starts_[{owner, group}].load();
  // If the rows do not fit, no expert has any.
  const Value count = min(column[own_row].load(), starts_[{owner, group + 1}].load() - start);
  const Value earlier = column[slice(0, own_row)][slice(0, ranks_ * chunks_)].load();
  const auto list = [&](const Value& first) {
    const Value is_chosen = ids_of(chunk) == expert.as(i32);
    const Value place = cumsum(is_chosen.as(i32)) - 1 - first.as(i32);
    const int64_t size = chunk_slots(routing_);
    listed_.store(-1);
    Elements(listed_, {select(is_chosen, place, -1)}).store(chunk.as(i32) * size + iota({size}));
  };
  when(count > 0, [&] {
    const Value base = max(start + sum(earlier), 0).as(i64);
    loop({0, min(count, chunk_slots(routing_)), most_listed}, [&](const Value& first) {
      list(first);
      send_rows(owner, slice(base + first, clamp(count - first, 0, most_listed)));
    });
    semaphore_signal(remote_ref(arrivals_.landed, owner)[group], count);
  });
}

void Dispatcher::send_rows(const Value& owner, const Slice& places) const {
  const int64_t elements = room_in(t_.helper_registers) * 128 * (arrivals_.scales ? 1 : 2);
  const int64_t width = std::clamp<int64_t>(std::bit_ceil<uint64_t>(*t_.k), scale_block,
                                            std::min<int64_t>(elements, 1024));
  const int64_t height = std::min<int64_t>(elements / width, 8);
  remote_ref(arrivals_.origins, owner)[places][slice(0, most_listed)].store(
      listed_.load() + rank_.as(i32) * most_slots(routing_));
  loop({0, places.size, height}, [&](const Value& first) {
    const Value slots = listed_[slice(first, height)].load();
    const Value tokens = select(slots < 0, -1, slots / routing_.top);
    const Slice rows = slice(first, height);
    loop({0, *t_.k, width}, [&](const Value& column) {
      const Slice columns = slice(column, width);
      const Value values = Elements(tokens_[{whole, columns}], {tokens}).load();
      const Ref target = remote_ref(arrivals_.rows, owner)[places][{rows, columns}];
      if (!arrivals_.scales) return target.store(values);
      const Scaled codes = quantize_lines(reshape(values, {height, -1, scale_block}));
      target.store(reshape(codes.values, {height, -1}));
      remote_ref(*arrivals_.scales,
                 owner)[places][{rows, slice(column / scale_block, width / scale_block)}]
          .store(reshape(codes.scales, {height, -1}));
    });
  });
}

}  // namespace inlay::detail
