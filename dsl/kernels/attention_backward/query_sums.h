// How a block of keys adds to d_q. It is not installed.
#pragma once

#include "inlay/dsl/control.h"
#include "inlay/dsl/kernels/attention_backward/operands.h"
#include "inlay/dsl/ring.h"

namespace inlay::detail {

/// A tile of queries of one head.
struct QueryStep {
  Value head;
  Value tile;
};

/// Each consumer takes half the columns, for which it needs the other's gradients of the scores.
/// It takes those of the step before, and so seldom waits for them.
class QuerySums {
 public:
  QuerySums(Scope& scope, const BackwardOperands& operands, const AttentionVariant& variant,
            const Axis& warpgroup);
  static int64_t shared_bytes(const BackwardOperands& x);

  /// This consumer's gradients of a step's scores, as [keys, queries].
  void share(const Value& d_scores) const;
  /// Follows each step.
  void set_earlier(const QueryStep& step) const;
  /// Adds that step's part. `meanwhile` starts a product that runs while the part is stored, and
  /// `after_earlier` runs once all the products from before this call are done.
  void add_earlier(const BackwardItem& item, const Ref& keys, const Body& meanwhile,
                   const Body& after_earlier) const;
  /// Waits until all has been added.
  void complete() const;

 private:
  Value take_turn(const BackwardItem& item) const;

  const BackwardOperands& x_;
  const AttentionVariant& variant_;
  Value consumer_;
  StageRing ring_;
  Ref d_scores_;
  Ref staging_;
  Var steps_;  // That have ended. It wraps after two laps of the ring.
  Var head_;
  Var tile_;
  Var held_turn_;  // Or -1.
};

}  // namespace inlay::detail
