// Each part of a split tile is saved, and the last to be done merges them in the order of their
// keys. No CTA waits for another. Doubt travels as NaN.
#include "inlay/dsl/kernels/paged_attention/results.h"

#include <bit>
#include <numeric>

#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"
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
  const Value teams = cta.size() / t_.team;
  means_ =
      scratch("means", f32,
              {teams, 2, t_.team, t_.holders(), t_.held_columns() / strip(), held_rows, strip()});
  totals_ = scratch("totals", f32, {teams, 2, t_.team, t_.holders(), 1, held_rows, 2});
  saved_ = semaphores("saved", {most_paged_ctas, t_.holders()});
}

void PagedResults::allocate_staging(Scope& scope) {
  if (!t_.stages_output()) return;
  staging_ = scope.shared("out staging", t_.p.dtype,
                          {t_.holders(), held_rows, padded(t_.held_columns())}, {head_swizzle});
}

Value PagedResults::first_row() const {
  return holder_.as(i32) * (t_.has_scorer() ? 0 : held_rows);
}

Value PagedResults::first_column() const {
  return holder_ * (t_.has_scorer() ? t_.held_columns() : 0);
}

Value PagedResults::own_rows(const PagedItem& item) const {
  return min(item.rows - first_row(), held_rows);
}

int64_t PagedResults::strip() const { return std::gcd(t_.held_columns(), 32); }

// As [teams, 2, strips, the item's rows, columns].
Ref PagedResults::own_slots(const Ref& array, const PagedItem& item) const {
  const Value member = cta_.as(u32) % t_.team;
  const Ref all = array[{whole, whole, member, slice(holder_, 1)}][{whole, whole, 0}];
  return all[{whole, whole, whole, slice(0, own_rows(item))}];
}

Value PagedResults::factor_of(const PagedItem& item, const RowTotals& totals) const {
  if (!x_.v_scale) return totals.normaliser;
  return totals.normaliser * unguarded(*x_.v_scale, item.kv_head(t_)).load();
}

Value PagedResults::save(const PagedItem& item, const Ref& sums, const RowTotals& totals) const {
  return save(
      item, [&] { return sums.load(); },
      [&](const Value& factor) { return overflows(sums, factor, t_.p.dtype); }, totals);
}

Value PagedResults::save(const PagedItem& item, const Value& sums, const RowTotals& totals) const {
  return save(
      item, [&] { return sums; },
      [&](const Value& factor) { return overflows(sums * sums, factor, t_.p.dtype); }, totals);
}

Value PagedResults::save(const PagedItem& item, const std::function<Value()>& sums,
                         const std::function<Value(const Value&)>& overflow_by,
                         const RowTotals& totals) const {
  const Value factor = factor_of(item, totals);
  const int64_t count = factor.shape().front();
  const auto slot = [&](const Ref& array) {
    const Ref own = unguarded(own_slots(array, item), cta_.as(u32) / t_.team);
    return own[(item.part == 0).as(i32)][{whole, slice(0, count)}];
  };
  // They are on their way while the rows are checked.
  const auto store_means = [&] {
    const Value means = permute(reshape(sums() * factor, {count, -1, strip()}), {1, 0, 2});
    slot(means_)[slice(0, means.shape().front())].store(means);
  };
  if (saved_) when(item.parts > 1, [&] { named_scope("store", store_means); });
  const Value is_in_doubt = reduce_max(overflow_by(factor));
  const auto store_whole = [&] {
    // The slow path's stores might overtake a copy.
    std::optional<Value> is_staged;
    if (staging_ && count == held_rows) is_staged = (own_rows(item) == held_rows) & ~is_in_doubt;
    store(item, first_row(), sums(), factor,
          fma(totals.peak, rules_.peak_scale(), totals.log_total), is_staged);
  };
  const auto store_totals = [&] {
    slot(totals_)[{0, whole, slice(0, 1)}].store(totals.peak);
    slot(totals_)[{0, whole, slice(1, 1)}].store(
        select(is_in_doubt, not_a_number, exp(totals.log_total, Precision::fast)));
  };
  named_scope("store",
              [&] { saved_ ? when(item.parts == 1, store_whole, store_totals) : store_whole(); });
  return is_in_doubt;
}

void PagedResults::complete(const PagedItem& item, const Value& is_in_doubt) const {
  const Var is_wrong(is_in_doubt);
  const auto rows_in = [&](int64_t elements) { return elements / merged_width(); };
  const bool is_roomy = t_.is_only_thin();
  const auto merge_parts = [&] {
    // Each way has many loads in flight: of many parts, or of many rows.
    when((item.parts > 4) | (item.rows <= rows_in(512)),
         [&] { is_wrong.store(merge(item, rows_in(512), 16)); },
         [&] {
           is_wrong.store(merge(item, is_roomy ? t_.rows() : rows_in(2048), is_roomy ? 1 : 3));
         });
  };
  if (saved_) {
    when(item.parts > 1, [&] {
      const Semaphore saved = (*saved_)[{cta_ - item.part * t_.team, holder_}];
      semaphore_signal(saved);
      is_wrong.store(false);
      when(semaphore_claim(saved, item.parts), [&] { named_scope("merge", merge_parts); });
    });
  }
  when(is_wrong.load(), [&] { named_scope("key by key", [&] { redo(item); }); });
}

void PagedResults::store(const PagedItem& item, const Value& row, const Value& sums,
                         const Value& normaliser, const Value& lse,
                         const std::optional<Value>& is_staged) const {
  const int64_t count = sums.shape().front();
  Value factor = normaliser;
  Value whole_lse = lse;
  if (x_.sinks) {
    const Value sink = as_column(Elements(*x_.sinks, {item.heads(t_, row, count)}).load());
    const Value peak = max(lse, sink);
    // Either may be infinite.
    const auto weight = [&](const Value& x) {
      return exp(select(x == peak, 0, x - peak), Precision::fast);
    };
    const Value total = weight(lse) + select(sink == -infinity, 0, weight(sink));
    factor = factor * weight(lse) * reciprocal(total, Precision::fast);
    whole_lse = peak + log(total, Precision::fast);
  }
  const Ref out = x_.out[{whole, whole, slice(first_column(), t_.held_columns())}];
  const int64_t width = sums.shape().back();
  const auto scatter = [&] {
    item.rows_of(t_, out[{whole, whole, slice(0, width)}], row, count)
        .store((sums * factor).as(t_.p.dtype));
    // The compiler would otherwise put it in the way of the next item's keys.
    if (staging_) fence_async_proxy(MemorySpace::global);
  };
  const auto copy = [&] {
    const Ref buffer = (*staging_)[holder_];
    wait_smem_to_gmem_reads();
    columns(buffer, width).store((sums * factor).as(t_.p.dtype));
    copy_smem_to_gmem(buffer.reshaped({count / t_.group, t_.group, -1}),
                      item.box_of(t_, x_.out[{whole, whole, slice(0, padded(width))}], row, count));
  };
  is_staged ? when(*is_staged, copy, scatter) : scatter();
  if (!x_.lse) return;
  when(first_column() == 0,
       [&] { item.rows_of(t_, x_.lse->transposed(), row, count).store(as_vector(whole_lse)); });
}

int64_t PagedResults::merged_width() const {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(padded(t_.held_columns())));
}

// Takes `count` rows at a time. Returns whether any part was in doubt.
Value PagedResults::merge(const PagedItem& item, int64_t count, int64_t parts_at_once) const {
  const int64_t width = merged_width();
  const Value first_team = (cta_.as(u32) / t_.team).as(i32) - item.part;
  const Var is_in_doubt(full(boolean, {count, 1}, false));
  loop({0, own_rows(item), count}, [&](const Value& row) {
    // As [teams, strips, rows, columns].
    const auto slots = [&](const Ref& array, bool is_first) {
      return own_slots(array, item)[{whole, is_first ? 1 : 0, whole, slice(row, count)}];
    };
    const auto means_of = [&](bool is_first) {
      return slots(means_, is_first)[{whole, slice(0, width / strip())}];
    };
    const auto word_of = [&](bool is_first, int64_t word) {
      return slots(totals_, is_first)[{whole, whole, whole, slice(word, 1)}];
    };
    const Var peak(unguarded(word_of(true, 0), first_team).load());
    const Var total(unguarded(word_of(true, 1), first_team).load());
    const Var sums(unguarded(means_of(true), first_team).load());
    const Var unit(total.load());  // Of the sums, which start as a mean.
    loop({first_team + 1, first_team + item.parts, parts_at_once}, [&](const Value& team) {
      const auto load = [&](const Ref& all) {
        return all[slice(0, first_team + item.parts)][slice(team, parts_at_once)].load();
      };
      const Value means = load(means_of(false));
      const Value totals = load(word_of(false, 1));
      // With a fill in place of this, ptxas waits for each load before it starts the next.
      const Value peaks = select(totals == 0, lowest, load(word_of(false, 0)));
      const Value highest = max(peak.load(), reduce_max(peaks, {.dim = 0}));
      const auto decay = [&](const Value& own_peak) {
        return exp((own_peak - highest) * rules_.peak_scale(), Precision::fast);
      };
      const Value weights = decay(peaks) * totals;
      const Value earlier = decay(peak.load());
      total.store(fma(total.load(), earlier, sum(weights, {.dim = 0})));
      sums.store(fma(sums.load(), earlier * unit.load(), sum(means * weights, {.dim = 0})));
      peak.store(highest);
      unit.store(1);
    });
    const Value whole_total = as_column(total.load());
    is_in_doubt |= whole_total != whole_total;
    store(item, first_row() + row.as(i32), reshape(permute(sums.load(), {1, 0, 2}), {count, width}),
          select(whole_total == 0, 0, reciprocal(whole_total, Precision::fast)),
          fma(as_column(peak.load()), rules_.peak_scale(), log(whole_total, Precision::fast)));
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
