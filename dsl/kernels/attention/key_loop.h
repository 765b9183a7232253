// A consumer's loop over blocks of keys and values. It is not installed.
#pragma once

#include "inlay/dsl/kernels/attention/scoring.h"
#include "inlay/dsl/pipelines/queue.h"
#include "inlay/dsl/pipelines/turns.h"

namespace inlay::detail {

/// The tiles have `padded` columns.
struct KeyLoop {
  const AttentionRules& rules;
  const Queue& queries;
  const Queue& keys;
  const Queue& values;
  int64_t tile_keys;
  bool queries_in_registers;
  const Turns* turns = nullptr;

  /// Takes a tile of queries, and blocks `begin` to `end - 1`, of which there is at least one. It
  /// adds to `sums` for the 64 rows from `first_row`, and finishes the softmax.
  void run(const Scoring& scoring, const Value& first_row, const Value& begin, const Value& end,
           parts::OnlineSoftmax& softmax, const Ref& sums) const;
};

}  // namespace inlay::detail
