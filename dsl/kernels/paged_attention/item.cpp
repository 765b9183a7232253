#include "inlay/dsl/kernels/paged_attention/item.h"

#include "inlay/dsl/array.h"

namespace inlay::detail {
namespace {

Value row_numbers(const Value& first_row, int64_t count) {
  return (first_row.as(i32) + iota({count})).as(u32);
}

}  // namespace

QueryRows PagedItem::query_rows(const PagedTiling& t, const AttentionVariant& variant) const {
  return {{first_token, lengths.queries, lengths.keys, t.p.causal, variant.window},
          sequence,
          stream * t.group,
          t.group,
          rows - 1};
}

Elements PagedItem::rows_of(const PagedTiling& t, const Ref& array, const Value& first_row,
                            int64_t count) const {
  const Value row = row_numbers(first_row, count);
  const Value token = lengths.first_query + first_token + (row / t.group).as(i32);
  return {array, {select(row < rows.as(u32), token, -1), heads(t, first_row, count)}};
}

Ref PagedItem::box_of(const PagedTiling& t, const Ref& array, const Value& first_row,
                      int64_t count) const {
  const Value token = (lengths.first_query + first_token).as(u32) + first_row.as(u32) / t.group;
  return array[{slice(token, count / t.group), slice(stream.as(u32) * t.group, t.group)}];
}

Value PagedItem::heads(const PagedTiling& t, const Value& first_row, int64_t count) const {
  return stream * t.group + (row_numbers(first_row, count) % t.group).as(i32);
}

}  // namespace inlay::detail
