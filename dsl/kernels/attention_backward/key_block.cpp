// A CTA keeps a block's keys and values in shared memory, and their gradients in registers, while
// the tiles of queries stream past. The scores are transposed, so that the weights and their
// gradients are left operands as they lie in registers.
#include "inlay/dsl/kernels/attention_backward/key_block.h"

#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/attention_backward/pairwise.h"
#include "inlay/dsl/math.h"
#include "inlay/runtime/core/target.h"

namespace inlay::detail {
namespace {

Queue block_queue(Scope& scope, const char* name, const BackwardOperands& x, int64_t dim,
                  int64_t swizzle) {
  return {scope, name, x.p.dtype, {x.block_keys(), padded(dim)}, {1, backward_consumers, swizzle}};
}

Ref step_buffers(Scope& scope, const char* name, const BackwardOperands& x, int64_t dim,
                 int64_t stages) {
  // A consumer's half of the columns starts at a multiple of the swizzle.
  const int64_t swizzle = x.splits_keys() || padded(dim) % 128 == 0 ? head_swizzle : 64;
  return scope.shared(name, x.p.dtype, {stages, step_rows, padded(dim)}, {swizzle});
}

int64_t stages_that_fit(const BackwardOperands& x, int64_t most) {
  const int64_t row = 2 * (padded(x.p.dim) + padded(*x.p.value_dim));
  // The rest is for the statistics and the barriers.
  const int64_t room =
      Target::shared_bytes - 3072 - QuerySums::shared_bytes(x) - x.block_keys() * row;
  return std::min(room / (step_rows * row), most);
}

Ref tile_of(const Ref& matrix, const Value& number, int64_t count) {
  return padded_rows(matrix, max(number, 0).as(i64) * count, count);
}

// The last tiles come first. Under a causal mask all blocks have those, so they are read together,
// and a block that waits for its turn does not wait long.
class Steps {
 public:
  Steps(const BackwardItem& item, int64_t group)
      : item_(item), group_(group), head_(item.head * group), tile_(item.end) {}

  Value count() const { return clamp((item_.end - item_.begin) * group_, 0, longest); }

  /// The first is known not to move on to another head.
  QueryStep next(bool is_first = false) const {
    const Value wraps =
        group_ > 1 && !is_first ? tile_.load() == item_.begin : constant(boolean, false);
    head_ += wraps.as(i32);
    tile_.store(select(wraps, item_.end, tile_.load()) - 1);
    return {head_.load(), tile_.load()};
  }

 private:
  const BackwardItem& item_;
  int64_t group_;
  Var head_;
  Var tile_;
};

}  // namespace

KeyBlock::KeyBlock(Scope& scope, const BackwardOperands& x, const AttentionVariant& variant,
                   const Axis& warpgroup, int64_t stages)
    : x_(x),
      variant_(variant),
      consumer_(warpgroup),
      keys_(block_queue(scope, "keys", x, x.p.dim, 2 * QuerySums::piece_width(x))),
      values_(block_queue(scope, "values", x, *x.p.value_dim, head_swizzle)),
      stages_(stages_that_fit(x, stages)),
      ring_(scope, "queries", {.stages = stages_, .fills = 3, .releases = backward_consumers}),
      queries_(step_buffers(scope, "queries", x, x.p.dim, stages_)),
      d_out_(step_buffers(scope, "d_out", x, *x.p.value_dim, stages_)),
      statistics_(scope.shared("statistics", f32, {stages_, 2, step_rows})),
      loaded_(constant(u32, 0)),
      query_sums_(scope, x, variant, warpgroup) {}

void KeyBlock::load(const BackwardItem& item) const {
  const Steps steps(item, x_.group());
  loop(steps.count(), [&](const Value& number) {
    const QueryStep step = steps.next();
    const RingStage stage = ring_.at(loaded_.load());
    loaded_ += 1;
    const Barrier filled = ring_.acquire(stage);
    for (const auto& [array, buffers] : {std::pair(x_.q, queries_), {x_.d_out, d_out_}}) {
      copy_gmem_to_smem(tile_of(x_.queries_of(array, item, step.head), step.tile, step_rows),
                        buffers[stage.index], filled);
    }
    copy_gmem_to_smem(at_slot(x_.statistics, x_.slot_of(item, step)), statistics_[stage.index],
                      filled);
    // Their buffers are free only as the block before ends.
    when(number == 0, [&] {
      values_.push(tile_of(x_.keys_of(x_.v, item, item.head), item.number, x_.block_keys()));
      keys_.push(tile_of(x_.keys_of(x_.k, item, item.head), item.number, x_.block_keys()));
    });
  });
}

// Where this consumer's keys start in the block.
Value KeyBlock::own_keys() const { return consumer_ * (x_.splits_keys() ? step_rows : 0); }

Ref KeyBlock::own_columns(const Ref& matrix, int64_t dim) const {
  if (x_.splits_keys()) return columns(matrix, dim);
  const int64_t half = padded(dim) / backward_consumers;
  return matrix[{whole, slice(consumer_ * half, half)}];
}

// Adds a step to the values' gradients, and returns those of its scores.
Value KeyBlock::differentiate(const Weighing& weighing, const QueryStep& step, const Value& stage,
                              const Ref& keys, const Ref& values, const Ref& value_sums) const {
  // These kinds have no registers for both products at once.
  const bool is_tight = variant_.window || variant_.score || variant_.mask || !x_.splits_keys() ||
                        x_.turns || x_.p.packed;
  // And these have none for the weights beside the second.
  const bool frees_weights = !x_.splits_keys() && (x_.turns || x_.p.packed || variant_.score);
  const auto statistic = [&](int64_t kind, int64_t first, int64_t width) {
    return reshape(statistics_[{stage, kind, slice(first, width)}].load(), {1, width});
  };
  const Value is_on_edge = weighing.is_on_edge(step);
  const Var d_scores(full(x_.p.dtype, {step_rows, step_rows}, 0));
  run_scoped([&](Scope& scope) {
    // The products keep shared memory busy, so a load has to start long before it is needed.
    const Value offsets = statistic(0, 0, step_rows);
    const auto multiply = [&](const Ref& a, const Ref& b, int64_t dim) {
      const Ref products = scope.accumulator(f32, {step_rows, step_rows});
      wgmma(products, columns(a, summed(dim)), columns(b, summed(dim)).transposed());
      return products;
    };
    const auto multiply_values = [&] { return multiply(values, d_out_[stage], *x_.p.value_dim); };
    const Ref products = multiply(keys, queries_[stage], x_.p.dim);
    Ref d_weights = is_tight ? Ref() : multiply_values();
    const auto [weights, times_slope] = weighing.weigh(step, products.load(), offsets, is_on_edge);
    const auto add_values = [&, weights = weights] {
      wgmma(value_sums, weights, own_columns(d_out_[stage], *x_.p.value_dim));
    };
    if (frees_weights) {
      add_values();
      wgmma_wait();
    }
    if (is_tight) d_weights = multiply_values();
    // Nor is there room for all the rows' means at once.
    constexpr int64_t width = 16;
    Values pieces;
    Value means = statistic(1, 0, width);
    for (int64_t first = 0; first < step_rows; first += width) {
      const Value excess = d_weights[{whole, slice(first, width)}].load() + means;
      if (first + width < step_rows) means = statistic(1, first + width, width);
      pieces.push_back((slice(times_slope, 1, first, width) * excess).as(x_.p.dtype));
    }
    d_scores.store(concatenate(pieces, 1));
    // Any sooner, it would hold registers that the lines above need.
    if (!frees_weights) add_values();
  });
  return d_scores.load();
}

void KeyBlock::run_steps(const LoadBackwardItem& item, const Ref& key_sums,
                         const Ref& value_sums) const {
  const Weighing weighing(x_.p, variant_, item, [&](const BackwardItem& own) {
    return own.number * x_.block_keys() + own_keys().as(i32);
  });
  const BackwardItem block = item();
  const Ref keys = keys_.front();
  const Slice own = slice(own_keys(), step_rows);
  const Ref values = values_.front()[own];
  const Steps steps(block, x_.group());
  const auto run_step = [&](bool is_first) {
    const QueryStep step = steps.next(is_first);
    const RingStage stage = ring_.at(query_sums_.steps());
    ring_.wait(stage);
    const Ref queries = queries_[stage.index];
    const Value d_scores =
        differentiate(weighing, step, stage.index, keys[own], values, value_sums);
    const auto add_queries = [&] { wgmma(key_sums, d_scores, own_columns(queries, x_.p.dim)); };
    const auto share = [&] { query_sums_.share(block, step, d_scores); };
    if (is_first) {
      add_queries();
      share();
    } else {
      query_sums_.add_earlier(item, keys, add_queries, share);
    }
    wgmma_wait();
    ring_.emptied(stage.index).arrive();
  };
  run_step(/*is_first=*/true);
  loop({1, steps.count()}, [&](const Value&) { run_step(/*is_first=*/false); });
  values_.pop();
  query_sums_.add_earlier(item, keys, [] {}, [] {});
  keys_.pop();
}

void KeyBlock::store(const BackwardItem& item, const Ref& array, const Value& sums) const {
  const int64_t width = sums.shape().back();
  const Value first_key = max(item.number, 0).as(i64) * x_.block_keys() + own_keys();
  const Slice own = slice(consumer_ * (x_.splits_keys() ? 0 : width), width);
  x_.keys_of(array, item, item.head)[{slice(first_key, step_rows), own}].store(sums.as(x_.p.dtype));
}

void KeyBlock::multiply(const LoadBackwardItem& item) const {
  const Var is_in_doubt(constant(boolean, false));
  run_scoped([&](Scope& scope) {
    const auto sums_for = [&](int64_t dim) {
      return scope.accumulator(f32, {step_rows, x_.held_columns(dim)});
    };
    const Ref key_sums = sums_for(x_.p.dim);
    const Ref value_sums = sums_for(*x_.p.value_dim);
    const BackwardItem own = item();
    when(own.begin < own.end, [&] { run_steps(item, key_sums, value_sums); });
    // In bf16's range, since only a sum that is not finite is in doubt.
    const Value one = constant(f32, 1);
    is_in_doubt.store(
        reduce_max(overflows(key_sums, one, bf16) | overflows(value_sums, one, bf16)));
    const BackwardItem again = item();
    named_scope("store", [&] {
      store(again, x_.d_v, value_sums.load());
      store(again, x_.d_k, key_sums.load() * *x_.p.scale);
    });
    query_sums_.complete();
    semaphore_signal(x_.ended_of(BackwardPhase::multiply, again, again.head));
  });
  when(is_in_doubt.load(), [&] { named_scope("pair by pair", [&] { redo(item()); }); });
}

void KeyBlock::redo(const BackwardItem& item) const {
  const auto share_of = [&](int64_t dim) {
    const int64_t width = padded(dim) / (x_.splits_keys() ? 1 : backward_consumers);
    return slice(consumer_ * (x_.splits_keys() ? 0 : width), width);
  };
  redo_keys(x_, variant_, item, item.number * x_.block_keys() + own_keys().as(i32),
            {share_of(x_.p.dim), share_of(*x_.p.value_dim)});
}

}  // namespace inlay::detail
