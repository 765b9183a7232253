// A work item of paged attention, and how the producer passes it on. It is not installed.
#pragma once

#include "inlay/dsl/kernels/paged_attention/operands.h"
#include "inlay/dsl/pipelines/queue.h"

namespace inlay::detail {

/// Some blocks of keys, for one tile of one stream of a sequence. All are i32 scalars.
struct PagedItem {
  Value sequence;
  Value stream;
  Value first_token;  ///< Among the sequence's queries.
  Lengths lengths;
  Value rows;       ///< 0 if there is nothing to do.
  Value first_key;  ///< This and the next bound what the whole tile sees.
  Value last_key;
  Value begin;  ///< This item's blocks. There are none if the tile sees no key.
  Value end;
  /// A tile's keys may be split into parts, which consecutive teams of CTAs take.
  Value part;
  Value parts;

  Value kv_head(const PagedTiling& t) const { return stream / (t.streams() / *t.p.kv_heads); }
  QueryRows query_rows(const PagedTiling& t, const AttentionVariant& variant) const;
  /// `count` rows from `first_row`, of an array that is laid out as q. Those past `rows` are left
  /// out.
  Elements rows_of(const PagedTiling& t, const Ref& array, const Value& first_row,
                   int64_t count) const;
  /// Their heads.
  Value heads(const PagedTiling& t, const Value& first_row, int64_t count) const;
};

/// Consumers read an item's numbers when they need them, and hold none in registers meanwhile.
class ItemQueue {
 public:
  ItemQueue(Scope& scope, int64_t consumers);

  void push(const PagedItem& item) const;
  void close() const;
  /// Runs `body` for each item, until the queue is closed. Each call of its argument loads the item
  /// afresh.
  void take_all(const std::function<void(const std::function<PagedItem()>&)>& body) const;

 private:
  Queue queue_;
};

}  // namespace inlay::detail
