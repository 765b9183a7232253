#include "inlay/dsl/kernels/attention_backward/operands.h"

#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

Ref head_of_sequence(const BackwardOperands& x, const Ref& array, const Value& sequence,
                     const Slice& tokens, const Value& head) {
  const Ref own = x.p.packed ? array[tokens] : unguarded(array, sequence);
  return own[{whole, slice(head, 1)}][{whole, 0}];
}

Slice unsigned_slice(const Value& start, const Value& size) {
  return slice(max(start, 0).as(i64), max(size, 0).as(i64));
}

}  // namespace

BackwardOperands::BackwardOperands(const AttentionProblem& problem, const BackwardOptions& options)
    : p(problem), arrays(problem) {
  const Value q_len = arrays.q_len;
  const Value kv_len = arrays.kv_len;
  q = arrays.strided("q", q_len, p.heads, p.dim);
  k = arrays.strided("k", kv_len, *p.kv_heads, p.dim);
  v = arrays.strided("v", kv_len, *p.kv_heads, *p.value_dim);
  out = input("out", p.dtype, arrays.batched({q_len, p.heads, *p.value_dim}));
  lse = input("lse", f32, arrays.batched({p.heads, q_len}), {.alignment = 4});
  d_out = arrays.strided("d_out", q_len, p.heads, *p.value_dim);
  d_q = output("d_q", p.dtype, arrays.batched({q_len, p.heads, p.dim}));
  d_k = output("d_k", p.dtype, arrays.batched({kv_len, *p.kv_heads, p.dim}));
  d_v = output("d_v", p.dtype, arrays.batched({kv_len, *p.kv_heads, *p.value_dim}));

  constexpr int64_t pair = backward_consumers * step_rows;
  if (p.packed) offsets.emplace(arrays);
  sequences = offsets ? offsets->queries.sequences() : arrays.batch;
  query_pairs = offsets ? offsets->queries.slots(pair) : ceil_div(q_len, pair);
  key_blocks = offsets ? offsets->keys.slots(block_keys()) : ceil_div(kv_len, block_keys());
  // No GPU has the memory for this many, and the bound lets TMA make every copy.
  const Value slots =
      clamp(arrays.batch * query_pairs * (backward_consumers * p.heads), 1, longest / 2);
  statistics = scratch("statistics", f32, {slots, 2, step_rows});
  sums = scratch("sums", f32, {slots, padded(p.dim) * step_rows / 256, 256});
  ended.emplace("ended", sequences * (*p.kv_heads * 2));
  if (options.deterministic) turns.emplace("turns", slots * backward_consumers);
}

Ref BackwardOperands::queries_of(const Ref& array, const BackwardItem& item,
                                 const Value& head) const {
  return head_of_sequence(*this, array, item.sequence,
                          unsigned_slice(item.first_query, item.queries), head);
}

Ref BackwardOperands::keys_of(const Ref& array, const BackwardItem& item,
                              const Value& kv_head) const {
  return head_of_sequence(*this, array, item.sequence, unsigned_slice(item.first_key, item.keys),
                          kv_head);
}

Ref BackwardOperands::lse_of(const BackwardItem& item) const {
  if (!p.packed) return unguarded(unguarded(lse, item.sequence), item.head);
  return unguarded(lse, item.head)[unsigned_slice(item.first_query, item.queries)];
}

}  // namespace inlay::detail
