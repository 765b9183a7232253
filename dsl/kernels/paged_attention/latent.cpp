#include "inlay/dsl/kernels/paged_attention/latent.h"

#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"

namespace inlay::detail {

LatentConsumers::LatentConsumers(Scope& scope, const PagedTiling& tiling,
                                 const AttentionRules& rules, const PagedFeed& feed)
    : t_(tiling),
      rules_(rules),
      feed_(feed),
      weights_(scope, "weights", t_.p.dtype, {t_.rows(), padded(t_.c.tile_keys)},
               {1, t_.holders(), head_swizzle}),
      factors_(scope.shared("factors", f32, {3, t_.rows(), 1})) {}

void LatentConsumers::score(const LoadItem& item) const {
  const PagedItem own = item();
  const QueryRows rows = own.query_rows(t_, rules_.variant);
  const Scoring scoring(rules_, rows, constant(i32, 0));
  parts::OnlineSoftmax softmax = scoring.softmax(/*defers_sums=*/true);
  when(own.begin < own.end, [&] {
    const Ref queries = columns(feed_.queries.front(), summed(t_.p.dim));
    loop({own.begin, own.end}, [&](const Value& index) {
      run_scoped([&](Scope& scope) {
        const Value block = index.as(i32);
        const Ref products = scope.accumulator(f32, {t_.rows(), t_.c.tile_keys});
        wgmma(products, queries, columns(feed_.keys.front(), summed(t_.p.dim)).transposed());
        // The holders pop the keys, which they are the last to read.
        feed_.keys.skip(1);
        // The wait for the weights' buffer passes while the product runs.
        weights_.push_with([&](const Ref& stage, const Barrier& filled) {
          const parts::OnlineSoftmax::Block next =
              scoring.weigh(products.load(), block * t_.c.tile_keys, softmax);
          columns(stage, t_.c.tile_keys).store(next.weights.as(t_.p.dtype));
          factors_[0].store(next.decay);
          filled.arrive();
        });
      });
    });
    feed_.queries.pop();
  });
  softmax.finish();
  const RowTotals totals = RowTotals::of(scoring, softmax, own, t_.c.tile_keys);
  weights_.push_with([&](const Ref&, const Barrier& filled) {
    factors_.store(stack({totals.peak, totals.log_total, totals.normaliser}));
    filled.arrive();
  });
}

void LatentConsumers::hold(const LoadItem& item, const PagedResults& results,
                           const Value& holder) const {
  const Var is_in_doubt(constant(boolean, false));
  run_scoped([&](Scope& scope) {
    const Ref sums = scope.accumulator(f32, {t_.rows(), t_.held_columns()});
    const PagedItem own = item();
    loop({own.begin, own.end}, [&](const Value&) {
      const Ref values =
          feed_.keys.front()[{whole, slice(holder * t_.held_columns(), t_.held_columns())}];
      // From registers, they take less of shared memory's bandwidth, and the scorer needs no fence.
      const Value weights = columns(weights_.front(), t_.c.tile_keys).load();
      const Value decay = factors_[0].load();
      weights_.pop();
      sums.store(sums.load() * decay);
      // One instruction's operands have to fit the registers that the CTA is launched with.
      const int64_t width = t_.held_columns() == 256 ? 128 : t_.held_columns();
      for (int64_t first = 0; first < t_.held_columns(); first += width)
        wgmma(sums.sliced(1, slice(first, width)), weights, values.sliced(1, slice(first, width)));
      wgmma_wait();
      feed_.keys.pop();
    });
    weights_.front();
    const RowTotals totals{factors_[0].load(), factors_[1].load(), factors_[2].load()};
    weights_.pop();
    is_in_doubt.store(results.save(item(), sums, totals));
  });
  results.complete(item(), is_in_doubt.load());
}

}  // namespace inlay::detail
