// The consumers of a cache of keys and values. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/conversion.h"
#include "inlay/dsl/kernels/paged_attention/results.h"
#include "inlay/dsl/pipelines/turns.h"

namespace inlay::detail {

struct PagedConsumer {
  void run(const LoadItem& item) const;

  const PagedTiling& t;
  const AttentionRules& rules;
  const PagedFeed& feed;
  const std::optional<CacheConversion>& conversion;
  const std::optional<Turns>& turns;
  const PagedResults& results;
};

}  // namespace inlay::detail
