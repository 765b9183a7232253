#include "inlay/dsl/kernels/paged_attention/operands.h"

#include <fmt/format.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/debug.h"

namespace inlay::detail {
namespace {

constexpr int64_t most_sequences = 1 << 20;

// Each dimension but the last has a stride of its own, which a launch takes from the view.
OperandOptions free_strides(const char* name, std::initializer_list<const char*> dims,
                            int64_t multiple, int64_t alignment) {
  OperandOptions options{.alignment = alignment};
  for (const char* dim : dims) {
    options.strides.emplace_back(
        extent(fmt::format("{}_{}_stride", name, dim),
               {.multiple_of = multiple, .max = widest_stride / multiple * multiple}));
  }
  options.strides.emplace_back(constant(i64, 1));
  return options;
}

}  // namespace

PagedOperands::PagedOperands(const PagedTiling& tiling) {
  const PagedAttentionProblem& p = tiling.p;
  // The tiles of all the streams can then be counted in an i32.
  const Value tokens = extent(
      "tokens", {.max = std::min(p.max_tokens.value_or(longest), longest / tiling.streams())});
  const Value pages = extent("pages");
  const Value batch = extent("batch", {.max = most_sequences});
  const Value max_pages = extent("max_pages", {.max = longest / p.page});
  const auto cache = [&](const char* name, int64_t dim) {
    const int64_t multiple = tiling.cache_alignment();
    return input(name, *p.kv_dtype, {pages, p.page, *p.kv_heads, dim},
                 free_strides(name, {"page", "token", "head"}, multiple,
                              tiling.is_quantized() ? multiple : 16));
  };
  const OperandOptions words{.alignment = 4};
  q = input("q", p.dtype, {tokens, p.heads, p.dim}, free_strides("q", {"token", "head"}, 8, 16));
  k = cache("k", p.dim);
  v = p.latent ? k : cache("v", *p.value_dim);
  page_table = input("page_table", i32, {batch, max_pages}, free_strides("table", {"row"}, 1, 4));
  kv_lengths = input("kv_lengths", i32, {batch}, words);
  q_offsets = input("q_offsets", i32, {batch + 1}, words);
  out = output("out", p.dtype, {tokens, p.heads, *p.value_dim});
  if (p.log_sum_exp) lse = output("lse", f32, {p.heads, tokens}, words);
  if (tiling.is_quantized()) {
    k_scale = input("k_scale", f32, {*p.kv_heads}, words);
    v_scale = input("v_scale", f32, {*p.kv_heads}, words);
  }
  if (p.sinks) sinks = input("sinks", f32, {p.heads}, words);
}

Lengths PagedOperands::lengths_of(const Value& sequence) const {
  const Value first = unguarded(q_offsets, sequence).load();
  const Value end = unguarded(q_offsets, sequence + 1).load();
  return {first, end - first, unguarded(kv_lengths, sequence).load()};
}

Lengths PagedOperands::lengths_from(const Value& first_sequence, int64_t count) const {
  const Slice sequences = slice(first_sequence, count);
  const Value first = q_offsets[slice(0, kv_lengths.size(0))][sequences].load();
  const Value end = q_offsets[slice(first_sequence + 1, count)].load();
  return {first, end - first, kv_lengths[sequences].load()};
}

// Unsigned comparisons also find what is negative.
Value PagedOperands::is_valid(const Lengths& lengths) const {
  const Value tokens = q.size(0).as(u32);
  const Value first = lengths.first_query.as(u32);
  return (first <= tokens) & (lengths.queries.as(u32) <= tokens - first) &
         (lengths.keys.as(u32) <= (page_table.size(1) * k.size(1)).as(u32));
}

void PagedOperands::report_lengths() const {
  const Var number(constant(i32, 0));
  while_loop([&] { return (number.load() < batch()) & is_valid(lengths_of(number.load())); },
             [&] { number += 1; });
  const Value sequence = number.load();
  const auto [first, queries, keys] = lengths_of(sequence);
  const Value end = first + queries;
  const Value has_offsets = (first >= 0) & (first <= end) & (end <= q.size(0));
  device_assert(first >= 0, "sequence {} starts at {} in q_offsets", {sequence, first});
  device_assert((first < 0) | (first <= end), "q_offsets fall at sequence {}, to {}",
                {sequence, end});
  device_assert((first < 0) | (first > end) | has_offsets,
                "sequence {} ends at {} in q_offsets, past the end of q", {sequence, end});
  device_assert(~has_offsets, "sequence {} has {} in kv_lengths, which page_table cannot hold",
                {sequence, keys});
}

Value PagedOperands::is_in_cache(const Value& page) const {
  return page.as(u32) < k.size(0).as(u32);
}

void PagedOperands::require_pages(const Value& are_in_cache, const Value& sequence) {
  device_assert(are_in_cache, "sequence {} has a page in page_table that is outside the cache",
                {sequence});
}

}  // namespace inlay::detail
