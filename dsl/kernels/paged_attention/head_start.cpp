// Decoding takes as long as reading the cache does, so any of it that is read early is time saved,
// whichever CTA comes to use it. The lengths are not checked yet, but a prefetch cannot go astray.
#include "inlay/dsl/kernels/paged_attention/head_start.h"

#include <bit>
#include <numeric>

#include "inlay/dsl/control.h"
#include "inlay/dsl/math.h"

namespace inlay::detail {
namespace {

// About what an SM's share of the memory delivers before the plan's first keys are asked for.
constexpr int64_t sample_bytes = 40 << 10;
constexpr int64_t most_runs = 16;

}  // namespace

void prefetch_sample(const PagedTiling& t, const PagedOperands& x, const Axis& cta) {
  const auto wanted = static_cast<int64_t>(
      std::bit_floor<uint64_t>(sample_bytes / (*t.p.kv_heads * t.bytes_of_key())));
  if (wanted == 0) return;
  // A run of tokens lies in one page.
  const int64_t run = std::gcd(wanted, t.p.page);
  const int64_t runs = std::min(wanted / run, most_runs);
  // The whole part is a sequence, and the rest says how far into its keys.
  const Value place =
      cta.as(f32) * x.batch().as(f32) * reciprocal(cta.size().as(f32), Precision::fast);
  const Value sequence = place.as(i32);
  const Lengths lengths = x.lengths_of(sequence);
  const Value key = ((place - sequence.as(f32)) * lengths.keys.as(f32)).as(u32);
  const Value first = key / (runs * run) * (runs * run);
  when((lengths.queries > 0) & (lengths.queries <= t.tokens()), [&] {
    const Ref row = unguarded(x.page_table, sequence);
    const Ref table = row[slice(0, ceil_div(max(lengths.keys, 0).as(i64), t.p.page))];
    Values pages;
    for (int64_t at = 0; at < runs; ++at)
      pages.push_back(unguarded(table, (first + at * run) / t.p.page).load({.fill = -1}));
    for (int64_t at = 0; at < runs; ++at) {
      const Slice tokens = slice((first + at * run) % t.p.page, run);
      prefetch(unguarded(x.k, pages[at])[tokens]);
      if (!t.p.latent) prefetch(unguarded(x.v, pages[at])[tokens]);
    }
  });
}

}  // namespace inlay::detail
