// The exponentials take half as long as the products, so both must run at once. A warpgroup starts
// a block's scores together with the block before's output, and takes the softmax of the first
// while the second runs.
#include "inlay/dsl/kernels/attention/key_loop.h"

#include "inlay/dsl/async.h"

namespace inlay::detail {

void KeyLoop::run(const Scoring& scoring, const Value& first_row, const Value& begin,
                  const Value& end, parts::OnlineSoftmax& softmax, const Ref& sums) const {
  constexpr int64_t rows = queries_per_warpgroup;
  const Ref own_queries = columns(queries.front()[slice(first_row, rows)], summed(rules.dim));
  const Value held_queries = queries_in_registers ? own_queries.load() : Value();
  if (queries_in_registers) queries.pop();
  const Var earlier_weights(full(rules.dtype, {rows, tile_keys}, 0));
  const Var decay(full(f32, {rows, 1}, 1));
  // Just before a wait, it hides the time that looking at the barrier takes.
  const auto rescale = [&] { sums.store(sums.load() * decay.load()); };
  const auto add_values = [&] {
    const Value weights = earlier_weights.load();
    wgmma(sums, weights, columns(values.front(), rules.value_dim));
  };
  const auto step = [&](const Value& block, bool is_first) {
    run_scoped([&](Scope& scope) {
      if (!is_first) rescale();
      const Ref own_keys = columns(keys.front(), summed(rules.dim));
      const Ref products = scope.accumulator(f32, {rows, tile_keys});
      const auto multiply = [&] {
        queries_in_registers ? wgmma(products, held_queries, own_keys.transposed())
                             : wgmma(products, own_queries, own_keys.transposed());
        if (!is_first) add_values();
      };
      turns != nullptr ? turns->take(multiply) : multiply();
      const Value scores = products.load();
      keys.pop();
      // The next tile's queries load while this one finishes.
      if (!queries_in_registers) when(block + 1 == end, [&] { queries.pop(); });
      const parts::OnlineSoftmax::Block next = scoring.weigh(scores, block * tile_keys, softmax);
      if (!is_first) {
        wgmma_wait();
        values.pop();
        decay.store(next.decay);
      }
      earlier_weights.store(next.weights.as(rules.dtype));
    });
  };
  step(begin, /*is_first=*/true);
  loop({begin + 1, end}, [&](const Value& block) { step(block.as(i32), /*is_first=*/false); });
  rescale();
  add_values();
  softmax.finish();
  wgmma_wait();
  values.pop();
}

}  // namespace inlay::detail
