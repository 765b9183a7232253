// The weights of the forward pass again, from the products and the lse. It is not installed.
#pragma once

#include "inlay/dsl/kernels/attention_backward/operands.h"

namespace inlay::detail {

/// For a consumer's keys of one item. Tiles are [keys, queries].
class Weighing {
 public:
  struct Weights {
    Value values;       ///< In the operands' type.
    Value times_slope;  ///< In f32.
  };

  /// `first_key` gives the first of them in its sequence.
  Weighing(const AttentionProblem& problem, const AttentionVariant& variant,
           const LoadBackwardItem& item,
           const std::function<Value(const BackwardItem&)>& first_key);

  /// `offsets` are the first of the queries' statistics, as [1, queries].
  Weights weigh(const QueryStep& step, const Value& products, const Value& offsets,
                const Value& is_on_edge) const;
  /// Whether a query of the tile may not see all the keys.
  Value is_on_edge(const QueryStep& step) const;

 private:
  parts::Visibility sight_of(const BackwardItem& item, const QueryStep& step) const;
  Value edge_mask(const QueryStep& step) const;
  Weights weigh_with_slope(const QueryStep& step, const Value& exponents, const Value& slope,
                           const Value& is_on_edge) const;

  const AttentionProblem& p_;
  const AttentionVariant& variant_;
  const LoadBackwardItem& item_;
  std::function<Value(const BackwardItem&)> first_key_;
  Value first_whole_tile_;  // Without a window, it and those after it see all the keys.
};

}  // namespace inlay::detail
