// On the tensor cores a NaN survives its weight of zero. Here a few keys meet one query at a time,
// or a few queries one key, and a pair that is hidden is left out.
//
// When training diverges, all gradients are NaN, and rightly. That has to be found out quickly.
#include "inlay/dsl/kernels/attention_backward/pairwise.h"

#include <numbers>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/indexed.h"
#include "inlay/dsl/kernels/attention/fallback.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

constexpr Along each_row{.dim = 1, .keep_dim = true};

Ref rows_of(const Ref& matrix, const Value& first, int64_t count) {
  return padded_rows(matrix, max(first, 0).as(i64), count);
}

// Some queries of a head, and their negated statistics as [count, 1].
struct Queries {
  Queries(const BackwardOperands& x, const BackwardItem& item, const QueryStep& step,
          const Value& row, int64_t count)
      : head(step.head), first(step.tile * step_rows + row.as(i32)) {
    const auto statistic = [&](int64_t kind) {
      const Ref all = at_slot(x.statistics, x.slot_of(item, step))[kind];
      return reshape(all[slice(row, count)].load(), {count, 1});
    };
    q = rows_of(x.queries_of(x.q, item, head), first, count);
    d_out = rows_of(x.queries_of(x.d_out, item, head), first, count);
    offsets = statistic(0);
    means = statistic(1);
  }

  Value is_empty() const { return offsets == -infinity; }
  // Whether its gradient is NaN or infinite, whichever keys it sees.
  Value is_spoilt() const { return ~is_empty() & ~(is_finite(offsets) & is_finite(means)); }

  Value head;
  Value first;
  Ref q;
  Ref d_out;
  Value offsets;
  Value means;
};

// Each is [count, 1], by query or by key.
struct Pairs {
  Value are_seen;
  Value weights;
  Value d_scores;

  // Adds what the seen ones give with a row of the other side.
  void add(const Var& sums, const Value& factors, const Ref& row) const {
    sums += select(are_seen, factors * row.load().as(f32), 0);
  }
};

// Either the queries or the keys are just one.
Pairs pair_up(const BackwardOperands& x, const AttentionVariant& variant, const BackwardItem& item,
              const Queries& queries, const Value& first_key, int64_t keys) {
  const int64_t rows = queries.offsets.shape().front();
  const auto turned = [&](const Value& tile) { return keys > 1 ? transpose(tile) : tile; };
  const auto multiply = [&](const Ref& own, const Ref& array) {
    const Value other =
        rows_of(x.keys_of(array, item, queries.head / x.group()), first_key, keys).load().as(f32);
    return turned(sum(own.load().as(f32) * other, each_row));
  };
  const parts::Visibility sight(queries.first, item.queries, item.keys, x.p.causal, variant.window);
  Scores scores{multiply(queries.q, x.k) * *x.p.scale, sight.position(iota({rows, 1}, 0)),
                first_key + iota({1, keys}, 1), item.sequence, queries.head};
  const Value slopes = variant.score ? variant.slope(scores) : constant(f32, 1);
  if (variant.score) scores.values = broadcast(variant.score(scores), {rows, keys});
  Value sees = sight.mask(scores.query, first_key, keys) & ~queries.is_empty() &
               ~(scores.values == -infinity);
  if (variant.mask) sees = sees & variant.mask(scores);
  const Value weights =
      exp2(fma(scores.values, std::numbers::log2e, queries.offsets), Precision::fast);
  const Value excess = multiply(queries.d_out, x.v) + queries.means;
  return {turned(sees), turned(weights), turned(weights * slopes * excess)};
}

}  // namespace

void redo_keys(const BackwardOperands& x, const AttentionVariant& variant, const BackwardItem& item,
               const Value& first_key, const std::array<Slice, 2>& columns) {
  const int64_t count = slow_path_rows(x.p.dim, *x.p.value_dim);
  loop({first_key, min(first_key + step_rows, item.keys), count}, [&](const Value& index) {
    const Value first = index.as(i32);
    const auto own = [&](const Ref& array, size_t which) {
      return rows_of(x.keys_of(array, item, item.head), first, count)[{whole, columns.at(which)}];
    };
    const Var d_k(full(f32, own(x.d_k, 0).shape(), 0));
    const Var d_v(full(f32, own(x.d_v, 1).shape(), 0));
    // What came out finite is right, and a sum that is no longer finite stays so.
    const Value was_d_k_bad = ~is_finite(own(x.d_k, 0).load().as(f32));
    const Value was_d_v_bad = ~is_finite(own(x.d_v, 1).load().as(f32));
    const auto is_open = [&] {
      return reduce_max(was_d_k_bad & is_finite(d_k.load())) |
             reduce_max(was_d_v_bad & is_finite(d_v.load()));
    };
    const auto add_tile = [&](const QueryStep& step) {
      loop(min(item.queries - step.tile * step_rows, step_rows), [&](const Value& row) {
        const Queries query(x, item, step, row, 1);
        const Pairs pairs = pair_up(x, variant, item, query, first, count);
        pairs.add(d_k, pairs.d_scores, query.q[{whole, columns[0]}]);
        pairs.add(d_v, pairs.weights, query.d_out[{whole, columns[1]}]);
      });
    };
    // The tiles with spoilt queries come first, and the last of those, which see the most.
    const Value tiles = item.end - item.begin;
    const Value steps = tiles * x.group();
    const Var done(constant(i32, 0));
    while_loop([&] { return (done.load() < 2 * steps) & is_open(); },
               [&] {
                 const Value number = done.load() % steps;
                 const QueryStep step{item.head * x.group() + number % x.group(),
                                      item.end - 1 - number / x.group()};
                 const Queries all(x, item, step, constant(i32, 0), step_rows);
                 when(reduce_max(all.is_spoilt()) == (done.load() < steps),
                      [&] { add_tile(step); });
                 done += 1;
               });
    Elements(own(x.d_k, 0)).where(was_d_k_bad).store((d_k.load() * *x.p.scale).as(x.p.dtype));
    Elements(own(x.d_v, 1)).where(was_d_v_bad).store(d_v.load().as(x.p.dtype));
  });
}

void redo_queries(const BackwardOperands& x, const AttentionVariant& variant,
                  const BackwardItem& item, const Value& tile) {
  const int64_t count = slow_path_rows(x.p.dim, *x.p.value_dim);
  const QueryStep step{item.head, tile};
  loop({0, min(item.queries - tile * step_rows, step_rows), count}, [&](const Value& row) {
    const Queries queries(x, item, step, row, count);
    const Ref d_q = rows_of(x.queries_of(x.d_q, item, item.head), queries.first, count);
    const Value is_in_doubt = ~is_finite(d_q.load().as(f32)) & ~queries.is_spoilt();
    when(reduce_max(is_in_doubt), [&] {
      const parts::Visibility sight(queries.first, item.queries, item.keys, x.p.causal,
                                    variant.window);
      const KeyRange each = sight.keys_of(sight.position(iota({count, 1}, 0)));
      const auto of_any = [&](const Value& key, int64_t otherwise) {
        return select(queries.is_empty(), otherwise, key);
      };
      const Var sums(full(f32, d_q.shape(), 0));
      loop({reduce_min(of_any(parts::first_of(each), INT32_MAX)),
            reduce_max(of_any(*each.last, -1)) + 1},
           [&](const Value& key) {
             const Pairs pairs = pair_up(x, variant, item, queries, key.as(i32), 1);
             pairs.add(sums, pairs.d_scores,
                       rows_of(x.keys_of(x.k, item, item.head / x.group()), key.as(i32), 1));
           });
      d_q.store((sums.load() * *x.p.scale).as(x.p.dtype));
    });
  });
}

}  // namespace inlay::detail
