// TMA copies a block page by page, if all of it is in use. The threads gather the rows of any other
// block, and of small pages. They fill what is not in use with zeros, since the cache may hold NaN
// there and the table anything.
#include "inlay/dsl/kernels/paged_attention/feed.h"

#include <bit>
#include <numeric>

#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"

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
    : queries(tile_queue(scope, "queries", t, t.query_buffer_rows(), t.p.dim, t.query_stages(),
                         t.c.warpgroups)),
      keys(tile_queue(scope, "keys", t, t.c.tile_keys, t.p.dim, t.key_stages(), t.holders())),
      t_(t),
      x_(operands),
      pages_(scope.shared("pages", i32, {2 * run_blocks(), pieces()})) {
  if (t.p.latent) return;
  values.emplace(
      tile_queue(scope, "values", t, t.c.tile_keys, *t.p.value_dim, t.c.stages, t.c.warpgroups));
  if (!t.is_quantized()) return;
  raw_keys = Queue(scope, "raw keys", e4m3, Shape{t.c.tile_keys, padded(t.p.dim)},
                   QueueOptions{.stages = t.raw_stages(), .swizzle = t.raw_swizzle()});
  raw_values = Queue(scope, "raw values", e4m3, Shape{t.c.tile_keys, padded(*t.p.value_dim)},
                     QueueOptions{.stages = t.raw_stages()});
}

void PagedFeed::in_order(const PagedItem& item, const BlockAction& keys_of,
                         const BlockAction& values_of, const BlockAction& after) const {
  when(item.begin < item.end, [&] {
    loop({item.begin - 1, item.end}, [&](const Value& index) {
      const Value block = index.as(i32);
      when(block + 1 < item.end, [&] { keys_of(block + 1); });
      if (values) when(block >= item.begin, [&] { values_of(block); });
      after(block);
    });
  });
}

// The table's entries are loaded for a run of blocks at a time, and a run ahead.
void PagedFeed::load(const PagedItem& item, const Body& announce) const {
  const int64_t count = run_blocks() * pieces();
  const auto pieces_from = [&](const Value& block) {
    return block.as(u32) * pieces() + iota({count}).as(u32);
  };
  const auto pages_from = [&](const Value& block) {
    const Ref table = unguarded(x_.page_table, item.sequence);
    return Elements(table, {pieces_from(block) / (t_.p.page / piece())}).load();
  };
  const Var next_pages(pages_from(item.begin));
  announce();
  // A lone buffer for the queries is free only near the end of the item before. And in decoding,
  // the sooner the first keys are asked for, the sooner the memory is busy.
  const bool loads_queries = !t_.is_quantized();
  const bool come_first =
      (t_.query_stages() > 1 && t_.c.warpgroups > 1) || t_.c.queries_in_registers;
  if (loads_queries && come_first) when(item.begin < item.end, [&] { fetch_queries(item); });

  const Var is_outside(full(boolean, {count}, false));
  const auto start_run = [&](const Value& block) {
    const Value first_key = pieces_from(block).as(i32) * piece();
    is_outside |= (first_key + piece() > item.first_key) &
                  (first_key < min(item.lengths.keys, item.end * t_.c.tile_keys)) &
                  ~x_.is_in_cache(next_pages.load());
    pages_.reshaped({2, count})[place_of(item, block) / run_blocks()].store(next_pages.load());
    next_pages.store(pages_from(block + run_blocks()));
  };
  const auto keys_of = [&](const Value& block) {
    when(place_of(item, block) % run_blocks() == 0, [&] { start_run(block); });
    fetch(item, x_.k, block, raw_keys ? *raw_keys : keys);
  };
  in_order(
      item, keys_of,
      [&](const Value& block) { fetch(item, x_.v, block, raw_values ? *raw_values : *values); },
      [&](const Value& block) {
        if (loads_queries && !come_first) when(block < item.begin, [&] { fetch_queries(item); });
      });
  PagedOperands::require_pages(~reduce_max(is_outside.load()), item.sequence);
}

void PagedFeed::fetch_queries(const PagedItem& item) const {
  const Ref q = x_.q[{whole, whole, slice(0, padded(t_.p.dim))}];
  queries.push_with([&](const Ref& stage, const Barrier& filled) {
    const auto gather = [&](int64_t rows) {
      item.rows_of(t_, q, constant(i32, 0), rows).copy_to(stage[slice(0, rows)], filled);
    };
    const auto gather_some = [&] {
      if (t_.c.thin_rows == 0 || t_.is_only_thin()) return gather(t_.rows());
      when(item.is_thin(t_), [&] { gather(t_.c.thin_rows); }, [&] { gather(t_.rows()); });
    };
    const auto copy_all = [&] {
      const Ref box = item.box_of(t_, q, constant(i32, 0), t_.rows());
      copy_gmem_to_smem(box, stage[slice(0, t_.rows())].reshaped({t_.tokens(), t_.group, -1}),
                        filled);
    };
    t_.has_boxed_rows() ? when(item.rows == t_.rows(), copy_all, gather_some) : gather_some();
  });
}

// A page outside the cache loads as zeros.
void PagedFeed::fetch(const PagedItem& item, const Ref& cache, const Value& block,
                      const Queue& queue) const {
  const int64_t width = t_.c.tile_keys;
  const Ref own = head_of(cache, item.kv_head(t_));
  const Ref pages = pages_[place_of(item, block)];
  const Value first_key = block * width;
  const auto gather = [&](const Ref& stage, const Barrier& filled) {
    const Value offset = iota({width});
    const Value key = first_key + offset;
    const Value page = Elements(pages, {offset.as(u32) / piece()}).load();
    const Value is_used = (key >= item.first_key) & (key < item.lengths.keys);
    Elements(own, {select(is_used, page, -1), key.as(u32) % t_.p.page}).copy_to(stage, filled);
  };
  // A box of TMA starts at a multiple of 8 rows, and its strides are multiples of 16 bytes.
  if (piece() % 8 != 0 || (t_.is_quantized() && t_.cache_alignment() != 16))
    return queue.push_with(gather);

  std::vector<Ref> sources;
  for (int64_t at = 0; at < pieces(); ++at) {
    const Value place = (block.as(u32) * pieces() + at) % (t_.p.page / piece());
    sources.push_back(unguarded(own, pages[at].load())[slice(place * piece(), piece())]);
  }
  const Value is_full = (first_key >= item.first_key) & (first_key + width <= item.lengths.keys);
  queue.push_with([&](const Ref& stage, const Barrier& filled) {
    const auto copy = [&] {
      filled.arrive_expecting(width * stage.shape().back() * (t_.is_quantized() ? 1 : 2));
      for (int64_t at = 0; at < pieces(); ++at) {
        copy_gmem_to_smem(sources[at], stage[slice(at * piece(), piece())], filled,
                          {.raw = true, .cache = t_.c.cache});
      }
    };
    when(is_full, copy, [&] { gather(stage, filled); });
  });
}

int64_t PagedFeed::piece() const { return std::gcd(t_.p.page, t_.c.tile_keys); }

// More would take shared memory that a latent cache does not leave.
int64_t PagedFeed::run_blocks() const {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(64 / pieces(), 1, 16)));
}

Value PagedFeed::place_of(const PagedItem& item, const Value& block) const {
  return (block - item.begin).as(u32) % (2 * run_blocks());
}

void PagedFeed::pass_over(const PagedItem& item, const Body& each_block) const {
  const auto drop = [](const Queue& queue) {
    queue.front();
    queue.pop();
  };
  const Value has_keys = ~item.is_thin(t_) | !t_.is_quantized();
  in_order(
      item,
      [&](const Value&) {
        when(has_keys, [&] { drop(keys); });
        each_block();
      },
      [&](const Value&) { drop(*values); },
      [&](const Value& block) { when(block < item.begin, [&] { drop(queries); }); });
}

}  // namespace inlay::detail
