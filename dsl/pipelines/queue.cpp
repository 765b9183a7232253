#include "inlay/dsl/pipelines/queue.h"

#include <fmt/format.h>

#include "inlay/dsl/async.h"
#include "inlay/dsl/debug.h"

namespace inlay {
namespace {

Var wrapping_counter(Here here) { return Var({constant(u32, {0, here}), here}); }

Shape stacked(Shape shape, int64_t count) {
  shape.insert(shape.begin(), count);
  return shape;
}

int64_t checked_stages(const QueueOptions& options, Here here) {
  if (options.stages >= 1 && options.consumers >= 1) return options.stages;
  fail_recording(fmt::format("a queue has 1 or more stages and consumers, not {} and {}",
                             options.stages, options.consumers),
                 here);
}

}  // namespace

Queue::Queue(Scope& scope, std::string_view name, DType dtype, const Shape& shape,
             const QueueOptions& options, Here here)
    : stages_(checked_stages(options, here)),
      ring_(scope, std::string(name), {.stages = stages_, .releases = options.consumers}, here),
      buffers_(scope.shared(name, dtype, stacked(shape, stages_), {options.swizzle}, here)),
      back_(wrapping_counter(here)),
      front_(wrapping_counter(here)),
      has_pushed_(wrapping_counter(here)) {
  scope.on_exit([*this, here] { drain(here); });
}

void Queue::push(const Ref& source, Here here) const {
  push_with(
      [&](const Ref& stage, const Barrier& filled) { copy_gmem_to_smem(source, stage, filled); },
      here);
}

void Queue::push_with(const std::function<void(const Ref&, const Barrier&)>& fill,
                      Here here) const {
  const detail::CalledFrom caller(here);
  const RingStage stage = ring_.at(back_.load());
  const Barrier filled = ring_.acquire(stage);
  fill(buffers_[stage.index], filled);
  advance(back_);
  has_pushed_.store(1);
}

Ref Queue::front(Here here) const {
  const detail::CalledFrom caller(here);
  const RingStage stage = ring_.at(front_.load());
  ring_.wait(stage);
  return buffers_[stage.index];
}

void Queue::pop(Here here) const {
  const detail::CalledFrom caller(here);
  ring_.emptied(ring_.at(front_.load()).index).arrive();
  advance(front_);
}

// A copy that nobody waits for would land in what the next scope keeps there.
void Queue::drain(Here here) const {
  const detail::CalledFrom caller(here);
  loop(has_pushed_.load() * stages_, [&](const Value&) {
    ring_.wait(ring_.at(back_.load() + stages_));
    advance(back_);
  });
}

void Queue::advance(const Var& place) const { place.store((place.load() + 1) % (2 * stages_)); }

}  // namespace inlay
