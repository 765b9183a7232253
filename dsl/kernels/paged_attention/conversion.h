// How an e4m3 cache becomes the f16 that the tensor cores multiply. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/feed.h"

namespace inlay::detail {

class CacheConversion {
 public:
  CacheConversion(const PagedTiling& tiling, const PagedOperands& operands, const PagedFeed& feed)
      : t_(tiling), x_(operands), feed_(feed) {}

  /// The work of the converter, which stands between the producer and the consumers. It leaves a
  /// thin item's keys to the consumer.
  void run(const PagedItem& item) const;
  /// A block of those as a left operand. Its columns are in the order of the queries'.
  Value widened_keys(const Ref& raw) const;
  /// What makes the products of the converted keys and queries true.
  Value key_factor(const PagedItem& item) const;

 private:
  Value lift(const PagedItem& item) const;
  void convert_queries(const PagedItem& item, const Ref& stage) const;
  Value reordered(const Value& tile) const;

  const PagedTiling& t_;
  const PagedOperands& x_;
  const PagedFeed& feed_;
};

}  // namespace inlay::detail
