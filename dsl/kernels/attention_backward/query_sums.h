// How a block of keys adds to d_q. It is not installed.
#pragma once

#include "inlay/dsl/control.h"
#include "inlay/dsl/kernels/attention_backward/operands.h"
#include "inlay/dsl/scope.h"

namespace inlay::detail {

/// Each consumer takes half the columns, for which it needs the other's gradients of the scores.
/// It takes those of the step before, and so seldom waits for them. A consumer shares a step only
/// when it is done with the one before, so two buffers need no barrier to free them.
class QuerySums {
 public:
  QuerySums(Scope& scope, const BackwardOperands& operands, const AttentionVariant& variant,
            const Axis& warpgroup);
  /// Of the columns of the keys that are multiplied at a time.
  static int64_t piece_width(const BackwardOperands& x);
  static int64_t shared_bytes(const BackwardOperands& x);

  /// Adds the part of the step before. `meanwhile` starts a product that runs while the part is
  /// stored, and `beside` makes other stores, which then need no fence of their own.
  void add_earlier(const LoadBackwardItem& item, const Ref& keys, const Body& meanwhile,
                   const Body& beside) const;
  /// This consumer's gradients of a step's scores, as [keys, queries]. Unless the step is an item's
  /// first, it has to have begun `add_earlier`.
  void share(const BackwardItem& item, const QueryStep& step, const Value& d_scores) const;
  /// How many have been shared.
  Value steps() const { return steps_.load(); }
  /// Waits until all has been added.
  void complete() const;

 private:
  Value own_turn(const BackwardItem& item) const;
  void take_turn(const Value& turn) const;

  const BackwardOperands& x_;
  const AttentionVariant& variant_;
  Value consumer_;
  Barrier shared_;
  Ref d_scores_;
  Ref staging_;
  Var steps_;
  Var slot_;       // Of the last step.
  Var held_turn_;  // Or -1.
};

}  // namespace inlay::detail
