#include "inlay/dsl/pipelines/pipeline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "inlay/dsl/debug.h"

namespace inlay {
namespace {

PipelineOptions checked(const PipelineOptions& options, size_t blocks, Here here) {
  if (blocks == 0) fail_recording("a pipeline needs a block to load", here);
  if (options.delay_release < 0 || options.delay_release >= options.stages) {
    fail_recording(fmt::format("a pipeline needs 0 <= delay_release < stages, and has {} and {}",
                               options.delay_release, options.stages),
                   here);
  }
  if (options.helpers < 0) fail_recording("a pipeline has 0 or more helpers", here);
  // The last step has to be loaded while the others still hold their stages.
  const int64_t most = options.take_turns ? 0 : options.stages - options.delay_release;
  if (options.stagger < 0 || options.stagger > most) {
    fail_recording(
        fmt::format("this pipeline can stagger from 0 to {} steps, not {}", most, options.stagger),
        here);
  }
  return options;
}

int64_t count_consumers(const Axis& warpgroups, int64_t helpers, Here here) {
  const int64_t count = warpgroups.size().as_constant(here).value_or(0) - helpers;
  if (level_of(warpgroups) == detail::AxisLevel::warpgroup && count >= 2) return count - 1;
  fail_recording(
      "a pipeline needs a warpgroup axis of 2 or more: the last loads and the others compute",
      here);
}

int64_t count_sharing_ctas(const std::vector<StagedBlock>& blocks) {
  for (const StagedBlock& block : blocks) {
    if (!block.multicast) continue;
    if (level_of(*block.multicast) != detail::AxisLevel::cluster) {
      fail_recording("a block is multicast along the cluster axis only", block.here);
    }
    return *block.multicast->size().as_constant(block.here);
  }
  return 1;
}

int64_t count_parts(const std::vector<StagedBlock>& blocks) {
  int64_t parts = 0;
  for (const StagedBlock& block : blocks) {
    const bool has_dim = block.parts_dim >= 0 && block.parts_dim < std::ssize(block.shape);
    if (block.parts != 1 &&
        (block.parts < 1 || !has_dim || block.shape[block.parts_dim] % block.parts != 0)) {
      fail_recording(fmt::format("[{}] cannot be cut into {} equal parts along dimension {}",
                                 fmt::join(block.shape, ", "), block.parts, block.parts_dim),
                     block.here);
    }
    parts += block.parts;
  }
  return parts;
}

Ref part_of(const Ref& stage, const StagedBlock& block, int64_t part) {
  if (block.parts == 1) return stage;
  const int64_t size = block.shape[block.parts_dim] / block.parts;
  return stage.sliced(block.parts_dim, slice(part * size, size));
}

void fill(const Ref& buffer, const StageSource& source, const StagedBlock& block,
          const Barrier& filled) {
  if (const auto* view = std::get_if<Ref>(&source)) {
    return copy_gmem_to_smem(*view, buffer, filled,
                             {.multicast = block.multicast, .cache = block.cache});
  }
  if (const auto* either = std::get_if<EitherView>(&source)) {
    return when(
        either->condition, [&] { fill(buffer, either->if_true, block, filled); },
        [&] { fill(buffer, either->if_false, block, filled); });
  }
  // Only a multicast's landing keeps the CTAs' releases of a stage in step.
  if (block.multicast)
    fail_recording(fmt::format(
        "\"{}\" is multicast, so its source is a view, and not a tile or picked rows", block.name));
  if (const auto* rows = std::get_if<Elements>(&source)) return rows->copy_to(buffer, filled);
  const auto& tile = std::get<Value>(source);
  if (tile.shape() != buffer.shape()) {
    fail_recording(fmt::format("\"{}\" takes a tile of shape {}, not {}", block.name,
                               buffer.shape(), tile.shape()));
  }
  buffer.store(tile);
  filled.arrive();
}

Var counter(Here here) { return Var({constant(i32, {0, here}), here}); }

}  // namespace

StageSources::StageSources(const std::vector<Ref>& views) : vector(views.begin(), views.end()) {}

Pipeline::Pipeline(Scope& scope, const Axis& warpgroups, std::vector<StagedBlock> blocks,
                   const PipelineOptions& options, Here here)
    : blocks_(std::move(blocks)),
      options_(checked(options, blocks_.size(), here)),
      warpgroup_(warpgroups),
      consumers_(count_consumers(warpgroups, options.helpers, here)),
      sharing_ctas_(count_sharing_ctas(blocks_)),
      ring_(scope, "",
            {.stages = options.stages,
             .fills = count_parts(blocks_),
             .releases = (options.take_turns ? 1 : consumers_) * sharing_ctas_},
            here),
      stage_(counter(here)),
      lap_(counter(here)),
      runs_(counter(here)) {
  for (const StagedBlock& block : blocks_) {
    Shape ring = block.shape;
    ring.insert(ring.begin(), options.stages);
    buffers_.push_back(scope.shared(block.name, block.dtype, ring, {block.swizzle}, block.here));
  }
  if (options.take_turns || options.stagger > 0)
    turns_.emplace(scope, warpgroups, consumers_, here);
  if (sharing_ctas_ > 1) scope.on_exit([*this, here] { drain(here); });
}

void Pipeline::run(const Term& steps, const MixedSources& sources,
                   const std::function<void(const Step&)>& each_step, const Body& epilogue) const {
  const detail::CalledFrom caller(steps.here());
  const Value count = steps.integer("a number of steps");
  const auto work = [&](const Body& after_last_step) {
    named_scope("main loop", [&] { compute(count, each_step, after_last_step); });
    if (epilogue) named_scope("epilogue", epilogue);
  };
  on_loader([&] { named_scope("loads", [&] { load(count, sources); }); });
  on_compute([&] { options_.take_turns ? take_turn(count, work) : work({}); });
}

void Pipeline::on_loader(const Body& body, Here here) const {
  on_warpgroups({.first = consumers_, .registers = options_.loader_registers}, body, here);
}

void Pipeline::on_compute(const Body& body, Here here) const {
  on_warpgroups({.count = consumers_}, body, here);
}

void Pipeline::load(const Value& steps, const MixedSources& sources) const {
  loop(steps, [&](const Value& step) {
    const StageSources given = sources(step);
    if (const int64_t wanted = count_parts(blocks_); std::ssize(given) != wanted) {
      fail_recording(fmt::format("the pipeline has {} {} and gets {} sources", wanted,
                                 wanted == std::ssize(blocks_) ? "blocks" : "parts of blocks",
                                 given.size()));
    }
    const RingStage stage = position();
    const Barrier filled = ring_.acquire(stage);
    auto source = given.begin();
    for (size_t at = 0; at < blocks_.size(); ++at) {
      const StagedBlock& block = blocks_[at];
      for (int64_t part = 0; part < block.parts; ++part)
        fill(part_of(buffers_[at][stage.index], block, part), *source++, block, filled);
    }
    advance();
  });
}

void Pipeline::compute(const Value& steps, const std::function<void(const Step&)>& each_step,
                       const Body& after_last_step) const {
  const int64_t delay = options_.delay_release;
  StartedWork readers;
  loop(steps, [&](const Value& index) {
    if (options_.stagger > 0) await_last_steps(steps, index);
    const RingStage stage = position();
    ring_.wait(stage);
    Step step{index, {}};
    for (const Ref& ring : buffers_) step.blocks.push_back(ring[stage.index]);
    each_step(step);
    readers = StartedWork(buffers_);
    readers.wait(delay);
    when(index >= delay, [&] { release(delay); });
    advance();
  });
  if (after_last_step) after_last_step();
  if (options_.stagger > 0)
    when(is_staggered(steps) & (warpgroup_ + 1 < consumers_), [&] { turns_->pass(); });
  if (delay > 0) readers.wait(0);
  for (int64_t late = delay; late > 0; --late) when(steps >= late, [&] { release(late); });
}

// A barrier tells only two phases apart, so a warpgroup must not look at the ring until the one
// before it has seen all its own steps land. That also keeps them off the tensor cores together.
void Pipeline::take_turn(const Value& steps, const std::function<void(const Body&)>& work) const {
  const auto own_turn = [&] {
    turns_->wait();
    work([&] { turns_->pass(); });
  };
  when(runs_.load() == warpgroup_.as(i32), own_turn, [&] { skip(steps); });
  runs_.store((runs_.load() + 1) % consumers_);
}

// With shorter runs, the first warpgroup could get two phases ahead of the next.
Value Pipeline::is_staggered(const Value& steps) const { return steps >= options_.stages; }

void Pipeline::await_last_steps(const Value& steps, const Value& index) const {
  when(is_staggered(steps) & (index == steps - options_.stagger) & (warpgroup_ > 0),
       [&] { turns_->wait(); });
}

void Pipeline::skip(const Value& steps) const {
  const Value next = stage_.load() + (max(steps, 0) % (2 * options_.stages)).as(i32);
  stage_.store(next % options_.stages);
  lap_.store((lap_.load() + next / options_.stages) & 1);
}

// Once every CTA has released every stage, nothing of theirs is on its way here. That is so before
// their last epilogues, while a barrier of the cluster would come after those.
void Pipeline::drain(Here here) const {
  const detail::CalledFrom caller(here);
  on_loader([&] {
    loop(options_.stages, [&](const Value&) {
      ring_.acquire(position());
      advance();
    });
  });
  ring_.promise_drained();
  for (const Ref& ring : buffers_) promise_drained(ring);
}

void Pipeline::advance() const {
  const RingStage next = ring_.after(position());
  stage_.store(next.index);
  lap_.store(next.lap);
}

// Any CTA's producer overwrites this CTA's stage, so each of them has to hear of it.
void Pipeline::release(int64_t steps_ago) const {
  const Value earlier = stage_.load() - steps_ago;
  const Barrier emptied = ring_.emptied(select(earlier < 0, earlier + options_.stages, earlier));
  if (sharing_ctas_ == 1) return emptied.arrive();
  for (int64_t cta = 0; cta < sharing_ctas_; ++cta) emptied.arrive_on_block(cta);
}

}  // namespace inlay
