#include "inlay/dsl/parts/masking.h"

#include <fmt/ranges.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"

namespace inlay::parts {

Visibility::Visibility(const Term& first_row, const Term& queries, const Term& keys, bool causal,
                       Window window)
    : causal_(causal),
      window_(std::move(window)),
      last_key_(keys.integer("a length", i32) - 1),
      first_query_(
          (first_row.integer("a row") + keys.integer("a length") - queries.integer("a length"))
              .as(i32)) {}

// The rows of a tile that overhang its sequence get the last query's window.
KeyRange Visibility::keys_of(const Value& query) const {
  const auto inside = [&] { return min(query.as(i32), last_key_); };
  const KeyRange range = window_ ? window_(inside()) : KeyRange();
  const Value last = causal_ ? inside() : last_key_;
  return {range.first ? std::optional(max(*range.first, 0)) : std::nullopt,
          range.last ? min(*range.last, last) : last};
}

Value Visibility::sees_any(const Value& query) const {
  const KeyRange range = keys_of(query);
  return first_of(range) <= *range.last;
}

Value Visibility::mask(const Value& queries, const Term& first_key, int64_t count,
                       Here here) const {
  const detail::CalledFrom caller(here);
  const Shape shape = queries.shape();
  if (shape.size() != 2 || shape[1] != 1)
    fail_recording(fmt::format("a mask takes queries of [rows, 1], not {}", shape));
  const Value first = first_key.integer("a key", i32);
  const KeyRange range = keys_of(queries);
  const Value column = iota({shape[0], count}, 1);
  const Value is_early_enough = column <= max(*range.last, -1) - first;
  return range.first ? is_early_enough & (column >= *range.first - first) : is_early_enough;
}

KeyRange Visibility::seen_by_any(const Value& first_query, const Value& last_query) const {
  if (!window_) return keys_of(last_query);
  const KeyRange top = keys_of(first_query);
  const KeyRange bottom = keys_of(last_query);
  return {min(first_of(top), first_of(bottom)), max(*top.last, *bottom.last)};
}

KeyRange Visibility::seen_by_all(const Value& first_query, const Value& last_query) const {
  if (!window_) return keys_of(first_query);
  const KeyRange top = keys_of(first_query);
  const KeyRange bottom = keys_of(last_query);
  return {max(first_of(top), first_of(bottom)), min(*top.last, *bottom.last)};
}

Value Visibility::contradicts(const Value& queries, const KeyRange& by_any,
                              const KeyRange& by_all) const {
  const auto is_outside = [](const KeyRange& part, const KeyRange& range) {
    return (first_of(part) <= *part.last) &
           ((first_of(part) < first_of(range)) | (*part.last > *range.last));
  };
  const KeyRange own = keys_of(queries);
  return is_outside(own, by_any) | is_outside(by_all, own);
}

}  // namespace inlay::parts
