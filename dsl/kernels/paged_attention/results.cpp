// Each part of a split tile is saved, and the last to be done merges them in the order of their
// keys. No CTA waits for another. Doubt travels as NaN.
#include "inlay/dsl/kernels/paged_attention/results.h"

#include <bit>

#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/attention/fallback.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

constexpr int64_t held_rows = queries_per_warpgroup;
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double lowest = std::numeric_limits<float>::lowest();

Value as_column(const Value& vector) { return reshape(vector, {-1, 1}); }
Value as_vector(const Value& column) { return reshape(column, {-1}); }

}  // namespace

RowTotals RowTotals::of(const Scoring& scoring, const parts::OnlineSoftmax& softmax,
                        const PagedItem& item, int64_t tile_keys) {
  const Value is_misweighed =
      scoring.is_misweighed(softmax, {item.first_key, item.last_key},
                            KeyRange{item.begin * tile_keys, item.end * tile_keys - 1});
  return {softmax.peak(), softmax.log_total(),
          select(is_misweighed, not_a_number, softmax.normaliser())};
}

PagedResults::PagedResults(const PagedTiling& tiling, const PagedOperands& operands,
                           const AttentionRules& rules, const Axis& cta, const Axis& warpgroup)
    : t_(tiling), x_(operands), rules_(rules), cta_(cta), holder_(warpgroup) {
  if (t_.p.batch_invariant) return;
  means_ = scratch("means", f32, {cta.size(), 2, t_.holders(), held_rows, t_.held_columns()});
  totals_ = scratch("totals", f32, {cta.size(), 2, t_.holders(), 2, held_rows});
  saved_ = semaphores("saved", {cta.size(), t_.holders()});
}

Value PagedResults::first_row() const { return holder_.as(i32) * (t_.p.latent ? 0 : held_rows); }

Value PagedResults::first_column() const { return holder_ * (t_.p.latent ? t_.held_columns() : 0); }

Value PagedResults::own_rows(const PagedItem& item) const {
  return min(item.rows - first_row(), held_rows);
}

void PagedResults::finish(const PagedItem& item, const Ref& sums, const RowTotals& totals) const {
  Value normaliser = totals.normaliser;
  if (x_.v_scale) normaliser = normaliser * unguarded(*x_.v_scale, item.kv_head(t_)).load();
  const Var is_in_doubt(reduce_max(overflows(sums, normaliser, t_.p.dtype)));
  const auto store_whole = [&] {
    store(item, first_row(), sums.load(), normaliser,
          fma(totals.peak, rules_.peak_scale(), totals.log_total));
  };
  const auto store_part = [&] {
    const auto slot = [&](const Ref& array) {
      return unguarded(unguarded(unguarded(array, cta_), (item.part == 0).as(i32)), holder_);
    };
    const Slice used = slice(0, own_rows(item));
    const Value log_total = select(is_in_doubt.load(), not_a_number, totals.log_total);
    slot(means_)[used][slice(0, held_rows)].store(sums.load() * normaliser);
    slot(totals_).store(stack({as_vector(totals.peak), as_vector(log_total)}));
    const Semaphore saved = (*saved_)[{cta_ - item.part * t_.team, holder_}];
    semaphore_signal(saved);
    is_in_doubt.store(false);
    when(semaphore_claim(saved, item.parts), [&] {
      // Each way has many loads in flight: of many parts, or of many rows.
      when(
          item.parts > 3, [&] { is_in_doubt.store(merge(item, 512, 16)); },
          [&] { is_in_doubt.store(merge(item, 4096, 3)); });
    });
  };
  saved_ ? when(item.parts == 1, store_whole, store_part) : store_whole();
  when(is_in_doubt.load(), [&] { named_scope("key by key", [&] { redo(item); }); });
}

void PagedResults::store(const PagedItem& item, const Value& row, const Value& sums,
                         const Value& normaliser, const Value& lse) const {
  const int64_t count = sums.shape().front();
  Value factor = normaliser;
  Value whole_lse = lse;
  if (x_.sinks) {
    const Value sink = as_column(Elements(*x_.sinks, {item.heads(t_, row, count)}).load());
    const Value peak = max(max(lse, sink), lowest);
    const Value own = exp(select(lse == peak, 0, lse - peak), Precision::fast);
    const Value total = own + exp(sink - peak, Precision::fast);
    factor = select(total == 0, 0, factor * own * reciprocal(total, Precision::fast));
    whole_lse = peak + log(total, Precision::fast);
  }
  const Ref out = x_.out[{whole, whole, slice(first_column(), t_.held_columns())}];
  item.rows_of(t_, out[{whole, whole, slice(0, sums.shape().back())}], row, count)
      .store((sums * factor).as(t_.p.dtype));
  if (!x_.lse) return;
  when(first_column() == 0,
       [&] { item.rows_of(t_, x_.lse->transposed(), row, count).store(as_vector(whole_lse)); });
}

// Returns whether any part was in doubt.
Value PagedResults::merge(const PagedItem& item, int64_t elements, int64_t parts_at_once) const {
  const int64_t width = static_cast<int64_t>(std::bit_ceil<uint64_t>(padded(t_.held_columns())));
  const int64_t count = elements / width;
  const Value first_cta = cta_.as(i32) - item.part * t_.team;
  const Var is_in_doubt(full(boolean, {count, 1}, false));
  loop({0, own_rows(item), count}, [&](const Value& row) {
    const Var peak(full(f32, {count, 1}, lowest));
    const Var total(full(f32, {count, 1}, 0));
    const Var sums(full(f32, {count, width}, 0));
    const auto rows_of = [&](const Ref& array) {
      return array[slice(0, own_rows(item))][slice(row, count)];
    };
    loop({0, item.parts, parts_at_once}, [&](const Value& first_part) {
      Values peaks;
      Values log_totals;
      Values means;
      Value highest = peak.load();
      for (int64_t next = 0; next < parts_at_once; ++next) {
        const Value part = first_part.as(i32) + next;
        const auto slot = [&](const Ref& array) {
          const Value cta = select(part < item.parts, first_cta + part * t_.team, -1);
          return unguarded(unguarded(unguarded(array, cta), (part == 0).as(i32)), holder_);
        };
        peaks.push_back(as_column(rows_of(slot(totals_)[0]).load({.fill = lowest})));
        log_totals.push_back(as_column(rows_of(slot(totals_)[1]).load({.fill = -infinity})));
        means.push_back(columns(rows_of(slot(means_)), width).load());
      }
      for (const Value& own : peaks) highest = max(highest, own);
      const auto weight = [&](const Value& own_peak, const Term& log_total) {
        return exp(fma(own_peak - highest, rules_.peak_scale(), log_total), Precision::fast);
      };
      const Value decay = weight(peak.load(), 0);
      total *= decay;
      sums *= decay;
      for (size_t at = 0; at < means.size(); ++at) {
        const Value own = weight(peaks[at], log_totals[at]);
        total += own;
        sums.store(fma(means[at], own, sums.load()));
      }
      peak.store(highest);
    });
    is_in_doubt |= total.load() != total.load();
    store(item, first_row() + row.as(i32), sums.load(),
          select(total.load() == 0, 0, reciprocal(total.load(), Precision::fast)),
          fma(peak.load(), rules_.peak_scale(), log(total.load(), Precision::fast)));
  });
  return reduce_max(is_in_doubt.load());
}

void PagedResults::redo(const PagedItem& item) const {
  AttentionRules rules = rules_;
  rules.value_dim = t_.held_columns();
  // A scaled key may have f32's range, as a bf16 one has.
  if (t_.is_quantized()) rules.dtype = bf16;
  const Value head = item.kv_head(t_);
  const auto row_of = [&](const Ref& cache, const std::optional<Ref>& scales, const Value& key,
                          const Slice& range) {
    const Ref table = unguarded(x_.page_table, item.sequence);
    const Value page = unguarded(table, key / t_.p.page).load();
    const Ref tokens = unguarded(cache, page)[{whole, slice(head, 1), range}][{whole, 0}];
    const Value row = tokens[slice(key % t_.p.page, 1)].load().as(f32);
    if (rules_.variant.window) PagedOperands::require_pages(x_.is_in_cache(page), item.sequence);
    return scales ? row * unguarded(*scales, head).load() : row;
  };
  const Slice all = slice(0, padded(t_.p.dim));
  const SlowAccess access{
      [&](const Value& row, int64_t count) {
        return item.rows_of(t_, x_.q[{whole, whole, all}], row, count).load().as(f32);
      },
      [&](const Value& key) { return row_of(x_.k, x_.k_scale, key, all); },
      [&](const Value& key) {
        return row_of(x_.v, x_.v_scale, key, slice(first_column(), padded(t_.held_columns())));
      },
      [&](const Value& row, const Value& out, const Value& lse) {
        store(item, row, out, constant(f32, 1), lse);
      }};
  attend_key_by_key(rules, item.query_rows(t_, rules.variant), access, first_row(), item.rows);
}

}  // namespace inlay::detail
