#include "inlay/dsl/pipelines/queue.h"

#include <fmt/format.h>

#include "inlay/dsl/async.h"
#include "inlay/dsl/debug.h"

namespace inlay {
namespace {

Var counter(int64_t start, Here here) { return Var({constant(u32, {start, here}), here}); }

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
      back_(counter(2 * stages_, here)),
      front_(counter(0, here)) {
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
}

void Queue::reserve(Here here) const {
  const detail::CalledFrom caller(here);
  ring_.acquire(ring_.at(back_.load()));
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

void Queue::skip(const Term& count) const {
  const detail::CalledFrom caller(count.here());
  front_.store((front_.load() + count.integer("a count of tiles", u32)) % (2 * stages_));
}

// A copy that nobody waits for would land in what the next scope keeps there.
void Queue::drain(Here here) const {
  const detail::CalledFrom caller(here);
  loop((back_.load() != 2 * stages_).as(u32) * stages_, [&](const Value&) {
    ring_.wait(ring_.at(back_.load() + stages_));
    advance(back_);
  });
}

void Queue::advance(const Var& place) const { place.store((place.load() + 1) % (2 * stages_)); }

}  // namespace inlay
