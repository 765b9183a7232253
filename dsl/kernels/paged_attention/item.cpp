#include "inlay/dsl/kernels/paged_attention/item.h"

#include <array>

#include "inlay/dsl/array.h"

namespace inlay::detail {
namespace {

constexpr int64_t item_words = 16;

auto fields_of(auto& item) {
  return std::array{&item.sequence,
                    &item.stream,
                    &item.first_token,
                    &item.lengths.first_query,
                    &item.lengths.queries,
                    &item.lengths.keys,
                    &item.rows,
                    &item.first_key,
                    &item.last_key,
                    &item.begin,
                    &item.end,
                    &item.part,
                    &item.parts};
}

PagedItem load_item(const Ref& words) {
  PagedItem item;
  int64_t word = 0;
  for (Value* field : fields_of(item)) *field = words[word++].load();
  return item;
}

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

Value PagedItem::heads(const PagedTiling& t, const Value& first_row, int64_t count) const {
  return stream * t.group + (row_numbers(first_row, count) % t.group).as(i32);
}

ItemQueue::ItemQueue(Scope& scope, int64_t consumers)
    : queue_(scope, "items", i32, {item_words}, {.stages = 4, .consumers = consumers}) {}

void ItemQueue::push(const PagedItem& item) const {
  const Value place = iota({item_words});
  Value words = full(i32, {item_words}, 0);
  int64_t word = 0;
  for (const Value* field : fields_of(item)) words = select(place == word++, *field, words);
  queue_.push_with([&](const Ref& stage, const Barrier& filled) {
    stage.store(words);
    filled.arrive();
  });
}

void ItemQueue::close() const {
  queue_.push_with([&](const Ref& stage, const Barrier& filled) {
    stage.store(0);
    filled.arrive();
  });
}

void ItemQueue::take_all(const std::function<void(const std::function<PagedItem()>&)>& body) const {
  while_loop([&] { return load_item(queue_.front()).rows > 0; },
             [&] {
               const Ref words = queue_.front();
               body([&] { return load_item(words); });
               queue_.pop();
             });
}

}  // namespace inlay::detail
