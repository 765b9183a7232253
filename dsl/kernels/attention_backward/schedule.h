// The order of the backward pass's work items, and what each waits for. It is not installed.
#pragma once

#include "inlay/dsl/kernels/attention_backward/operands.h"

namespace inlay::detail {

/// An item waits only for items with lower tickets, which running CTAs have.
class BackwardSchedule {
 public:
  BackwardSchedule(const BackwardOperands& operands, const AttentionVariant& variant)
      : x_(operands), variant_(variant) {}

  Value tickets() const { return 2 * row_tickets() + key_tickets(); }
  /// Visits the ticket's item once it can start, unless its slot is empty.
  void visit(const Value& ticket, const std::function<void(const BackwardItem&)>& body) const;

 private:
  Value row_tickets() const { return (x_.arrays.batch * x_.p.heads * x_.query_pairs).as(i32); }
  Value key_tickets() const { return (x_.arrays.batch * *x_.p.kv_heads * x_.key_blocks).as(i32); }
  std::array<Value, 2> stream_and_slot(const Value& ticket, const Value& has_keys) const;
  void place(BackwardItem& item, const Value& stream, const Value& slot) const;
  void find_queries(BackwardItem& item) const;

  const BackwardOperands& x_;
  const AttentionVariant& variant_;
};

/// The keys from the first to the last that any query of a tile sees, for `count` tiles from
/// `first_tile`, each as [count]. The range is empty for a tile that sees none.
KeyRange seen_by_tiles(const parts::Visibility& sight, const Value& first_tile, int64_t count);

}  // namespace inlay::detail
