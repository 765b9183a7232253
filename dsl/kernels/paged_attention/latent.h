// The consumers of a latent cache, whose output is too wide for one warpgroup. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/feed.h"
#include "inlay/dsl/kernels/paged_attention/results.h"

namespace inlay::detail {

/// A scorer computes each block's weights, and two holders multiply them by half the values each.
/// So one block's softmax runs beside the products of the block before.
class LatentConsumers {
 public:
  LatentConsumers(Scope& scope, const PagedTiling& tiling, const AttentionRules& rules,
                  const PagedFeed& feed);

  void score(const LoadItem& item) const;
  void hold(const LoadItem& item, const PagedResults& results, const Value& holder) const;

 private:
  const PagedTiling& t_;
  const AttentionRules& rules_;
  const PagedFeed& feed_;
  Queue weights_;
  Ref factors_;  // They go with the weights: a block's decay, or after the last its RowTotals.
};

}  // namespace inlay::detail
