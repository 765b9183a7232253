#include "inlay/dsl/kernels/attention_backward/query_sums.h"

#include "inlay/dsl/array.h"
#include "inlay/dsl/async.h"
#include "inlay/dsl/kernels/attention_backward/query_rows.h"
#include "inlay/dsl/kernels/attention_backward/schedule.h"

namespace inlay::detail {
namespace {

constexpr int64_t score_stages = 2;
constexpr int64_t line = 256;

int64_t own_width(const BackwardOperands& x) { return padded(x.p.dim) / backward_consumers; }
// Of the columns that are multiplied and added at a time.
int64_t piece_width(const BackwardOperands& x) { return own_width(x) % 64 == 0 ? 64 : 32; }

}  // namespace

QuerySums::QuerySums(Scope& scope, const BackwardOperands& x, const AttentionVariant& variant,
                     const Axis& warpgroup)
    : x_(x),
      variant_(variant),
      consumer_(warpgroup),
      ring_(scope, "d_scores", {score_stages, backward_consumers, backward_consumers}),
      d_scores_(scope.shared("d_scores", x.p.dtype, {score_stages, x.block_keys(), step_rows},
                             {head_swizzle})),
      staging_(scope.shared("d_q staging", f32,
                            {backward_consumers, step_rows * piece_width(x) / line, line})),
      steps_(constant(u32, 0)),
      head_(constant(i32, 0)),
      tile_(constant(i32, 0)),
      held_turn_(constant(i32, -1)) {}

int64_t QuerySums::shared_bytes(const BackwardOperands& x) {
  return step_rows * (2 * score_stages * x.block_keys() + 4 * backward_consumers * piece_width(x));
}

void QuerySums::share(const Value& d_scores) const {
  const RingStage stage = ring_.at(steps_.load());
  const Barrier filled = ring_.acquire(stage);
  const Ref own = d_scores_[stage.index];
  // Consumers that have the same keys have the same gradients.
  x_.splits_keys() ? own[slice(consumer_ * step_rows, step_rows)].store(d_scores)
                   : when(consumer_ == 0, [&] { own.store(d_scores); });
  filled.arrive();
}

void QuerySums::set_earlier(const QueryStep& step) const {
  steps_.store((steps_.load() + 1) % (2 * score_stages));
  head_.store(step.head);
  tile_.store(step.tile);
}

void QuerySums::add_earlier(const BackwardItem& item, const Ref& keys, const Body& meanwhile,
                            const Body& after_earlier) const {
  const RingStage stage = ring_.at(steps_.load() + (2 * score_stages - 1));
  ring_.wait(stage);
  const int64_t width = piece_width(x_);
  const int64_t pieces = own_width(x_) / width;
  const Ref staging = staging_[consumer_];
  const int64_t lines = staging.shape().front();
  const Var adds(constant(boolean, true));
  for (int64_t piece = 0; piece < pieces; ++piece) {
    run_scoped([&](Scope& scope) {
      const Value number = consumer_ * pieces + piece;
      const Ref part = scope.accumulator(f32, {step_rows, width});
      wgmma(part, d_scores_[stage.index].transposed(), keys[{whole, slice(number * width, width)}]);
      if (piece == pieces - 1) meanwhile();
      if (piece == 0 && x_.turns) adds.store(take_turn(item));
      wait_smem_to_gmem_reads();
      const Value values = part.load();
      if (piece == pieces - 1) ring_.emptied(stage.index).arrive();
      if (piece == 0) after_earlier();
      by_rows(staging).store(reshape(values, {step_rows, -1, sum_strip}));
      const Ref sums = x_.slot_of(x_.sums, item, head_.load(), tile_.load());
      const auto add = [&] {
        reduce_smem_to_gmem(staging, sums[slice(number * lines, lines)], Combine::add);
      };
      x_.turns&& variant_.window ? when(adds.load(), add) : add();
    });
  }
}

// The blocks that a tile sees add to it in their order. Returns whether this is one of them.
Value QuerySums::take_turn(const BackwardItem& item) const {
  complete();
  Value first_block = constant(i32, 0);
  Value is_seen = constant(boolean, true);
  if (variant_.window) {
    const parts::Visibility sight(0, item.queries, item.keys, x_.p.causal, variant_.window);
    const KeyRange seen = seen_by_tiles(sight, tile_.load(), 1);
    first_block = reshape(*seen.first, {}) / x_.block_keys();
    is_seen =
        (first_block <= item.number) & (item.number * x_.block_keys() <= reshape(*seen.last, {}));
  }
  when(is_seen, [&] {
    const Value slot = (item.first_slot + tile_.load()) * x_.p.heads + head_.load();
    held_turn_.store(slot * backward_consumers + consumer_.as(i32));
    semaphore_wait((*x_.turns)[held_turn_.load()], item.number - first_block, {.decrement = false});
  });
  return is_seen;
}

void QuerySums::complete() const {
  wait_smem_to_gmem();
  if (!x_.turns) return;
  when(held_turn_.load() >= 0, [&] { semaphore_signal((*x_.turns)[held_turn_.load()]); });
  held_turn_.store(-1);
}

}  // namespace inlay::detail
