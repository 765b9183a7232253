// How the CTAs share out a batch whose lengths only the device knows. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/item.h"

namespace inlay::detail {

/// Every CTA makes the same plan by itself, so none waits for another.
class PagedPlan {
 public:
  /// CTAs past the last whole team get no share.
  PagedPlan(const PagedTiling& tiling, const PagedOperands& operands,
            const AttentionVariant& variant, const Value& ctas);
  /// Shared memory that holds the plan while an item is visited, which needs the registers.
  static Ref allocate_shelf(Scope& scope) { return scope.shared("plan", i32, {shelved_words}); }

  /// The planner calls this before all that follows.
  void make() const;
  /// If not, there are no tickets.
  Value is_valid() const { return all_blocks_.load() < infinity; }
  /// The first are shares, one for each CTA of a team or none, and the rest are whole tiles.
  Value tickets() const { return share_tickets() + whole_tiles_.load(); }
  /// A CTA's tickets rise, and its first is its own index.
  void for_each_item(const Ref& shelf, const Value& ticket,
                     const std::function<void(const PagedItem&)>& visit) const;

 private:
  struct Costs;
  static constexpr int64_t shelved_words = 16;

  Costs costs_of(const Lengths& lengths) const;
  Value is_dealt_whole(const Costs& costs) const;
  void for_each_chunk(const std::function<void(const Lengths&)>& visit) const;
  Value choose_share(const Value& units, const Value& heaviest) const;
  Value positions_of(const Costs& costs, const Value& is_share) const;
  void find(const Value& position, const Value& is_share) const;
  Value share_tickets() const { return select(shared_blocks_.load() > 0, ctas_, 0); }
  void while_shelved(const Ref& shelf, const Var& position, const Body& body) const;
  Value end_of_share(const Value& ticket) const;
  PagedItem locate(const Value& ticket, const Value& is_share, const Var& position) const;

  const PagedTiling& t_;
  const PagedOperands& x_;
  const AttentionVariant& variant_;
  Value ctas_;  // Those of whole teams.
  Var whole_tiles_;
  Var shared_blocks_;
  Var share_;  // In blocks.
  // Where the last search ended: a chunk's first sequence, and the cost of all before it.
  Var chunk_;
  Var before_chunk_;
  // The sequence that it found, and where its positions start and end.
  Var found_;
  Var before_found_;
  Var after_found_;
  Var all_blocks_;  // In f32.
};

}  // namespace inlay::detail
