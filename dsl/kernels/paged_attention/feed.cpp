// TMA copies a block page by page, if all of it is in use. The threads gather the rows of any other
// block, and of small pages. They fill what is not in use with zeros, since the cache may hold NaN
// there and the table anything.
#include "inlay/dsl/kernels/paged_attention/feed.h"

#include <numeric>

#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

Queue tile_queue(Scope& scope, const char* name, const PagedTiling& t, int64_t rows, int64_t dim,
                 int64_t stages, int64_t consumers) {
  return {scope, name, t.compute_dtype(), {rows, padded(dim)}, {stages, consumers, head_swizzle}};
}

// As [pages, page, padded columns].
Ref head_of(const Ref& cache, const Value& head) {
  return cache[{whole, whole, slice(head, 1), slice(0, padded(cache.shape().back()))}]
              [{whole, whole, 0}];
}

}  // namespace

PagedFeed::PagedFeed(Scope& scope, const PagedTiling& t, const PagedOperands& operands)
    : queries(tile_queue(scope, "queries", t, t.rows(), t.p.dim, 1, t.c.warpgroups)),
      keys(tile_queue(scope, "keys", t, t.c.tile_keys, t.p.dim, t.c.stages,
                      t.p.latent ? t.producer() : t.c.warpgroups)),
      t_(t),
      x_(operands) {
  if (t.p.latent) return;
  values.emplace(
      tile_queue(scope, "values", t, t.c.tile_keys, *t.p.value_dim, t.c.stages, t.c.warpgroups));
  if (!t.is_quantized()) return;
  const QueueOptions raw{.stages = t.raw_stages()};
  raw_keys_.emplace(scope, "raw keys", e4m3, Shape{t.c.tile_keys, padded(t.p.dim)}, raw);
  raw_values_.emplace(scope, "raw values", e4m3, Shape{t.c.tile_keys, padded(*t.p.value_dim)}, raw);
}

// The keys are a block ahead of the values, as they are used. The queries' one buffer is free only
// near the end of the item before, so they come after what need not wait for that.
void PagedFeed::in_order(const PagedItem& item, const BlockAction& keys_of,
                         const BlockAction& values_of, const Body& the_queries) const {
  const Value queries_at = item.begin - (t_.c.stages > 2 && !t_.c.queries_in_registers ? 0 : 1);
  when(item.begin < item.end, [&] {
    loop({item.begin - 1, item.end}, [&](const Value& index) {
      const Value block = index.as(i32);
      when(block + 1 < item.end, [&] { keys_of(block + 1); });
      if (values) when(block >= item.begin, [&] { values_of(block); });
      when(block == queries_at, the_queries);
    });
  });
}

void PagedFeed::load(const PagedItem& item) const {
  const int64_t width = t_.c.tile_keys;
  // A box of TMA starts at a multiple of 8 rows, and its strides are multiples of 16 bytes.
  const bool suits_tma =
      std::gcd(t_.p.page, width) % 8 == 0 && (!t_.is_quantized() || t_.cache_alignment() == 16);
  const Var are_in_cache(constant(boolean, true));
  const auto fetch = [&](const Ref& cache, const Queue& queue, const Value& block, bool checks) {
    const Ref own = head_of(cache, item.kv_head(t_));
    const Value first_key = block * width;
    const auto note = [&](const Value& is_inside) {
      if (checks) are_in_cache &= reduce_min(is_inside);
    };
    const auto gather = [&] { note(gather_rows(item, own, first_key, queue)); };
    if (!suits_tma) return gather();
    when((first_key >= item.first_key) & (first_key + width <= item.lengths.keys),
         [&] { note(copy_pages(item, own, first_key, queue)); }, gather);
  };
  in_order(
      item, [&](const Value& block) { fetch(x_.k, raw_keys_ ? *raw_keys_ : keys, block, true); },
      [&](const Value& block) { fetch(x_.v, raw_values_ ? *raw_values_ : *values, block, false); },
      [&] {
        if (t_.is_quantized()) return;
        const Ref q = x_.q[{whole, whole, slice(0, padded(t_.p.dim))}];
        queries.push_with([&](const Ref& stage, const Barrier& filled) {
          item.rows_of(t_, q, constant(i32, 0), t_.rows()).copy_to(stage, filled);
        });
      });
  PagedOperands::require_pages(are_in_cache.load(), item.sequence);
}

// These two return whether the pages are in the cache. Others load as zeros.
Value PagedFeed::copy_pages(const PagedItem& item, const Ref& cache, const Value& first_key,
                            const Queue& queue) const {
  const int64_t piece = std::gcd(t_.p.page, t_.c.tile_keys);
  const Ref table = unguarded(x_.page_table, item.sequence);
  const Value first_piece = first_key.as(u32) / piece;
  const int64_t pieces_of_page = t_.p.page / piece;
  // The wait for a stage hides these loads.
  Values pages;
  for (int64_t number = 0; number < t_.c.tile_keys / piece; ++number)
    pages.push_back(unguarded(table, (first_piece + number) / pieces_of_page).load());
  queue.push_with([&](const Ref& stage, const Barrier& filled) {
    filled.arrive_expecting(t_.c.tile_keys * stage.shape().back() * (t_.is_quantized() ? 1 : 2));
    for (int64_t number = 0; number < std::ssize(pages); ++number) {
      const Slice slots = slice((first_piece + number) % pieces_of_page * piece, piece);
      copy_gmem_to_smem(unguarded(cache, pages[number])[slots], stage[slice(number * piece, piece)],
                        filled, {.raw = true});
    }
  });
  Value highest = pages.front().as(u32);
  for (const Value& page : pages) highest = max(highest, page.as(u32));
  return x_.is_in_cache(highest);
}

Value PagedFeed::gather_rows(const PagedItem& item, const Ref& cache, const Value& first_key,
                             const Queue& queue) const {
  const Value key = first_key + iota({t_.c.tile_keys});
  const Value is_used = (key >= item.first_key) & (key < item.lengths.keys);
  const Value page =
      Elements(unguarded(x_.page_table, item.sequence), {key.as(u32) / t_.p.page}).load();
  queue.push_with([&](const Ref& stage, const Barrier& filled) {
    Elements(cache, {select(is_used, page, -1), key.as(u32) % t_.p.page}).copy_to(stage, filled);
  });
  return ~is_used | x_.is_in_cache(page);
}

// A power of two that brings bf16 queries into f16's range. What still underflows changes no score
// by 2^-14, and what overflows takes the slow path.
Value PagedFeed::lift(const PagedItem& item) const {
  if (t_.p.dtype == f16) return constant(f32, 1);
  const Value rate = abs(unguarded(*x_.k_scale, item.kv_head(t_)).load() * *t_.p.scale) * 128;
  return bitcast(bitcast(fmin(fmax(rate, 0x1p-60), 0x1p60), u32) & 0x7F80'0000, f32);
}

std::optional<Value> PagedFeed::key_factor(const PagedItem& item) const {
  if (!t_.is_quantized()) return std::nullopt;
  return unguarded(*x_.k_scale, item.kv_head(t_)).load() * reciprocal(lift(item), Precision::fast);
}

void PagedFeed::convert(const PagedItem& item) const {
  const auto widen = [](const Queue& from, const Queue& to) {
    to.push_with([&](const Ref& stage, const Barrier& filled) {
      stage.store(from.front().load().as(f16));
      filled.arrive();
    });
    from.pop();
  };
  const auto lift_queries = [&](const Ref& stage, const Barrier& filled) {
    const int64_t count = t_.p.dim > 128 ? 16 : 32;
    const Ref q = x_.q[{whole, whole, slice(0, padded(t_.p.dim))}];
    const Value factor = lift(item);
    const Value used = ceil_div(item.rows, queries_per_warpgroup) * queries_per_warpgroup;
    loop({0, min(used, t_.rows()), count}, [&](const Value& row) {
      stage[slice(row, count)].store(
          (item.rows_of(t_, q, row, count).load().as(f32) * factor).as(f16));
    });
    filled.arrive();
  };
  in_order(
      item, [&](const Value&) { widen(*raw_keys_, keys); },
      [&](const Value&) { widen(*raw_values_, *values); },
      [&] { queries.push_with(lift_queries); });
}

void PagedFeed::pass_over(const PagedItem& item) const {
  const auto drop = [](const Queue& queue) {
    queue.front();
    queue.pop();
  };
  in_order(
      item, [&](const Value&) { drop(keys); }, [&](const Value&) { drop(*values); },
      [&] { drop(queries); });
}

}  // namespace inlay::detail
