// A CTA keeps a block's keys and values in shared memory, and their gradients in registers, while
// the tiles of queries stream past. The scores are transposed, so that the weights and their
// gradients are left operands as they lie in registers.
#include "inlay/dsl/kernels/attention_backward/key_block.h"

#include <numbers>

#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/math.h"
#include "inlay/runtime/core/target.h"

namespace inlay::detail {
namespace {

// Each consumer's half of the columns starts at a multiple of the swizzle.
Queue head_queue(Scope& scope, const char* name, const BackwardOperands& x, int64_t rows,
                 int64_t dim, int64_t stages, bool is_halved) {
  const int64_t swizzle = is_halved && padded(dim) % 128 != 0 ? 64 : head_swizzle;
  return {scope, name, x.p.dtype, {rows, padded(dim)}, {stages, backward_consumers, swizzle}};
}

// Of the queries and of d_out. A step is done with d_out sooner, so that is the first to lose one.
std::array<int64_t, 2> stages_that_fit(const BackwardOperands& x, int64_t most) {
  const int64_t key = padded(x.p.dim);
  const int64_t value = padded(*x.p.value_dim);
  const int64_t room =
      Target::shared_bytes - 3072 - QuerySums::shared_bytes(x) - 2 * x.block_keys() * (key + value);
  std::array stages{most, most};
  while (2 * step_rows * (stages[0] * key + stages[1] * value) > room)
    --stages[stages[0] > stages[1] ? 0 : 1];
  return stages;
}

Ref padded_rows(const Ref& matrix, const Value& number, int64_t count) {
  return matrix[{slice(max(number, 0).as(i64) * count, count),
                 slice(0, padded(matrix.shape().back()))}];
}

Value along_queries(const Ref& statistic) { return reshape(statistic.load(), {1, step_rows}); }

}  // namespace

KeyBlock::KeyBlock(Scope& scope, const BackwardOperands& x, const AttentionVariant& variant,
                   const Axis& warpgroup, int64_t stages)
    : x_(x),
      variant_(variant),
      consumer_(warpgroup),
      keys_(head_queue(scope, "keys", x, x.block_keys(), x.p.dim, 1, true)),
      values_(head_queue(scope, "values", x, x.block_keys(), *x.p.value_dim, 1, false)),
      queries_(head_queue(scope, "queries", x, step_rows, x.p.dim, stages_that_fit(x, stages)[0],
                          !x.splits_keys())),
      d_out_(head_queue(scope, "d_out", x, step_rows, *x.p.value_dim, stages_that_fit(x, stages)[1],
                        !x.splits_keys())),
      statistics_(scope, "statistics", f32, {2, step_rows}, {stages, backward_consumers}),
      query_sums_(scope, x, variant, warpgroup) {}

// The last tiles come first. Under a causal mask all blocks have those, so they are read together,
// and a block that waits for its turn does not wait long.
void KeyBlock::for_each_step(const BackwardItem& item,
                             const std::function<void(const QueryStep&, bool)>& body) const {
  const Var head(item.head * x_.group());
  const Var tile(item.end - 1);
  body({head.load(), tile.load()}, true);
  loop({1, (item.end - item.begin) * x_.group()}, [&](const Value&) {
    const Value wraps = x_.group() > 1 ? tile.load() == item.begin : constant(boolean, false);
    head += wraps.as(i32);
    tile.store(select(wraps, item.end, tile.load()) - 1);
    body({head.load(), tile.load()}, false);
  });
}

void KeyBlock::load(const BackwardItem& item) const {
  when(item.begin < item.end, [&] {
    for_each_step(item, [&](const QueryStep& step, bool is_first) {
      queries_.push(padded_rows(x_.queries_of(x_.q, item, step.head), step.tile, step_rows));
      statistics_.push(x_.slot_of(x_.statistics, item, step.head, step.tile));
      d_out_.push(padded_rows(x_.queries_of(x_.d_out, item, step.head), step.tile, step_rows));
      if (!is_first) return;
      // Their buffers are free only as the block before ends.
      values_.push(padded_rows(x_.keys_of(x_.v, item), item.number, x_.block_keys()));
      keys_.push(padded_rows(x_.keys_of(x_.k, item), item.number, x_.block_keys()));
    });
  });
}

// Where this consumer's keys start in the block.
Value KeyBlock::own_keys() const { return consumer_ * (x_.splits_keys() ? step_rows : 0); }

Ref KeyBlock::own_columns(const Ref& matrix, int64_t dim) const {
  if (x_.splits_keys()) return columns(matrix, dim);
  const int64_t half = padded(dim) / backward_consumers;
  return matrix[{whole, slice(consumer_ * half, half)}];
}

KeyBlock::Weights KeyBlock::weigh(const BackwardItem& item, const QueryStep& step,
                                  const Value& products, const Ref& offsets) const {
  const parts::Visibility sight(step.tile * step_rows, item.queries, item.keys, x_.p.causal,
                                variant_.window);
  const Value first_key = item.number * x_.block_keys() + own_keys().as(i32);
  const auto queries = [&] { return sight.position(iota({step_rows, 1}, 0)); };
  Scores scores{transpose(products) * *x_.p.scale, queries(), first_key + iota({1, step_rows}, 1),
                item.sequence, step.head};
  const std::optional<Value> slope =
      variant_.score ? std::optional(broadcast(variant_.slope(scores), products.shape()))
                     : std::nullopt;
  if (variant_.score) scores.values = broadcast(variant_.score(scores), products.shape());
  const Value exponents =
      variant_.score ? fma(transpose(scores.values), std::numbers::log2e, along_queries(offsets))
                     : fma(products, *x_.p.scale * std::numbers::log2e, along_queries(offsets));

  const Var weights(products);
  const auto take = [&](std::optional<Value> sees) {
    if (variant_.mask) sees = sees ? *sees & variant_.mask(scores) : variant_.mask(scores);
    const Value visible =
        sees ? select(transpose(broadcast(*sees, products.shape())), exponents, -infinity)
             : exponents;
    weights.store(exp2(visible, Precision::fast));
  };
  const auto sees_less = [&](const Value& query) {
    const KeyRange range = sight.keys_of(query);
    return (parts::first_of(range) > first_key) | (*range.last < first_key + (step_rows - 1));
  };
  const Value is_on_edge = variant_.window
                               ? reduce_max(broadcast(sees_less(queries()), {step_rows, 1}))
                               : sees_less(sight.position(constant(i32, 0)));
  when(
      ~is_on_edge, [&] { take(std::nullopt); },
      [&] { take(sight.mask(scores.query, first_key, step_rows)); });
  if (!slope) return {weights.load(), weights.load()};
  // A hidden key's slope may be anything.
  return {weights.load(), select(weights.load() == 0, 0, weights.load() * transpose(*slope))};
}

// Each stretch of arithmetic has a product of its own consumer to hide behind.
void KeyBlock::run_steps(const BackwardItem& item, const Ref& key_sums,
                         const Ref& value_sums) const {
  const Ref keys = keys_.front();
  const Slice own = slice(own_keys(), step_rows);
  const Ref values = values_.front()[own];
  const auto multiply = [&](Scope& scope, const Ref& a, const Ref& b, int64_t dim) {
    const Ref products = scope.accumulator(f32, {step_rows, step_rows});
    wgmma(products, columns(a, summed(dim)), columns(b, summed(dim)).transposed());
    return products;
  };
  for_each_step(item, [&](const QueryStep& step, bool is_first) {
    const Ref queries = queries_.front();
    const Ref d_out = d_out_.front();
    const Ref statistics = statistics_.front();
    const Var d_scores(full(x_.p.dtype, {step_rows, step_rows}, 0));
    run_scoped([&](Scope& scope) {
      const Ref products = multiply(scope, keys[own], queries, x_.p.dim);
      const Ref d_weights = multiply(scope, values, d_out, *x_.p.value_dim);
      const Weights weights = weigh(item, step, products.load(), statistics[0]);
      wgmma(value_sums, weights.values.as(x_.p.dtype), own_columns(d_out, *x_.p.value_dim));
      const Value excess = d_weights.load() - along_queries(statistics[1]);
      d_scores.store((weights.times_slope * excess).as(x_.p.dtype));
    });
    query_sums_.share(d_scores.load());
    statistics_.pop();
    const auto add_queries = [&] {
      wgmma(key_sums, d_scores.load(), own_columns(queries, x_.p.dim));
    };
    is_first ? add_queries()
             : query_sums_.add_earlier(item, keys, add_queries, [&] { d_out_.pop(); });
    query_sums_.set_earlier(step);
    wgmma_wait();
    if (is_first) d_out_.pop();
    queries_.pop();
  });
  values_.pop();
  query_sums_.add_earlier(item, keys, [] {}, [] {});
  keys_.pop();
}

void KeyBlock::store(const BackwardItem& item, const Ref& array, const Value& sums) const {
  const int64_t width = sums.shape().back();
  const Value first_key = max(item.number, 0).as(i64) * x_.block_keys() + own_keys();
  const Slice own = slice(consumer_ * (x_.splits_keys() ? 0 : width), width);
  x_.keys_of(array, item)[{slice(first_key, step_rows), own}].store(sums.as(x_.p.dtype));
}

void KeyBlock::multiply(const LoadBackwardItem& item) const {
  run_scoped([&](Scope& scope) {
    const auto sums_for = [&](int64_t dim) {
      return scope.accumulator(
          f32, {step_rows, x_.splits_keys() ? dim : padded(dim) / backward_consumers});
    };
    const Ref key_sums = sums_for(x_.p.dim);
    const Ref value_sums = sums_for(*x_.p.value_dim);
    const BackwardItem own = item();
    when(own.begin < own.end, [&] { run_steps(own, key_sums, value_sums); });
    const BackwardItem again = item();
    named_scope("store", [&] {
      store(again, x_.d_v, value_sums.load());
      store(again, x_.d_k, key_sums.load() * *x_.p.scale);
    });
    query_sums_.complete();
    semaphore_signal(x_.ended_of(BackwardPhase::multiply, again, again.head));
  });
}

}  // namespace inlay::detail
