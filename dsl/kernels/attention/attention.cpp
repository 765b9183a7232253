// A CTA takes a tile of queries at a time. One warpgroup loads its queries and then streams the
// keys and values past the others, which keep the output in registers and never form all the
// scores.
//
// The tensor cores go wrong on rare data: a hidden value's NaN survives its weight of zero, and
// huge scores or values overflow. The main loop does not look for these. A warpgroup checks its
// finished rows, and if any is in doubt it computes them again, key by key.
#include "inlay/dsl/kernels/attention/attention.h"

#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/attention/batch.h"
#include "inlay/dsl/kernels/attention/config.h"
#include "inlay/dsl/kernels/attention/fallback.h"
#include "inlay/dsl/kernels/attention/key_loop.h"
#include "inlay/dsl/kernels/fitting.h"
#include "inlay/dsl/schedules/grid.h"

namespace inlay {
namespace {

using detail::columns;
using detail::head_swizzle;
using detail::padded;
using detail::padded_rows;
using detail::QueryRows;
using detail::QueryTile;
using parts::OnlineSoftmax;

constexpr int64_t rows = detail::queries_per_warpgroup;

class Attention {
 public:
  Attention(Scope& scope, const AttentionProblem& problem, const AttentionConfig& config,
            const AttentionVariant& variant, const Axis& warpgroup)
      : p_(problem),
        c_(config),
        rules_{p_.dtype, p_.dim, *p_.value_dim, *p_.scale, variant},
        warpgroup_(warpgroup),
        queries_(scope, "queries", p_.dtype, {c_.warpgroups * rows, padded(p_.dim)},
                 {1, c_.warpgroups, head_swizzle}),
        keys_(scope, "keys", p_.dtype, {c_.tile_keys, padded(p_.dim)},
              {c_.stages, c_.warpgroups, head_swizzle}),
        values_(scope, "values", p_.dtype, {c_.tile_keys, padded(*p_.value_dim)},
                {detail::value_stages(p_, c_, rules_.has_variant()), c_.warpgroups, head_swizzle}),
        turns_(scope, warpgroup, c_.warpgroups) {
    if (const int64_t width = detail::staged_columns(p_, c_))
      staging_ =
          scope.shared("out staging", p_.dtype, {c_.warpgroups, rows, width}, {head_swizzle});
  }

  void run(const QueryTile& tile) const {
    const QueryRows queries{
        {tile.first_row, tile.queries.size, tile.keys.size, p_.causal, rules_.variant.window},
        tile.sequence,
        tile.head};
    // The blocks of keys that any of the tile's queries sees.
    const KeyRange keys = seen_by_tile(tile, queries.sight);
    const Value first_key = parts::first_of(keys);
    const Value begin = first_key / c_.tile_keys;
    const Value end = select(*keys.last < first_key, 0, max(*keys.last, 0) / c_.tile_keys + 1);

    on_warpgroups({.first = c_.warpgroups, .registers = detail::loader_registers(p_, c_)},
                  [&] { when(begin < end, [&] { load(tile, begin, end); }); });
    on_warpgroups({.count = c_.warpgroups}, [&] { attend(tile, queries, begin, end); });
  }

 private:
  static KeyRange seen_by_tile(const QueryTile& tile, const parts::Visibility& sight) {
    return sight.seen_by_any(sight.position(constant(i32, 0)), sight.position(tile.rows - 1));
  }

  // In the order in which they are used.
  void load(const QueryTile& tile, const Value& begin, const Value& end) const {
    const auto block_of = [&](const Ref& matrix, const Term& start, const Value& block) {
      return padded_rows(matrix, start + max(block, 0).as(i64) * c_.tile_keys, c_.tile_keys);
    };
    keys_.push(block_of(tile.k, tile.keys.start, begin));
    queries_.push(padded_rows(tile.q, tile.first_row, c_.warpgroups * rows));
    loop({begin, end}, [&](const Value& block) {
      when(block + 1 < end.as(i64),
           [&] { keys_.push(block_of(tile.k, tile.keys.start, block + 1)); });
      values_.push(block_of(tile.v, 0, block));
    });
  }

  void attend(const QueryTile& tile, const QueryRows& queries, const Value& begin,
              const Value& end) const {
    run_scoped([&](Scope& scope) {
      const Ref sums = scope.accumulator(f32, {rows, *p_.value_dim});
      const detail::Scoring scoring(rules_, queries, warpgroup_ * rows);
      OnlineSoftmax softmax = scoring.softmax(!rules_.has_variant() && !p_.packed);
      const detail::KeyLoop blocks{rules_,
                                   queries_,
                                   keys_,
                                   values_,
                                   c_.tile_keys,
                                   c_.queries_in_registers,
                                   c_.take_turns ? &turns_ : nullptr};
      when(begin < end, [&] { blocks.run(scoring, warpgroup_ * rows, begin, end, softmax, sums); });
      const Value overflows = detail::overflows(sums, softmax.normaliser(), p_.dtype);
      const Value is_in_doubt =
          reduce_max(overflows | scoring.is_misweighed(softmax, seen_by_tile(tile, queries.sight)));
      when(
          ~is_in_doubt, [&] { named_scope("store", [&] { store(tile, softmax, sums); }); },
          [&] { named_scope("key by key", [&] { redo(tile, queries); }); });
    });
  }

  void store(const QueryTile& tile, const OnlineSoftmax& softmax, const Ref& sums) const {
    const Slice own_rows = slice(tile.first_row + warpgroup_ * rows, rows);
    const Value normaliser = softmax.normaliser();
    const int64_t width = staging_ ? staging_->shape().back() : *p_.value_dim;
    for (int64_t first = 0; first < *p_.value_dim; first += width) {
      const int64_t count = std::min(width, *p_.value_dim - first);
      const Value piece = (sums[{whole, slice(first, count)}].load() * normaliser).as(p_.dtype);
      if (!staging_) {
        tile.out[own_rows].store(piece);
        continue;
      }
      const Ref buffer = (*staging_)[warpgroup_];
      wait_smem_to_gmem_reads();
      columns(buffer, count).store(piece);
      copy_smem_to_gmem(columns(buffer, padded(count)),
                        tile.out[{own_rows, slice(first, padded(count))}]);
    }
    if (tile.lse) (*tile.lse)[own_rows].store(reshape(softmax.log_sum_exp(), {rows}));
  }

  void redo(const QueryTile& tile, const QueryRows& queries) const {
    const auto load_rows = [](const Ref& matrix, const Value& first, int64_t count) {
      return padded_rows(matrix, first, count).load().as(f32);
    };
    const auto store_rows = [&](const Value& row, const Value& out, const Value& lse) {
      const int64_t count = out.shape().front();
      padded_rows(tile.out, tile.first_row + row, count).store(out.as(p_.dtype));
      if (tile.lse) (*tile.lse)[slice(tile.first_row + row, count)].store(reshape(lse, {count}));
    };
    const detail::SlowAccess access{
        [&](const Value& row, int64_t count) {
          return load_rows(tile.q, tile.first_row + row, count);
        },
        [&](const Value& key) { return load_rows(tile.k, tile.keys.start + key, 1); },
        [&](const Value& key) { return load_rows(tile.v, key, 1); }, store_rows};
    detail::attend_key_by_key(rules_, queries, access, warpgroup_ * rows, tile.rows);
    // The compiler would otherwise put it in the next tile's way, whether or not this has run.
    fence_async_proxy(MemorySpace::global);
  }

  const AttentionProblem& p_;
  const AttentionConfig& c_;
  detail::AttentionRules rules_;
  const Axis& warpgroup_;
  Queue queries_;
  Queue keys_;
  Queue values_;
  Turns turns_;
  std::optional<Ref> staging_;
};

Kernel record_attention(const AttentionProblem& given, const AttentionConfig& config,
                        const DeclareVariant& declare) {
  const AttentionProblem problem = detail::checked(given, config);
  return record("attention", [&] {
    const detail::AttentionBatch batch(problem, config.warpgroups * rows);
    const AttentionVariant variant = declare ? detail::checked(declare()) : AttentionVariant();
    const Axis block = grid_axis("block", sm_count());
    const Axis warpgroup = warpgroup_axis("warpgroup", config.warpgroups + 1);
    when((block == 0) & (warpgroup == 0), [&] { batch.check_offsets(); });
    run_scoped([&](Scope& scope) {
      const Attention attention(scope, problem, config, variant, warpgroup);
      dynamic_scheduling_loop({batch.tile_count()}, [&](const LoopInfo& info) {
        const QueryTile tile = batch.tile(info.index[0]);
        // Only a variable-length batch has empty tiles, and the test would delay each tile's start.
        const auto run = [&] { attention.run(tile); };
        problem.packed ? when(tile.rows > 0, run) : run();
      });
    });
  });
}

}  // namespace

Kernel attention(const AttentionProblem& problem, const AttentionConfig& config,
                 const DeclareVariant& variant) {
  const auto build = [&](const AttentionConfig& c) {
    return record_attention(problem, c, variant);
  };
  if (!variant) return build(config);
  return detail::first_that_fits<AttentionConfig>(detail::with_leaner_defaults(problem, config),
                                                  build);
}

Kernel attention(const AttentionProblem& problem, const DeclareVariant& variant) {
  return attention(problem, default_attention_config(problem, variant != nullptr), variant);
}

}  // namespace inlay
