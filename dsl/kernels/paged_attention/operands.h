// Paged attention's operands, and what they say of each sequence. It is not installed.
#pragma once

#include "inlay/dsl/indexed.h"
#include "inlay/dsl/kernels/attention/batch.h"
#include "inlay/dsl/kernels/paged_attention/tiling.h"
#include "inlay/dsl/sync.h"

namespace inlay::detail {

/// Of one sequence, or of a tile of them. All are i32.
struct Lengths {
  Value first_query;  ///< In q.
  Value queries;
  Value keys;
};

struct PagedOperands {
  /// Declares them.
  explicit PagedOperands(const PagedTiling& tiling);

  Value batch() const { return kv_lengths.size(0).as(i32); }
  Lengths lengths_of(const Value& sequence) const;
  /// Those past the end of the batch are empty.
  Lengths lengths_from(const Value& first_sequence, int64_t count) const;
  Value is_valid(const Lengths& lengths) const;
  /// Fails the launch at the first sequence whose lengths are not valid.
  void report_lengths() const;

  Value is_in_cache(const Value& page) const;
  /// Fails the launch unless the pages that a sequence has used were all in the cache.
  static void require_pages(const Value& are_in_cache, const Value& sequence);

  Ref q;
  Ref k;
  Ref v;  ///< k, if the cache is latent.
  Ref page_table;
  Ref kv_lengths;
  Ref q_offsets;
  Ref out;
  std::optional<Ref> lse;
  std::optional<Ref> k_scale;
  std::optional<Ref> v_scale;
  std::optional<Ref> sinks;
};

}  // namespace inlay::detail
