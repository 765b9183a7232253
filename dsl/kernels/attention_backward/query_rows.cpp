#include "inlay/dsl/kernels/attention_backward/query_rows.h"

#include <numbers>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"

namespace inlay::detail {
namespace {

// Of a head, at a time.
int64_t columns_at_once(int64_t dim) { return padded(dim) % 128 == 0 ? 128 : 64; }

}  // namespace

Ref by_rows(const Ref& lines) {
  return lines.reshaped({-1, step_rows, sum_strip}).permuted({1, 0, 2});
}

void prepare_rows(const BackwardOperands& x, const BackwardItem& item, const Value& consumer) {
  const Value tile = item.tile(consumer);
  const Slice rows = slice(tile * step_rows, step_rows);
  const Value lse = x.lse_of(item)[rows].load({.fill = -infinity});
  const int64_t width = columns_at_once(*x.p.value_dim);
  const Var products(full(f32, {step_rows}, 0));
  loop({0, *x.p.value_dim, width}, [&](const Value& first) {
    const auto load = [&](const Ref& array) {
      return x.queries_of(array, item, item.head)[{rows, slice(first, width)}].load().as(f32);
    };
    products += sum(load(x.out) * load(x.d_out), {.dim = 1});
  });
  const Ref statistics = at_slot(x.statistics, x.slot_of(item, {item.head, tile}));
  at_slot(x.sums, x.slot_of(item, {item.head, tile})).store(0);
  // A row that sees no key gets weights of zero, and so does one past the end.
  statistics[0].store(select(lse == -infinity, -infinity, lse * -std::numbers::log2e));
  statistics[1].store(-products.load());
  semaphore_signal(x.ended_of(BackwardPhase::prepare, item, item.head / x.group()));
}

Value finish_rows(const BackwardOperands& x, const BackwardItem& item, const Value& consumer) {
  const Value tile = item.tile(consumer);
  const Ref sums = by_rows(at_slot(x.sums, x.slot_of(item, {item.head, tile})));
  const Ref rows = x.queries_of(x.d_q, item, item.head)[slice(tile * step_rows, step_rows)];
  const int64_t width = columns_at_once(x.p.dim);
  Value is_in_doubt = constant(boolean, false);
  for (int64_t first = 0; first < x.p.dim; first += width) {
    const Value strips = sums[{whole, slice(first / sum_strip, width / sum_strip)}].load();
    rows[{whole, slice(first, width)}].store(
        (reshape(strips, {step_rows, width}) * *x.p.scale).as(x.p.dtype));
    is_in_doubt = is_in_doubt | reduce_max(~is_finite(strips));
  }
  return is_in_doubt;
}

}  // namespace inlay::detail
