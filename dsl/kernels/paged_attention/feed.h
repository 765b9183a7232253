// How an item's queries, keys and values reach shared memory. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/item.h"

namespace inlay::detail {

class PagedFeed {
 public:
  using BlockAction = std::function<void(const Value& block)>;

  PagedFeed(Scope& scope, const PagedTiling& tiling, const PagedOperands& operands);

  /// The producer's work. `announce` runs while it waits for the page table.
  void load(const PagedItem& item, const Body& announce) const;
  /// That of a consumer for which the item has no rows.
  void pass_over(const PagedItem& item, const Body& each_block) const;
  /// The keys are a block ahead of the values, as they are used. `after` follows each such pair,
  /// and gets the block of the values: first of all, one less than `item.begin`.
  void in_order(const PagedItem& item, const BlockAction& keys_of, const BlockAction& values_of,
                const BlockAction& after) const;

  Queue queries;
  Queue keys;
  std::optional<Queue> values;  ///< A latent cache has none.
  /// An e4m3 cache lands here, and the converter fills the others.
  std::optional<Queue> raw_keys;
  std::optional<Queue> raw_values;

 private:
  void fetch(const PagedItem& item, const Ref& cache, const Value& block, const Queue& queue) const;
  void fetch_queries(const PagedItem& item) const;
  // A block's pieces have this many keys each, which lie in one page.
  int64_t piece() const;
  int64_t pieces() const { return t_.c.tile_keys / piece(); }
  int64_t run_blocks() const;
  Value place_of(const PagedItem& item, const Value& block) const;  // In `pages_`.

  const PagedTiling& t_;
  const PagedOperands& x_;
  Ref pages_;  // Of the pieces of two runs of blocks, since the values lag behind the keys.
};

}  // namespace inlay::detail
