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

}  // namespace

QuerySums::QuerySums(Scope& scope, const BackwardOperands& x, const AttentionVariant& variant,
                     const Axis& warpgroup)
    : x_(x),
      variant_(variant),
      consumer_(warpgroup),
      shared_(scope.barriers("d_scores shared", score_stages, backward_consumers)),
      d_scores_(scope.shared("d_scores", x.p.dtype, {score_stages, x.block_keys(), step_rows},
                             {head_swizzle})),
      staging_(scope.shared("d_q staging", f32,
                            {backward_consumers, step_rows * piece_width(x) / line, line})),
      steps_(constant(u32, 0)),
      slot_(constant(i32, 0)),
      held_turn_(constant(i32, -1)) {}

int64_t QuerySums::piece_width(const BackwardOperands& x) {
  const bool has_room = padded(x.p.dim) + padded(*x.p.value_dim) < 512;
  return has_room && own_width(x) % 64 == 0 ? 64 : 32;
}

int64_t QuerySums::shared_bytes(const BackwardOperands& x) {
  return step_rows * (2 * score_stages * x.block_keys() + 4 * backward_consumers * piece_width(x));
}

void QuerySums::share(const BackwardItem& item, const QueryStep& step,
                      const Value& d_scores) const {
  const Value stage = steps_.load() % score_stages;
  // Consumers that have the same keys have the same gradients.
  x_.splits_keys() ? d_scores_[stage][slice(consumer_ * step_rows, step_rows)].store(d_scores)
                   : when(consumer_ == 0, [&] { d_scores_[stage].store(d_scores); });
  shared_[stage].arrive();
  steps_ += 1;
  slot_.store(x_.slot_of(item, step));
}

void QuerySums::add_earlier(const LoadBackwardItem& item, const Ref& keys, const Body& meanwhile,
                            const Body& beside) const {
  const Value earlier = steps_.load() - 1;
  const Ref d_scores = d_scores_[earlier % score_stages];
  const Ref sums = at_slot(x_.sums, slot_.load());
  shared_[earlier % score_stages].wait_parity(earlier / score_stages % 2);
  const int64_t width = piece_width(x_);
  const int64_t pieces = own_width(x_) / width;
  const Ref staging = staging_[consumer_];
  const int64_t lines = staging.shape().front();
  const Value turn = x_.turns ? own_turn(item()) : Value();
  // These kinds have no registers to wait beside a product.
  const bool waits_first = variant_.window || !x_.splits_keys();
  if (x_.turns && waits_first) take_turn(turn);
  for (int64_t piece = 0; piece < pieces; ++piece) {
    run_scoped([&](Scope& scope) {
      const bool is_last = piece == pieces - 1;
      const Value number = consumer_ * pieces + piece;
      const Ref part = scope.accumulator(f32, {step_rows, width});
      wgmma(part, d_scores.transposed(), keys[{whole, slice(number * width, width)}]);
      if (is_last) meanwhile();
      if (piece == 0 && x_.turns && !waits_first) take_turn(turn);
      wait_smem_to_gmem_reads();
      by_rows(staging).store(reshape(part.load(), {step_rows, -1, sum_strip}));
      if (is_last) beside();
      const auto add = [&] {
        reduce_smem_to_gmem(staging, sums[slice(number * lines, lines)], Combine::add);
      };
      x_.turns&& variant_.window ? when(turn >= 0, add) : add();
    });
  }
}

// The blocks that a tile sees add to it in their order. It is negative if this is none of them.
Value QuerySums::own_turn(const BackwardItem& item) const {
  if (!variant_.window) return item.number;
  const parts::Visibility sight(0, item.queries, item.keys, x_.p.causal, variant_.window);
  const KeyRange seen = seen_by_tiles(sight, slot_.load() / x_.p.heads - item.first_slot, 1);
  return select(item.number * x_.block_keys() <= reshape(*seen.last, {}),
                item.number - reshape(*seen.first, {}) / x_.block_keys(), -1);
}

void QuerySums::take_turn(const Value& turn) const {
  complete();
  when(variant_.window ? turn >= 0 : constant(boolean, true), [&] {
    held_turn_.store(slot_.load() * backward_consumers + consumer_.as(i32));
    semaphore_wait((*x_.turns)[held_turn_.load()], turn, {.decrement = false});
  });
}

void QuerySums::complete() const {
  wait_smem_to_gmem();
  if (!x_.turns) return;
  when(held_turn_.load() >= 0, [&] { semaphore_signal((*x_.turns)[held_turn_.load()]); });
  held_turn_.store(-1);
}

}  // namespace inlay::detail
