#include "inlay/dsl/kernels/attention/sequences.h"

#include <fmt/format.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/debug.h"

namespace inlay::detail {
namespace {

void report_offsets(const Offsets& own, const char* name, const char* array_name) {
  const Value sequence = own.first_invalid();
  when(sequence < own.sequences().as(i32), [&] {
    const Value begin = unguarded(own.offsets, sequence).load();
    const Value rises = (begin >= 0) & (begin <= unguarded(own.offsets, sequence + 1).load());
    device_assert(rises,
                  fmt::format("{} must not be negative or decrease, as at sequence {{}}", name),
                  {sequence});
    device_assert(
        ~rises,
        fmt::format("{} must not pass the end of {}, as at sequence {{}}", name, array_name),
        {sequence});
  });
}

}  // namespace

TokenArrays::TokenArrays(const AttentionProblem& problem)
    : p(problem),
      batch(p.packed ? constant(i64, 1) : extent("batch")),
      q_len(extent("q_len", {.max = longest})),
      kv_len(extent("kv_len", {.max = longest})) {}

Sizes TokenArrays::batched(const Sizes& rest) const {
  Sizes sizes = p.packed ? Sizes() : Sizes{batch};
  for (const Term& size : rest) sizes.push_back(size);
  return sizes;
}

Ref TokenArrays::strided(const char* name, const Value& length, int64_t heads, int64_t dim) const {
  const auto stride = [&](const char* of) {
    return extent(fmt::format("{}_{}_stride", name, of), {.multiple_of = 8, .max = widest_stride});
  };
  OperandOptions options;
  if (p.strided) {
    if (!p.packed) options.strides.emplace_back(stride("batch"));
    for (const char* of : {"token", "head"}) options.strides.emplace_back(stride(of));
    options.strides.emplace_back(constant(i64, 1));
  }
  return input(name, p.dtype, batched({length, heads, dim}), options);
}

Value Offsets::start_of(const Value& sequence) const {
  return min(max(unguarded(offsets, sequence).load(), 0), tokens.as(i32));
}

Value Offsets::first_slot(const Value& sequence, int64_t tile) const {
  return start_of(sequence) / tile + sequence;
}

Value Offsets::sequence_of(const Value& slot, int64_t tile) const {
  const Var low(constant(i32, 0));
  const Var high(sequences().as(i32) - 1);
  while_loop([&] { return low.load() < high.load(); },
             [&] {
               const Value middle = (low.load() + high.load() + 1) >> 1;
               const Value has_started = first_slot(middle, tile) <= slot;
               low.store(select(has_started, middle, low.load()));
               high.store(select(has_started, high.load(), middle - 1));
             });
  return low.load();
}

Slice Offsets::tokens_of(const Value& sequence) const {
  const Value begin = start_of(sequence);
  return slice(begin.as(i64), max(start_of(sequence + 1) - begin, 0).as(i64));
}

Value Offsets::first_invalid() const {
  constexpr int64_t chunk = 128;
  const Var lowest(full(i32, {chunk}, sequences().as(i32)));
  loop({0, sequences(), chunk}, [&](const Value& first) {
    const Value begin = offsets[slice(first, chunk)].load();
    const Value end = offsets[slice(first + 1, chunk)].load();
    const Value is_valid = (begin >= 0) & (begin <= end) & (end <= tokens.as(i32));
    lowest.store(min(lowest.load(), select(is_valid, INT32_MAX, first.as(i32) + iota({chunk}))));
  });
  return reduce_min(lowest.load());
}

PackedOffsets::PackedOffsets(const TokenArrays& arrays) {
  const Value count = extent("offsets", {.max = longest});
  queries = {input("q_offsets", i32, {count}, {.alignment = 4}), arrays.q_len};
  keys = {input("kv_offsets", i32, {count}, {.alignment = 4}), arrays.kv_len};
}

Value PackedOffsets::are_valid() const {
  return min(queries.first_invalid(), keys.first_invalid()) == queries.sequences().as(i32);
}

void PackedOffsets::report() const {
  report_offsets(queries, "q_offsets", "q");
  report_offsets(keys, "kv_offsets", "k and v");
}

}  // namespace inlay::detail
