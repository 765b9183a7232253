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
// With fewer blocks, finding and starting a tile takes longer than loading it.
constexpr int64_t short_tile = 6;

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
  Value span;  ///< What is charged, which is more for a short tile.
};

PagedPlan::PagedPlan(const PagedTiling& tiling, const PagedOperands& operands,
                     const AttentionVariant& variant, const Value& ctas)
    : t_(tiling),
      x_(operands),
      variant_(variant),
      ctas_(divide(ctas, t_.team) * t_.team),
      whole_tiles_(constant(i32, 0)),
      shared_blocks_(constant(i32, 0)),
      share_(constant(i32, 0)),
      chunk_(constant(i32, 0)),
      before_chunk_(constant(i32, 0)),
      found_(constant(i32, 0)),
      before_found_(constant(i32, 0)),
      after_found_(constant(i32, 0)),
      all_blocks_(constant(f32, 0)) {}

void PagedPlan::make() const {
  const Value zeros = full(i32, {chunk}, 0);
  const Var whole_tiles(zeros);
  const Var shared_tiles(zeros);
  const Var shared_blocks(zeros);
  const Var heaviest(zeros.as(f32));
  // What is dealt whole depends on the total, unless all are decoding. Then one round is enough.
  while_loop(
      [&] {
        for (const Var& sums : {whole_tiles, shared_tiles, shared_blocks}) sums.store(0);
        heaviest.store(0);
        const Var blocks(zeros.as(f32));
        const Var has_prefill(zeros != 0);
        for_each_chunk([&](const Lengths& lengths) {
          const Costs costs = costs_of(lengths);
          blocks +=
              select(x_.is_valid(lengths), costs.tiles.as(f32) * costs.span.as(f32), infinity);
          has_prefill |= costs.tiles > 1;
          const Value shared = select(is_dealt_whole(costs), 0, costs.tiles);
          whole_tiles += costs.tiles - shared;
          shared_tiles += shared;
          shared_blocks += shared * costs.span;
          const Value rows =
              min(min(lengths.queries, t_.tokens()) * t_.group, queries_per_warpgroup);
          const Value weight = rows.as(f32) * costs.blocks.as(f32);
          heaviest.store(max(heaviest.load(), select(shared > 0, weight, 0)));
        });
        const Value was_unknown = all_blocks_.load() == 0;
        all_blocks_.store(sum(blocks.load()) * t_.streams());
        return was_unknown & (reduce_max(has_prefill.load()) | (all_blocks_.load() > longest));
      },
      [] {});
  const int64_t teams_of_tile = t_.streams() / t_.team;
  whole_tiles_.store(select(is_valid(), sum(whole_tiles.load()) * t_.streams(), 0));
  shared_blocks_.store(select(is_valid(), sum(shared_blocks.load()) * teams_of_tile, 0));
  const Value heaviest_bits = reduce_max(bitcast(heaviest.load(), i32));
  share_.store(choose_share(sum(shared_tiles.load()) * teams_of_tile, bitcast(heaviest_bits, f32)));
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
  const Value blocks = divide(max(last, first), t_.c.tile_keys) - first_block + 1;
  return {divide_up(lengths.queries, t_.tokens()), first_block, blocks,
          max(blocks, divide(blocks + short_tile, 2))};
}

// Tiles that are short beside a CTA's load even out by themselves.
Value PagedPlan::is_dealt_whole(const Costs& costs) const {
  if (t_.p.batch_invariant) return costs.tiles >= 0;
  const Value is_short = (costs.blocks <= few_blocks) |
                         (costs.blocks.as(f32) * (2 * ctas_).as(f32) <= all_blocks_.load());
  return ((costs.tiles > 1) & is_short) | (all_blocks_.load() > longest);
}

Value PagedPlan::choose_share(const Value& units, const Value& heaviest) const {
  // One warpgroup reads all the parts of a tile. This many blocks take as long as that does.
  const double part_of_row = 4.0 * static_cast<double>(*t_.p.value_dim) /
                             static_cast<double>(t_.c.tile_keys * t_.bytes_of_key());
  const Value least = ceil(sqrt(heaviest * part_of_row, Precision::fast) - 0.25).as(i32);
  const Value even = max(divide_up(shared_blocks_.load(), divide(ctas_, t_.team)), max(least, 1));
  // If the tiles are alike, a share that is a little longer may end where they do.
  const Value length = max(divide(shared_blocks_.load(), max(units, 1)), 1);
  const Value aligned = select(even >= length, divide_up(even, length) * length,
                               divide_up(length, max(divide(length, even), 1)));
  return select((length * units == shared_blocks_.load()) & (aligned - even <= even / 16), aligned,
                even);
}

// What a sequence takes, of the shared blocks or of the whole tiles.
Value PagedPlan::positions_of(const Costs& costs, const Value& is_share) const {
  const Value each = select(is_share, costs.span * (t_.streams() / t_.team), t_.streams());
  return select(is_dealt_whole(costs) == is_share, 0, costs.tiles * each);
}

// Moves on to the sequence that has a position.
void PagedPlan::find(const Value& position, const Value& is_share) const {
  while_loop(
      [&] {
        const Costs costs = costs_of(x_.lengths_from(chunk_.load(), chunk));
        const Value ends = before_chunk_.load() + cumsum(positions_of(costs, is_share));
        const Value passed = sum((ends <= position).as(i32));
        found_.store(chunk_.load() + passed);
        before_found_.store(reduce_max(select(ends <= position, ends, before_chunk_.load())));
        return (passed == chunk) & (found_.load() < x_.batch());
      },
      [&] {
        chunk_ += chunk;
        before_chunk_.store(before_found_.load());
      });
}

Value PagedPlan::end_of_share(const Value& ticket) const {
  return min((divide(ticket, t_.team) + 1) * share_.load(), shared_blocks_.load());
}

// The item at `position`, which then moves to the next tile's.
PagedItem PagedPlan::locate(const Value& ticket, const Value& is_share, const Var& position) const {
  when(position.load() >= after_found_.load(), [&] { find(position.load(), is_share); });
  const Value sequence = found_.load();
  const Value before = before_found_.load();
  const Lengths lengths = x_.lengths_of(sequence);
  const Costs costs = costs_of(lengths);
  after_found_.store(before + positions_of(costs, is_share));
  const Value within = position.load() - before;
  const Var stream(constant(i32, 0));
  const Var tile(constant(i32, 0));
  const Var start(constant(i32, 0));
  when(
      is_share,
      [&] {
        const Value unit = divide(within, costs.span);
        const Value team_of_tile = divide(unit, costs.tiles);
        stream.store(team_of_tile * t_.team + ticket % t_.team);
        tile.store(unit - team_of_tile * costs.tiles);
        start.store(before + unit * costs.span);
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

  const Var has_work(constant(boolean, true));
  const Var own_begin(begin);
  const Var own_end(end);
  const Var part(constant(i32, 0));
  const Var parts(constant(i32, 1));
  when(is_share, [&] {
    // As positions. A tile that sees nothing still has one, where its zeros are written.
    const Value shift = start.load() - costs.first_block;
    const Value share = divide(ticket, t_.team);
    const Value first_share = divide(shift + begin, share_.load());
    const Value last_share = divide(shift + max(end - 1, begin), share_.load());
    has_work.store((first_share <= share) & (share <= last_share));
    own_begin.store(max(begin, share * share_.load() - shift));
    own_end.store(min(end, end_of_share(ticket) - shift));
    part.store(share - first_share);
    parts.store(last_share - first_share + 1);
  });
  position.store(start.load() + costs.span);
  return {.sequence = sequence,
          .stream = stream.load(),
          .first_token = first_token,
          .lengths = lengths,
          .rows = select(has_work.load(), tokens * t_.group, 0),
          .first_key = first_key,
          .last_key = last_key,
          .begin = own_begin.load(),
          .end = own_end.load(),
          .part = part.load(),
          .parts = parts.load()};
}

void PagedPlan::while_shelved(const Ref& shelf, const Var& position, const Body& body) const {
  const std::array state{shared_blocks_, share_,       chunk_,      before_chunk_, found_,
                         before_found_,  after_found_, all_blocks_, position};
  // One store, since each would wait for all the warps.
  Value words = full(i32, {shelved_words}, 0);
  for (int64_t at = 0; const Var& word : state)
    words = select(iota({shelved_words}) == at++, bitcast(word.load(), i32), words);
  shelf.store(words);
  body();
  for (int64_t at = 0; const Var& word : state)
    word.store(bitcast(shelf[at++].load(), word.load().dtype()));
}

void PagedPlan::for_each_item(const Ref& shelf, const Value& ticket,
                              const std::function<void(const PagedItem&)>& visit) const {
  const Value number = ticket.as(i32);
  const Value is_share = number < share_tickets();
  const Var position(
      select(is_share, divide(number, t_.team) * share_.load(), number - share_tickets()));
  const Var goes_on(~is_share | (position.load() < shared_blocks_.load()));
  while_loop([&] { return goes_on.load(); },
             [&] {
               const PagedItem item = locate(number, is_share, position);
               const auto run = [&] { when(item.rows > 0, [&] { visit(item); }); };
               t_.planner() == t_.producer() ? while_shelved(shelf, position, run) : run();
               goes_on.store(is_share & (position.load() < end_of_share(number)));
             });
  when(is_share, [&] {
    for (const Var& place : {chunk_, before_chunk_, after_found_}) place.store(0);
  });
}

}  // namespace inlay::detail
