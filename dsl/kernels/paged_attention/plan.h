// How the CTAs share out a batch whose lengths only the device knows. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/item.h"

namespace inlay::detail {

/// Every CTA makes the same plan by itself, so none waits for another.
class PagedPlan {
 public:
  /// `ctas` is a multiple of the team.
  PagedPlan(const PagedTiling& tiling, const PagedOperands& operands,
            const AttentionVariant& variant, const Value& ctas);

  /// If not, there are no tickets.
  Value is_valid() const { return is_valid_; }
  /// The first are shares, at most one for each CTA, and the rest are whole tiles.
  Value tickets() const { return share_tickets_ + whole_tiles_; }
  /// A CTA's tickets rise, and its first is its own index.
  void for_each_item(const Value& ticket, const std::function<void(const PagedItem&)>& visit) const;

 private:
  struct Costs;

  Costs costs_of(const Lengths& lengths) const;
  Value is_dealt_whole(const Costs& costs) const;
  void for_each_chunk(const std::function<void(const Lengths&)>& visit) const;
  Value choose_share(const Value& units, const Value& heaviest) const;
  std::array<Value, 2> find(const Value& position, const Value& is_share) const;
  Value end_of_share(const Value& ticket) const;
  PagedItem locate(const Value& ticket, const Value& is_share, const Var& position) const;

  const PagedTiling& t_;
  const PagedOperands& x_;
  const AttentionVariant& variant_;
  Value ctas_;
  Value all_blocks_;  // In f32.
  Value is_valid_;
  Value shared_blocks_;
  Value share_;  // In blocks.
  Value share_tickets_;
  Value whole_tiles_;
  // Where the last search ended: a chunk's first sequence, and the cost of all before it.
  Var chunk_;
  Var before_chunk_;
};

}  // namespace inlay::detail
