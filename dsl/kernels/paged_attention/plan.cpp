// Decoding has few tiles, of any lengths. Their blocks of keys are laid end to end and cut into a
// share for each team of CTAs, as in stream-K. Prefill has many, whose keys have to stay in the L2
// cache between them. Those are dealt whole, to whichever CTA is free after its share.
#include "inlay/dsl/kernels/paged_attention/plan.h"

#include "inlay/dsl/algorithms/scan.h"
#include "inlay/dsl/array.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

// Of sequences at a time: one for each thread.
constexpr int64_t chunk = 128;
// A full tile of up to this many blocks would take longer to merge than splitting it saves.
constexpr int64_t few_blocks = 16;

Value divide(const Value& a, const Term& b) {
  return (a.as(u32) / (b.is_value() ? Term(b.value().as(u32)) : b)).as(i32);
}

Value divide_up(const Value& a, const Term& b) { return divide(a + b - 1, b); }

}  // namespace

// Each of a sequence's tiles is charged for all the blocks that any of them sees, and at least one.
struct PagedPlan::Costs {
  Value tiles;  ///< Of each stream.
  Value first_block;
  Value blocks;
};

PagedPlan::PagedPlan(const PagedTiling& tiling, const PagedOperands& operands,
                     const AttentionVariant& variant, const Value& ctas)
    : t_(tiling),
      x_(operands),
      variant_(variant),
      ctas_(ctas.as(i32)),
      chunk_(constant(i32, 0)),
      before_chunk_(constant(i32, 0)) {
  const Var blocks(full(f32, {chunk}, 0));
  for_each_chunk([&](const Lengths& lengths) {
    const Costs costs = costs_of(lengths);
    blocks += select(x_.is_valid(lengths), costs.tiles.as(f32) * costs.blocks.as(f32), infinity);
  });
  all_blocks_ = sum(blocks.load()) * t_.streams();
  is_valid_ = all_blocks_ < infinity;

  const Value zeros = full(i32, {chunk}, 0);
  const Var whole_tiles(zeros);
  const Var shared_tiles(zeros);
  const Var shared_blocks(zeros);
  const Var heaviest(zeros.as(f32));
  for_each_chunk([&](const Lengths& lengths) {
    const Costs costs = costs_of(lengths);
    const Value shared = select(is_dealt_whole(costs), 0, costs.tiles);
    whole_tiles += costs.tiles - shared;
    shared_tiles += shared;
    shared_blocks += shared * costs.blocks;
    const Value rows = min(min(lengths.queries, t_.tokens()) * t_.group, queries_per_warpgroup);
    heaviest.store(
        max(heaviest.load(), select(shared > 0, rows.as(f32) * costs.blocks.as(f32), 0)));
  });
  const int64_t teams_of_tile = t_.streams() / t_.team;
  whole_tiles_ = select(is_valid_, sum(whole_tiles.load()) * t_.streams(), 0);
  shared_blocks_ = select(is_valid_, sum(shared_blocks.load()) * teams_of_tile, 0);
  share_ = choose_share(sum(shared_tiles.load()) * teams_of_tile, reduce_max(heaviest.load()));
  share_tickets_ = divide_up(shared_blocks_, share_) * t_.team;
}

void PagedPlan::for_each_chunk(const std::function<void(const Lengths&)>& visit) const {
  loop({0, x_.batch(), chunk}, [&](const Value& first) { visit(x_.lengths_from(first, chunk)); });
}

PagedPlan::Costs PagedPlan::costs_of(const Lengths& lengths) const {
  Value first = lengths.keys * 0;
  Value last = lengths.keys - 1;
  if (variant_.window) {
    const KeyRange top = variant_.window(min(lengths.keys - lengths.queries, last));
    const KeyRange bottom = variant_.window(last);
    if (top.first) first = max(first, min(*top.first, *bottom.first));
    if (top.last) last = min(last, max(*top.last, *bottom.last));
  }
  const Value first_block = divide(first, t_.c.tile_keys);
  return {divide_up(lengths.queries, t_.tokens()), first_block,
          divide(max(last, first), t_.c.tile_keys) - first_block + 1};
}

// Tiles that are short beside a CTA's load even out by themselves.
Value PagedPlan::is_dealt_whole(const Costs& costs) const {
  if (t_.p.batch_invariant) return costs.tiles >= 0;
  const Value is_short =
      (costs.blocks <= few_blocks) | (costs.blocks.as(f32) * (2 * ctas_).as(f32) <= all_blocks_);
  return ((costs.tiles > 1) & is_short) | (all_blocks_ > longest);
}

Value PagedPlan::choose_share(const Value& units, const Value& heaviest) const {
  // One warpgroup reads all the parts of a tile. This many blocks take as long as that does.
  const double part_of_row = 4.0 * static_cast<double>(*t_.p.value_dim) /
                             static_cast<double>(t_.c.tile_keys * t_.bytes_of_key());
  const Value least = ceil(sqrt(heaviest * part_of_row, Precision::fast) - 0.25).as(i32);
  const Value even = max(divide_up(shared_blocks_, divide(ctas_, t_.team)), max(least, 1));
  // If the tiles are alike, a share that is a little longer may end where they do.
  const Value length = max(divide(shared_blocks_, max(units, 1)), 1);
  const Value aligned = select(even >= length, divide_up(even, length) * length,
                               divide_up(length, max(divide(length, even), 1)));
  return select((length * units == shared_blocks_) & (aligned - even <= even / 16), aligned, even);
}

// The sequence that has a position, among shared blocks or whole tiles, and its first position.
std::array<Value, 2> PagedPlan::find(const Value& position, const Value& is_share) const {
  const Var passed(constant(i32, 0));
  const Var before(constant(i32, 0));
  while_loop(
      [&] {
        const Costs costs = costs_of(x_.lengths_from(chunk_.load(), chunk));
        const Value each = select(is_share, costs.blocks * (t_.streams() / t_.team), t_.streams());
        const Value cost = select(is_dealt_whole(costs) == is_share, 0, costs.tiles * each);
        const Value ends = before_chunk_.load() + cumsum(cost);
        passed.store(sum((ends <= position).as(i32)));
        before.store(reduce_max(select(ends <= position, ends, before_chunk_.load())));
        return (passed.load() == chunk) & (chunk_.load() + chunk < x_.batch());
      },
      [&] {
        chunk_ += chunk;
        before_chunk_.store(before.load());
      });
  return {chunk_.load() + passed.load(), before.load()};
}

Value PagedPlan::end_of_share(const Value& ticket) const {
  return min((divide(ticket, t_.team) + 1) * share_, shared_blocks_);
}

// The item at `position`, which then moves to the next tile's.
PagedItem PagedPlan::locate(const Value& ticket, const Value& is_share, const Var& position) const {
  const auto [sequence, before] = find(position.load(), is_share);
  const Lengths lengths = x_.lengths_of(sequence);
  const Costs costs = costs_of(lengths);
  const Value within = position.load() - before;
  const Var stream(constant(i32, 0));
  const Var tile(constant(i32, 0));
  const Var start(constant(i32, 0));
  when(
      is_share,
      [&] {
        const Value unit = divide(within, costs.blocks);
        const Value team_of_tile = divide(unit, costs.tiles);
        stream.store(team_of_tile * t_.team + ticket % t_.team);
        tile.store(unit - team_of_tile * costs.tiles);
        start.store(before + unit * costs.blocks);
      },
      [&] {
        const int64_t cached = cached_keys(t_.p.target, t_.bytes_of_key());
        const Value kv_heads = max(cached / max(lengths.keys, 1).as(u32), 1);
        const auto [own_stream, own_tile] =
            last_tiles_first(within.as(u32), constant(u32, t_.streams()), costs.tiles.as(u32),
                             min(kv_heads, *t_.p.kv_heads) * (t_.streams() / *t_.p.kv_heads));
        stream.store(own_stream.as(i32));
        tile.store(own_tile.as(i32));
      });

  const Value first_token = tile.load() * t_.tokens();
  const Value tokens = min(lengths.queries - first_token, t_.tokens());
  const parts::Visibility sight(first_token, lengths.queries, lengths.keys, t_.p.causal,
                                variant_.window);
  const KeyRange seen =
      sight.seen_by_any(sight.position(constant(i32, 0)), sight.position(tokens - 1));
  // A window that turns round may reach past what was charged for. The slow path sees to that.
  const int64_t width = t_.c.tile_keys;
  const Value first_key = max(parts::first_of(seen), costs.first_block * width);
  const Value last_key = min(*seen.last, (costs.first_block + costs.blocks) * width - 1);
  const Value sees_any = first_key <= last_key;
  const Value begin = select(sees_any, divide(first_key, width), costs.first_block);
  const Value end = select(sees_any, divide(last_key, width) + 1, begin);

  // As positions. A tile that sees nothing still has one, where its zeros are written.
  const Value shift = start.load() - costs.first_block;
  const Value first = shift + begin;
  const Value last = shift + max(end - 1, begin);
  const Value share = divide(ticket, t_.team);
  const Value first_share = divide(first, share_);
  const Value last_share = divide(last, share_);
  const Value share_end = end_of_share(ticket);
  const Value has_work = ~is_share | ((first_share <= share) & (share <= last_share));
  position.store(start.load() + costs.blocks);
  return {.sequence = sequence,
          .stream = stream.load(),
          .first_token = first_token,
          .lengths = lengths,
          .rows = select(has_work, tokens * t_.group, 0),
          .first_key = first_key,
          .last_key = last_key,
          .begin = select(is_share, max(begin, share * share_ - shift), begin),
          .end = select(is_share, min(end, share_end - shift), end),
          .part = select(is_share, share - first_share, 0),
          .parts = select(is_share, last_share - first_share + 1, 1)};
}

void PagedPlan::for_each_item(const Value& ticket,
                              const std::function<void(const PagedItem&)>& visit) const {
  const Value number = ticket.as(i32);
  const Value is_share = number < share_tickets_;
  const Var position(select(is_share, divide(number, t_.team) * share_, number - share_tickets_));
  while_loop(
      [&] {
        const PagedItem item = locate(number, is_share, position);
        when(item.rows > 0, [&] { visit(item); });
        return is_share & (position.load() < end_of_share(number));
      },
      [] {});
  when(is_share, [&] {
    chunk_.store(0);
    before_chunk_.store(0);
  });
}

}  // namespace inlay::detail
