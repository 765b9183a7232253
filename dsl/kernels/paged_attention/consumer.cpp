// A tile of many rows takes attention's own loop. Decoding has few, which would be padded to 64.
// So a thin tile's products are transposed: the keys are their rows, and the queries their columns.
#include "inlay/dsl/kernels/paged_attention/consumer.h"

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
  const auto& [t, rules, feed, conversion, results] = self;
  const PagedItem own = item();
  const Ref sums = scope.accumulator(f32, {queries_per_warpgroup, *t.p.value_dim});
  const QueryRows rows = rows_to_score(self, own);
  const Scoring scoring(rules, rows, results.first_row());
  parts::OnlineSoftmax softmax = scoring.softmax(!rules.has_variant());
  const KeyLoop blocks{rules,        feed.queries,  feed.keys,
                       *feed.values, t.c.tile_keys, t.c.queries_in_registers};
  if (conversion) feed.raw_keys->skip(max(own.end - own.begin, 0));
  when(own.begin < own.end,
       [&] { blocks.run(scoring, results.first_row(), own.begin, own.end, softmax, sums); });

  const PagedItem again = item();
  const QueryRows same_rows = again.query_rows(t, rules.variant);
  return results.save(
      again, sums,
      RowTotals::of({rules, same_rows, results.first_row()}, softmax, again, t.c.tile_keys));
}

// The weights pass through the queries' buffer, below the queries, in pieces of one swizzle's
// width.
void add_thin_values(const PagedConsumer& self, const Value& weights, const Ref& buffer,
                     const Ref& sums) {
  const int64_t rows = self.t.c.thin_rows;
  const auto place = [&](int64_t piece) {
    return columns(buffer[slice((piece + 1) * rows, rows)], 64);
  };
  const int64_t pieces = self.t.c.tile_keys / 64;
  for (int64_t piece = 0; piece < pieces; ++piece)
    place(piece).store(slice(weights, 1, piece * 64, 64));
  const Ref values = self.feed.values ? self.feed.values->front()
                                      : columns(self.feed.keys.front(), self.rules.value_dim);
  for (int64_t piece = 0; piece < pieces; ++piece)
    wgmma(sums, values[slice(piece * 64, 64)].transposed(), place(piece).transposed());
  if (self.feed.values) return;
  wgmma_wait();
  self.feed.keys.pop();
}

Value thin_products(const PagedConsumer& self, Scope& scope, const Ref& queries) {
  const Ref products = scope.accumulator(f32, {self.t.c.tile_keys, self.t.c.thin_rows});
  if (self.conversion) {
    wgmma(products, self.conversion->take_keys(), queries.transposed());
    return transpose(products.load());
  }
  const int64_t depth = summed(self.rules.dim);
  wgmma(products, columns(self.feed.keys.front(), depth), columns(queries, depth).transposed());
  const Value transposed = products.load();
  if (self.feed.values) self.feed.keys.pop();
  return transpose(transposed);
}

Value attend_thin(const PagedConsumer& self, Scope& scope, const PagedItem& item) {
  const PagedTiling& t = self.t;
  const Ref sums = scope.accumulator(f32, {padded(*t.p.value_dim), t.c.thin_rows});
  const QueryRows rows = rows_to_score(self, item);
  const Scoring scoring(self.rules, rows, constant(i32, 0), t.c.thin_rows);
  parts::OnlineSoftmax softmax = scoring.softmax(/*defers_sums=*/false, t.c.tile_keys);
  // Their product runs on while the next keys are taken.
  const auto pop_values = [&] {
    if (self.feed.values) self.feed.values->pop();
  };
  when(item.begin < item.end, [&] {
    const Ref buffer = self.feed.queries.front();
    loop({item.begin, item.end}, [&](const Value& block) {
      run_scoped([&](Scope& step) {
        const Value products = thin_products(self, step, buffer[slice(0, t.c.thin_rows)]);
        wgmma_wait();
        when(block.as(i32) > item.begin, pop_values);
        const auto [weights, decay] =
            scoring.weigh(products, block.as(i32) * t.c.tile_keys, softmax);
        sums.store(sums.load() * transpose(decay));
        add_thin_values(self, weights.as(self.rules.dtype), buffer, sums);
      });
    });
    wgmma_wait();
    pop_values();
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
  when(results.first_row() < item().rows, attend, [&] { feed.pass_over(item()); });
}

}  // namespace inlay::detail
