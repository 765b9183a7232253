// A work item of paged attention. It is not installed.
#pragma once

#include <array>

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

  /// For an ItemQueue.
  auto fields() {
    return std::array{&rows,
                      &sequence,
                      &stream,
                      &first_token,
                      &lengths.first_query,
                      &lengths.queries,
                      &lengths.keys,
                      &first_key,
                      &last_key,
                      &begin,
                      &end,
                      &part,
                      &parts};
  }

  Value is_thin(const PagedTiling& t) const {
    return t.c.thin_rows > 0 ? rows <= t.c.thin_rows : constant(boolean, false);
  }
  Value kv_head(const PagedTiling& t) const { return stream / (t.streams() / *t.p.kv_heads); }
  QueryRows query_rows(const PagedTiling& t, const AttentionVariant& variant) const;
  /// `count` rows from `first_row`, of an array that is laid out as q. Those past `rows` are left
  /// out.
  Elements rows_of(const PagedTiling& t, const Ref& array, const Value& first_row,
                   int64_t count) const;
  /// The same as [tokens, group, columns], if the tile has them all and `t.has_boxed_rows()`.
  Ref box_of(const PagedTiling& t, const Ref& array, const Value& first_row, int64_t count) const;
  /// Their heads.
  Value heads(const PagedTiling& t, const Value& first_row, int64_t count) const;
};

/// Each call loads the item afresh.
using LoadItem = std::function<PagedItem()>;

}  // namespace inlay::detail
