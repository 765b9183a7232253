// A grouped matmul whose consumers send each row of a tile to the rank that it came from. Once all
// ranks' tiles are out, they add up this rank's tokens. A row comes with a mark that names its
// expert, so that what an earlier launch left in a slot is never taken for a result.
#include <bit>

#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/indexed.h"
#include "inlay/dsl/kernels/config_checks.h"
#include "inlay/dsl/kernels/expert_parallel/routing.h"
#include "inlay/dsl/math.h"
#include "inlay/dsl/parts/group_scheduler.h"
#include "inlay/dsl/schedules/tickets.h"

namespace inlay {
namespace {

using detail::by_rows;
using detail::loose_rows;
using detail::MatmulTiling;

// Of the marks past the last token's, those that an item clears.
constexpr int64_t swept_marks = 8192;

// A rank's tokens, and the experts' results for each of their slots.
class Tokens {
 public:
  /// Declares them.
  Tokens(const MatmulTiling& t, const Routing& routing, int ranks)
      : top_(routing.top),
        most_slots_(detail::most_slots(routing)),
        ranks_(ranks),
        experts_(ranks * t.groups),
        // Enough for each consumer to get some.
        of_item_(std::clamp<int64_t>(routing.max_tokens / (16 * t.target.sm_count), 1, 4)),
        count_(detail::declare_tokens(routing)),
        ids_(input("ids", i32, {count_, top_}, by_rows)),
        weights_(input("weights", f32, {count_, top_}, by_rows)),
        out_(output("out", *t.out_dtype, {count_, *t.n}, by_rows)),
        results_(scratch("results", *t.out_dtype,
                         {most_slots_, ceil_div(*t.n, 8) * 8})[{whole, slice(0, *t.n)}]),
        marks_(detail::declare_inbox("marks", i32, {most_slots_}, Here::current())) {}

  const Ref& results() const { return results_; }

  /// The lowest and the highest rank that any of these rows goes to. -1 is no row.
  std::array<Value, 2> ranks_of(const Value& origins, const Value& is_row) const {
    const Value lowest = reduce_min(select(is_row, origins, INT32_MAX));
    const Value highest = reduce_max(origins);
    device_assert((lowest >= 0) & (highest < ranks_ * most_slots_),
                  "'origins' has a value that dispatch_matmul does not make with this Routing");
    return {max(lowest, 0) / most_slots_,
            select(highest < 0, -1, min(highest / most_slots_, ranks_ - 1))};
  }

  void send(const Value& subtile, const Value& origins, const std::array<Value, 2>& ranks,
            const Value& column) const {
    scatter(subtile, results_[{whole, slice(column, subtile.shape()[1])}], origins, ranks);
  }

  void mark(const Value& origins, const std::array<Value, 2>& ranks, const Value& expert) const {
    scatter(expert.as(i32) + 1, marks_, origins, ranks);
  }

  Value items() const {
    return (ceil_div(count_, of_item_) + ceil_div(most_slots_ - count_ * top_, swept_marks))
        .as(i32);
  }

  void combine(const Value& item, int64_t room) const {
    const Value first = item.as(i64) * of_item_;
    when(
        first < count_,
        [&] {
          const Value end = min(first + of_item_, count_);
          loop({first, end}, [&](const Value& token) { add_up(token, room); });
          marks_[slice(0, end * top_)][slice(first * top_, of_item_ * top_)].store(0);
        },
        [&] {
          // The dispatch may have had more tokens.
          const Value part = item.as(i64) - ceil_div(count_, of_item_);
          loop({0, swept_marks, 512}, [&](const Value& offset) {
            marks_[slice(count_ * top_ + part * swept_marks + offset, 512)].store(0);
          });
        });
  }

 private:
  // Each row goes to its slot of `slots`, on the rank that it came from.
  void scatter(const Value& rows, const Ref& slots, const Value& origins,
               const std::array<Value, 2>& ranks) const {
    loop({ranks[0], ranks[1] + 1}, [&](const Value& rank) {
      Elements(remote_ref(slots, clamp(rank, 0, ranks_ - 1)),
               {origins - rank.as(i32) * most_slots_})
          .store(rows);
    });
  }

  void add_up(const Value& token, int64_t room) const {
    const int64_t batch = std::min<int64_t>(top_, 8);
    const int64_t n = results_.shape()[1];
    const auto fitting = static_cast<int64_t>(
        std::bit_floor<uint64_t>(room * 128 * 32 / bit_width(out_.dtype()) / batch));
    const int64_t width =
        std::clamp<int64_t>(std::min<int64_t>(fitting, std::bit_ceil<uint64_t>(n)), 1024, 2048);
    loop({0, n, width}, [&](const Value& column) {
      const Slice columns = slice(column, width);
      const auto add = [&](const Value& first, Value total) {
        const Slice choices = slice(first, batch);
        const Value ids = ids_[{token, choices}].load({.fill = -1});
        const Value is_used = (ids >= 0) & (ids < experts_);
        const Value slots = select(is_used, token * top_ + first + iota({batch}), -1);
        const Values rows = split(Elements(results_[{whole, columns}], {slots}).load(), batch, 0);
        Value are_known = constant(boolean, true);
        for (int64_t j = 0; j < batch; ++j) {
          // The weight of a slot without an expert may be anything.
          const Slice one = slice(first + j, 1);
          const Value id = ids_[{token, one}][0].load({.fill = -1});
          const Value mark = marks_[slice(token * top_, top_)][one][0].load();
          are_known = are_known & ((id == -1) | ((id >= 0) & (id == mark - 1)));
          const Value weight = select(id >= 0, weights_[{token, one}][0].load(), 0);
          total = fma(rows[j].as(f32), weight, total);
        }
        device_assert(are_known,
                      "token {} has an id in 'ids' that is not -1 and that no row came back for; "
                      "pass dispatch_matmul's own Routing, ids, offsets and origins",
                      {token});
        return total;
      };
      const Value total = loop({0, top_, batch}, full(f32, {1, width}, 0), add);
      out_[{slice(token, 1), columns}].store(total.as(out_.dtype()));
    });
  }

  int64_t top_;
  int64_t most_slots_;
  int64_t ranks_;
  int64_t experts_;
  int64_t of_item_;  // Tokens.
  Value count_;
  Ref ids_;
  Ref weights_;
  Ref out_;
  Ref results_;
  Ref marks_;  // One more than the expert, and 0 between launches.
};

void multiply_and_combine(const MatmulTiling& t, const Routing& routing, int ranks) {
  const Value capacity = detail::declare_capacity(t, routing, ranks);
  const Ref a = input("a", t.dtype, {capacity, *t.k}, by_rows);
  detail::MatmulOperands x = declare_experts(t, capacity);
  x.a = a;
  const Ref offsets = input("offsets", i32, {t.groups + 1}, loose_rows);
  const Ref origins = input("origins", i32, {capacity}, loose_rows);
  const Axis rank = rank_axis("rank", ranks);
  const Tokens tokens(t, routing, ranks);
  x.out = tokens.results();
  if (t.has_block_scales())
    x.a_scale = input("a_scale", f32, {capacity, ceil_div(*t.k, parts::scale_block)}, loose_rows);
  declare_expert_scales(t, x);
  const Semaphore returned = semaphores("returned");
  const parts::Tiling tiling = detail::declare_axes(t);
  const detail::SplitMemory split(t, tiling);

  run_scoped([&](Scope& scope) {
    const detail::MatmulParts p(scope, t, tiling, x, split);
    const Value ctas = tiling.cluster.size() * tiling.cluster_size();
    const RollCall roll(scope, ctas);
    const WarpgroupTickets tickets(scope, tiling.warpgroup);
    const parts::GroupScheduler tiles(scope, tiling, offsets, x.m, x.n, p.order());
    p.mainloop.on_consumers(
        [&] { when(tiling.warpgroup == t.consumers - 1, [&] { roll.answer(); }); });
    const auto write = [&](const Ref& sums, const parts::WorkItem& work,
                           const parts::TileCorner& at) {
      wait_for_ranks();
      const Ref filled = origins[slice(0, *at.end_row)];
      const Value top = at.row.first + tiling.own_row();
      const Value slots = filled[slice(top, t.tile_m)].load({.fill = -1});
      const std::array<Value, 2> targets =
          tokens.ranks_of(slots, iota({t.tile_m}) < clamp(*at.end_row - top, 0, t.tile_m).as(i32));
      when(work.column + tiling.own_column() == 0,
           [&] { tokens.mark(slots, targets, rank * t.groups + *work.group); });
      const auto send = [&](const Ref& subtile, const Value& row, const Value& column) {
        const Value own = filled[slice(at.row.first + row, subtile.size(0))].load({.fill = -1});
        tokens.send(subtile.load(), own, targets, at.column.first + column);
      };
      p.store.hand_over(sums, x.m, x.n, at, send);
    };
    p.multiply(tiles, {.write = write});
    p.mainloop.on_consumers([&] {
      semaphore_signal_all(returned);
      when(roll.is_complete(), [&] {
        const Value first = tickets.draw();
        when(first < tokens.items(), [&] {
          named_scope("wait for the ranks", [&] {
            semaphore_wait(returned, (ctas * ranks * t.consumers).as(i32), {.decrement = false});
          });
        });
        tickets.for_each(first, tokens.items(), [&](const Value& item) {
          named_scope("combine", [&] { tokens.combine(item, 64); });
        });
      });
    });
  });
}

}  // namespace

Kernel matmul_combine(const MatmulProblem& problem, const Routing& routing, int ranks,
                      const std::optional<TuningConfig>& config) {
  detail::check_routing(problem, routing, ranks);
  detail::require(!problem.gated, "the product that is combined is not gated");
  detail::require_one_of("out_dtype", *detail::checked(problem).out_dtype, {f16, bf16, f32});
  const TuningConfig usual =
      detail::default_expert_config(problem, routing, /*dispatches=*/false, /*has_epilogue=*/true);
  const auto record_with = [&](const MatmulProblem& each, const TuningConfig& own) {
    detail::require_two_consumers(own);
    MatmulTiling t(each, own);
    t.moves_columns = false;
    return record("matmul_combine", [&] { multiply_and_combine(t, routing, ranks); });
  };
  return detail::build_to_fit(problem, config.value_or(usual), usual, record_with);
}

}  // namespace inlay
