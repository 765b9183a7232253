// A tile of many rows takes attention's own loop. Decoding has few, which would be padded to 64.
// So a thin tile's products are transposed: the keys are their rows, and the queries their columns.
#include "inlay/dsl/kernels/paged_attention/consumer.h"

#include <numeric>

#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/attention/key_loop.h"

namespace inlay::detail {
namespace {

QueryRows rows_to_score(const PagedConsumer& self, const PagedItem& item) {
  QueryRows rows = item.query_rows(self.t, self.rules.variant);
  if (self.conversion) rows.key_factor = self.conversion->key_factor(item);
  return rows;
}

Value attend_wide(const PagedConsumer& self, Scope& scope, const LoadItem& item) {
  const auto& [t, rules, feed, conversion, turns, results] = self;
  const PagedItem own = item();
  const Ref sums = scope.accumulator(f32, {queries_per_warpgroup, *t.p.value_dim});
  const QueryRows rows = rows_to_score(self, own);
  const Scoring scoring(rules, rows, results.first_row());
  parts::OnlineSoftmax softmax = scoring.softmax(!rules.has_variant());
  const KeyLoop blocks{rules,
                       feed.queries,
                       feed.keys,
                       *feed.values,
                       t.c.tile_keys,
                       t.c.queries_in_registers,
                       turns ? &*turns : nullptr};
  if (conversion) feed.raw_keys->skip(max(own.end - own.begin, 0));
  when(own.begin < own.end,
       [&] { blocks.run(scoring, results.first_row(), own.begin, own.end, softmax, sums); });

  const PagedItem again = item();
  const QueryRows same_rows = again.query_rows(t, rules.variant);
  return results.save(
      again, sums,
      RowTotals::of({rules, same_rows, results.first_row()}, softmax, again, t.c.tile_keys));
}

// A latent cache's values are in `keys`. The weights pass through the queries' buffer, below the
// queries, in pieces that fit its width. `stored` follows the fence that those need.
void add_thin_values(const PagedConsumer& self, const Value& weights, const Ref& buffer,
                     const Ref& keys, const Ref& sums, const Body& stored) {
  const int64_t rows = self.t.c.thin_rows;
  const int64_t count = self.t.c.tile_keys;
  const int64_t width = std::gcd(count, padded(self.rules.dim));
  const auto place = [&](int64_t first) {
    return columns(buffer[slice((first / width + 1) * rows, rows)], width);
  };
  for (int64_t first = 0; first < count; first += width)
    place(first).store(slice(weights, 1, first, width));
  stored();
  const Ref values =
      self.feed.values ? self.feed.values->front() : columns(keys, self.rules.value_dim);
  for (int64_t first = 0; first < count; first += width)
    wgmma(sums, values[slice(first, width)].transposed(), place(first).transposed());
}

Value thin_products(const PagedConsumer& self, Scope& scope, const Ref& keys, const Ref& queries) {
  const Ref products = scope.accumulator(f32, {self.t.c.tile_keys, self.t.c.thin_rows});
  const int64_t depth = summed(self.rules.dim);
  self.conversion ? wgmma(products, self.conversion->widened_keys(keys), queries.transposed())
                  : wgmma(products, columns(keys, depth), columns(queries, depth).transposed());
  return transpose(products.load());
}

Value attend_thin(const PagedConsumer& self, Scope& scope, const PagedItem& item) {
  const PagedTiling& t = self.t;
  const Ref sums = scope.accumulator(f32, {padded(*t.p.value_dim), t.c.thin_rows});
  const QueryRows rows = rows_to_score(self, item);
  const Scoring scoring(self.rules, rows, constant(i32, 0), t.c.thin_rows);
  parts::OnlineSoftmax softmax = scoring.softmax(/*defers_sums=*/false, t.c.tile_keys);
  const Queue& keys = self.conversion ? *self.feed.raw_keys : self.feed.keys;
  const std::optional<Queue>& values = self.feed.values;
  when(item.begin < item.end, [&] {
    const Ref buffer = self.feed.queries.front();
    loop({item.begin, item.end}, [&](const Value& block) {
      // The product with the values runs on while the next keys are taken.
      const auto release = [&] {
        keys.pop();
        when(block.as(i32) > item.begin, [&] { values->pop(); });
      };
      run_scoped([&](Scope& step) {
        const Ref own_keys = keys.front();
        const Value products = thin_products(self, step, own_keys, buffer[slice(0, t.c.thin_rows)]);
        wgmma_wait();
        if (values && !self.conversion) release();
        const auto [weights, decay] =
            scoring.weigh(products, block.as(i32) * t.c.tile_keys, softmax);
        sums.store(sums.load() * transpose(decay));
        // Threads have read converted keys, so releasing those any sooner would take a fence more.
        add_thin_values(self, weights.as(self.rules.dtype), buffer, own_keys, sums, [&] {
          if (self.conversion) release();
        });
      });
      if (values) return;
      wgmma_wait();
      keys.pop();
    });
    wgmma_wait();
    if (values) values->pop();
    self.feed.queries.pop();
  });
  softmax.finish();
  return self.results.save(item, transpose(sums.load()),
                           RowTotals::of(scoring, softmax, item, t.c.tile_keys));
}

}  // namespace

void PagedConsumer::run(const LoadItem& item) const {
  const auto attend = [&] {
    const Var is_in_doubt(constant(boolean, false));
    const auto wide = [&] {
      run_scoped([&](Scope& scope) { is_in_doubt.store(attend_wide(*this, scope, item)); });
    };
    const auto thin = [&] {
      run_scoped([&](Scope& scope) { is_in_doubt.store(attend_thin(*this, scope, item())); });
    };
    named_scope("attend", [&] {
      if (t.is_only_thin()) return thin();
      t.c.thin_rows > 0 ? when(item().is_thin(t), thin, wide) : wide();
    });
    results.complete(item(), is_in_doubt.load());
  };
  if (t.c.warpgroups == 1) return attend();
  const auto pass_over = [&] {
    const PagedItem own = item();
    feed.pass_over(own, [&] {
      if (turns) when(~own.is_thin(t), [&] { turns->take([] {}); });
    });
  };
  when(results.first_row() < item().rows, attend, pass_over);
}

}  // namespace inlay::detail
