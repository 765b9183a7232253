// A variant sees its scores by query and key, as in the forward pass. Transposing moves nothing.
#include "inlay/dsl/kernels/attention_backward/weighing.h"

#include <numbers>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

Value positions(const parts::Visibility& sight) { return sight.position(iota({step_rows, 1}, 0)); }

Value by_key(const Value& by_query) {
  return transpose(broadcast(by_query, {step_rows, step_rows}));
}

}  // namespace

Weighing::Weighing(const AttentionProblem& problem, const AttentionVariant& variant,
                   const LoadBackwardItem& item,
                   const std::function<Value(const BackwardItem&)>& first_key)
    : p_(problem), variant_(variant), item_(item), first_key_(first_key) {
  const BackwardItem own = item();
  const Value last_key = first_key(own) + (step_rows - 1);
  const Value first_row = p_.causal ? max(last_key + own.queries - own.keys, 0) : constant(i32, 0);
  first_whole_tile_ = select(last_key < own.keys, ceil_div(first_row, step_rows), INT32_MAX);
}

parts::Visibility Weighing::sight_of(const BackwardItem& item, const QueryStep& step) const {
  return {step.tile * step_rows, item.queries, item.keys, p_.causal, variant_.window};
}

Value Weighing::is_on_edge(const QueryStep& step) const {
  if (!variant_.window) return step.tile < first_whole_tile_;
  const BackwardItem item = item_();
  const parts::Visibility sight = sight_of(item, step);
  const KeyRange seen = sight.keys_of(positions(sight));
  const Value first = first_key_(item);
  const Value sees_less = (parts::first_of(seen) > first) | (*seen.last < first + (step_rows - 1));
  return reduce_max(broadcast(sees_less, {step_rows, 1}));
}

Value Weighing::edge_mask(const QueryStep& step) const {
  const BackwardItem item = item_();
  const parts::Visibility sight = sight_of(item, step);
  if (variant_.window) return by_key(sight.mask(positions(sight), first_key_(item), step_rows));
  // A thread has two keys and many queries, so it is cheaper to ask which queries see a key.
  const Value key = first_key_(item) + iota({1, step_rows}, 1);
  const Value first_to_see = p_.causal ? key - sight.position(constant(i32, 0)) : key * 0;
  return by_key(iota({step_rows, step_rows}, 0) >=
                select(key < item.keys, first_to_see, step_rows));
}

Weighing::Weights Weighing::weigh(const QueryStep& step, const Value& products,
                                  const Value& offsets, const Value& is_on_edge) const {
  Value exponents = fma(products, *p_.scale * std::numbers::log2e, offsets);
  if (variant_.score || variant_.mask) {
    const BackwardItem item = item_();
    Scores scores{transpose(products) * *p_.scale, positions(sight_of(item, step)),
                  first_key_(item) + iota({1, step_rows}, 1), item.sequence, step.head};
    const Value slope = variant_.score ? by_key(variant_.slope(scores)) : Value();
    if (variant_.score) {
      scores.values = broadcast(variant_.score(scores), {step_rows, step_rows});
      exponents = fma(by_key(scores.values), std::numbers::log2e, offsets);
    }
    if (variant_.mask) exponents = select(by_key(variant_.mask(scores)), exponents, -infinity);
    if (variant_.score) return weigh_with_slope(step, exponents, slope, is_on_edge);
  }

  // With the exponentials in each arm, the assembler cannot move what follows above them.
  const Var seen(products);
  const auto take = [&](const Value& x) { seen.store(exp2(x, Precision::fast)); };
  when(
      ~is_on_edge, [&] { take(exponents); },
      [&] { take(select(edge_mask(step), exponents, -infinity)); });
  return {seen.load().as(p_.dtype), seen.load()};
}

// The edge is masked last, since there are no registers to take both tiles in f32 past a branch.
Weighing::Weights Weighing::weigh_with_slope(const QueryStep& step, const Value& exponents,
                                             const Value& slope, const Value& is_on_edge) const {
  const Value all = exp2(exponents, Precision::fast);
  const Var weights(all.as(p_.dtype));
  // A hidden key's slope may be anything.
  const Var times_slope(select(all == 0, 0, all * slope));
  when(is_on_edge, [&] {
    const Value sees = edge_mask(step);
    for (const Var& tile : {weights, times_slope}) tile.store(select(sees, tile.load(), 0));
  });
  return {weights.load(), times_slope.load()};
}

}  // namespace inlay::detail
