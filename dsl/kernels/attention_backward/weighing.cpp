// A variant sees its scores by query and key, as in the forward pass. Transposing moves nothing.
#include "inlay/dsl/kernels/attention_backward/weighing.h"

#include <numbers>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

Value positions(const parts::Visibility& sight, int64_t count) {
  return sight.position(iota({count, 1}, 0));
}

// `sees` is by query and key.
Value hidden_unless(const Value& sees, const Value& exponents) {
  return select(transpose(broadcast(sees, {exponents.shape()[1], step_rows})), exponents,
                -infinity);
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

parts::Visibility Weighing::sight_of(const BackwardItem& item, const QueryStep& step,
                                     int64_t first_row) const {
  return {step.tile * step_rows + first_row, item.queries, item.keys, p_.causal, variant_.window};
}

Value Weighing::is_on_edge(const QueryStep& step) const {
  if (!variant_.window) return step.tile < first_whole_tile_;
  const BackwardItem item = item_();
  const parts::Visibility sight = sight_of(item, step, 0);
  const KeyRange seen = sight.keys_of(positions(sight, step_rows));
  const Value first = first_key_(item);
  const Value sees_less = (parts::first_of(seen) > first) | (*seen.last < first + (step_rows - 1));
  return reduce_max(broadcast(sees_less, {step_rows, 1}));
}

// By query and key.
Value Weighing::edge_mask(const QueryStep& step, int64_t first_row, int64_t count) const {
  const BackwardItem item = item_();
  const parts::Visibility sight = sight_of(item, step, first_row);
  if (variant_.window) return sight.mask(positions(sight, count), first_key_(item), step_rows);
  // A thread has two keys and many queries, so it is cheaper to ask which queries see a key.
  const Value key = first_key_(item) + iota({1, step_rows}, 1);
  const Value first_to_see = p_.causal ? key - sight.position(constant(i32, 0)) : key * 0;
  return iota({count, step_rows}, 0) >= select(key < item.keys, first_to_see, count);
}

Weighing::Weights Weighing::weigh(const QueryStep& step, int64_t first_row, const Value& products,
                                  const Value& offsets, const Value& is_on_edge) const {
  const int64_t count = products.shape().back();
  Value exponents = fma(products, *p_.scale * std::numbers::log2e, offsets);
  std::optional<Value> slope;
  if (variant_.score || variant_.mask) {
    const BackwardItem item = item_();
    Scores scores{transpose(products) * *p_.scale,
                  positions(sight_of(item, step, first_row), count),
                  first_key_(item) + iota({1, step_rows}, 1), item.sequence, step.head};
    if (variant_.score) {
      slope = transpose(broadcast(variant_.slope(scores), {count, step_rows}));
      scores.values = broadcast(variant_.score(scores), {count, step_rows});
      exponents = fma(transpose(scores.values), std::numbers::log2e, offsets);
    }
    if (variant_.mask) exponents = hidden_unless(variant_.mask(scores), exponents);
  }

  // With the exponentials in each arm, the assembler cannot move what follows above them.
  const Var seen(products);
  const auto take = [&](const Value& x) { seen.store(exp2(x, Precision::fast)); };
  when(
      ~is_on_edge, [&] { take(exponents); },
      [&] { take(hidden_unless(edge_mask(step, first_row, count), exponents)); });
  const Value weights = seen.load();
  // A hidden key's slope may be anything.
  return {weights.as(p_.dtype), slope ? select(weights == 0, 0, weights * *slope) : weights};
}

}  // namespace inlay::detail
