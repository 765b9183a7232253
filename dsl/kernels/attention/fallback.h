// Attention without the tensor cores, for the rare queries that they get wrong. It is not
// installed.
#pragma once

#include "inlay/dsl/kernels/attention/scoring.h"

namespace inlay::detail {

/// How the slow path reaches global memory. Rows count from the tile's first, and keys from their
/// sequence's. Tiles are in f32, with `padded` columns.
struct SlowAccess {
  std::function<Value(const Value& first_row, int64_t count)> queries;
  std::function<Value(const Value& key)> key;    ///< One row.
  std::function<Value(const Value& key)> value;  ///< One row.
  std::function<void(const Value& first_row, const Value& out, const Value& lse)> store;
};

/// Computes and stores one warpgroup's queries, from `first_row` of the tile's `row_count`. It
/// waits for no other warpgroup. It reads a query before it stores that row of the output.
void attend_key_by_key(const AttentionRules& rules, const QueryRows& rows, const SlowAccess& access,
                       const Value& first_row, const Value& row_count);

/// The rows of a head that a slow path takes at a time.
int64_t slow_path_rows(int64_t dim, int64_t value_dim);

}  // namespace inlay::detail
