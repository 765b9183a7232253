// Which keys the queries of a tile see, by a causal mask and a window.
#pragma once

#include <functional>
#include <optional>

#include "inlay/dsl/value.h"

namespace inlay {

/// The keys from `first` to `last`. One that is left out is no limit.
struct KeyRange {
  std::optional<Value> first{};
  std::optional<Value> last{};
};

namespace parts {

/// Positions are i32, and it converts those that it is given. Every range that it returns has a
/// last, and lies within the sequence unless it is empty.
class Visibility {
 public:
  using Window = std::function<KeyRange(const Value& query)>;

  /// For the tile that starts at `first_row` of a sequence's queries. The last query is where the
  /// last key is.
  Visibility(const Term& first_row, const Term& queries, const Term& keys, bool causal,
             Window window = {});

  /// Of a row of the tile.
  Value position(const Value& row) const { return first_query_ + row.as(i32); }

  /// Of a scalar or a tile of queries.
  KeyRange keys_of(const Value& query) const;
  Value sees_any(const Value& query) const;
  /// Whether each of [rows, 1] queries sees each of `count` keys.
  Value mask(const Value& queries, const Term& first_key, int64_t count,
             Here here = Here::current()) const;

  // These ask only the first and the last of a run of queries, which is enough unless an end of the
  // window turns round between them.
  KeyRange seen_by_any(const Value& first_query, const Value& last_query) const;
  KeyRange seen_by_all(const Value& first_query, const Value& last_query) const;
  /// The queries that prove those two wrong.
  Value contradicts(const Value& queries, const KeyRange& by_any, const KeyRange& by_all) const;

 private:
  bool causal_;
  Window window_;
  Value last_key_;
  Value first_query_;
};

inline Value first_of(const KeyRange& range) { return range.first.value_or(constant(i32, 0)); }

}  // namespace parts
}  // namespace inlay
