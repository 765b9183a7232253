// The backward pass's products, for one block of keys. It is not installed.
#pragma once

#include "inlay/dsl/kernels/attention_backward/operands.h"
#include "inlay/dsl/kernels/attention_backward/query_sums.h"
#include "inlay/dsl/kernels/attention_backward/weighing.h"
#include "inlay/dsl/pipelines/queue.h"

namespace inlay::detail {

class KeyBlock {
 public:
  /// With up to `stages`, 1 or 2, tiles of queries on their way.
  KeyBlock(Scope& scope, const BackwardOperands& operands, const AttentionVariant& variant,
           const Axis& warpgroup, int64_t stages);

  /// The producer's work.
  void load(const BackwardItem& item) const;
  /// The consumers'.
  void multiply(const LoadBackwardItem& item) const;

 private:
  Value own_keys() const;
  Ref own_columns(const Ref& matrix, int64_t dim) const;
  Value differentiate(const Weighing& weighing, const QueryStep& step, const Value& stage,
                      const Ref& keys, const Ref& values, const Ref& value_sums) const;
  void run_steps(const LoadBackwardItem& item, const Ref& key_sums, const Ref& value_sums) const;
  void store(const BackwardItem& item, const Ref& array, const Value& sums) const;
  void redo(const BackwardItem& item) const;

  const BackwardOperands& x_;
  const AttentionVariant& variant_;
  Value consumer_;
  Queue keys_;
  Queue values_;
  int64_t stages_;
  StageRing ring_;
  Ref queries_;
  Ref d_out_;
  Ref statistics_;
  Var loaded_;  // The producer's steps. With 1 or 2 stages, a count may wrap.
  QuerySums query_sums_;
};

}  // namespace inlay::detail
