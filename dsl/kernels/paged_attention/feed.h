// How an item's queries, keys and values reach shared memory. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/item.h"

namespace inlay::detail {

class PagedFeed {
 public:
  PagedFeed(Scope& scope, const PagedTiling& tiling, const PagedOperands& operands);

  /// The producer's work.
  void load(const PagedItem& item) const;
  /// The converter's, which stands between the producer and the consumers of an e4m3 cache.
  void convert(const PagedItem& item) const;
  /// That of a consumer for which the item has no rows.
  void pass_over(const PagedItem& item) const;
  /// What makes the products of such a cache's keys and the converted queries true.
  std::optional<Value> key_factor(const PagedItem& item) const;

  Queue queries;
  Queue keys;
  std::optional<Queue> values;  ///< A latent cache has none.

 private:
  using BlockAction = std::function<void(const Value& block)>;

  void in_order(const PagedItem& item, const BlockAction& keys_of, const BlockAction& values_of,
                const Body& the_queries) const;
  Value copy_pages(const PagedItem& item, const Ref& cache, const Value& first_key,
                   const Queue& queue) const;
  Value gather_rows(const PagedItem& item, const Ref& cache, const Value& first_key,
                    const Queue& queue) const;
  Value lift(const PagedItem& item) const;

  const PagedTiling& t_;
  const PagedOperands& x_;
  std::optional<Queue> raw_keys_;
  std::optional<Queue> raw_values_;
};

}  // namespace inlay::detail
