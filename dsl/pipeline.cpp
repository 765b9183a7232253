#include "inlay/dsl/pipeline.h"

#include <algorithm>
#include <fmt/format.h>

#include "inlay/dsl/async.h"

namespace inlay {
namespace {

using detail::Builder;

PipelineOptions checked(const PipelineOptions& options, size_t blocks, Here here) {
  const Builder builder(here);
  if (blocks == 0) builder.fail("a pipeline needs a block to load");
  if (options.delay_release < 0 || options.delay_release >= options.stages) {
    builder.fail(fmt::format("a pipeline needs 0 <= delay_release < stages, and has {} and {}",
                             options.delay_release, options.stages));
  }
  return options;
}

int64_t count_compute_warpgroups(const Axis& warpgroups, Here here) {
  const int64_t count = warpgroups.size().as_constant(here).value_or(0);
  if (warpgroups.level() == detail::AxisLevel::warpgroup && count >= 2) return count - 1;
  Builder(here).fail(
      "a pipeline needs a warpgroup axis of 2 or more: the last loads and the others compute");
}

int64_t count_sharing_blocks(const std::vector<StagedBlock>& blocks) {
  for (const StagedBlock& block : blocks) {
    if (!block.multicast) continue;
    if (block.multicast->level() != detail::AxisLevel::cluster) {
      Builder(block.here).fail("a block is multicast along the cluster axis only");
    }
    return *block.multicast->size().as_constant(block.here);
  }
  return 1;
}

// Waits for the work of all steps but the last `delay`, given what one step starts.
void wait_for_readers(const detail::StartedGroups& wgmmas, const detail::StartedGroups& copies,
                      int64_t delay) {
  constexpr int64_t deepest_wait = 63;
  // Work that a step starts only sometimes cannot be counted on to be among the newest.
  if (wgmmas.any()) wgmma_wait(std::min(delay * wgmmas.always, deepest_wait));
  if (!copies.any()) return;
  // Empty groups make up for such copies. Were they skipped, the wait reaches back only as far as
  // the older step's own empty groups.
  const int64_t padding = delay > 0 ? copies.sometimes : 0;
  for (int64_t group = 0; group < padding; ++group) Builder(Here::current()).copy_out_commit();
  wait_smem_to_gmem_reads(std::min(delay * (copies.always + padding) + padding, deepest_wait));
}

}  // namespace

Pipeline::Pipeline(Scope& scope, const Axis& warpgroups, std::vector<StagedBlock> blocks,
                   const PipelineOptions& options, Here here)
    : blocks_(std::move(blocks)),
      options_(checked(options, blocks_.size(), here)),
      compute_warpgroups_(count_compute_warpgroups(warpgroups, here)),
      sharing_blocks_(count_sharing_blocks(blocks_)),
      filled_(scope.barriers("filled", options.stages, std::ssize(blocks_), here)),
      emptied_(
          scope.barriers("emptied", options.stages, compute_warpgroups_ * sharing_blocks_, here)),
      stage_({constant(i32, {0, here}), here}),
      parity_({constant(i32, {0, here}), here}) {
  for (const StagedBlock& block : blocks_) {
    Shape ring = block.shape;
    ring.insert(ring.begin(), options.stages);
    rings_.push_back(scope.shared(block.name, block.dtype, ring, {block.swizzle}, block.here));
  }
}

void Pipeline::run(const Term& steps, const Sources& sources,
                   const std::function<void(const Step&)>& each_step) const {
  const detail::CalledFrom caller(steps.here());
  const Value count = steps.integer("a number of steps");
  on_loader([&] { load(count, sources); });
  on_compute([&] { compute(count, each_step); });
}

void Pipeline::on_loader(const Body& body, Here here) const {
  on_warpgroups({.first = compute_warpgroups_, .registers = options_.loader_registers}, body, here);
}

void Pipeline::on_compute(const Body& body, Here here) const {
  on_warpgroups({.count = compute_warpgroups_}, body, here);
}

void Pipeline::load(const Value& steps, const Sources& sources) const {
  loop(steps, [&](const Value& step) {
    const std::vector<Ref> views = sources(step);
    if (views.size() != blocks_.size()) {
      Builder(Here::current())
          .fail(fmt::format("the pipeline has {} blocks and gets {} sources", blocks_.size(),
                            views.size()));
    }
    const Value stage = stage_.load();
    // On the first lap this waits for the phase before the first, which passes at once.
    emptied_[stage].wait_parity(parity_.load() ^ 1);
    for (size_t at = 0; at < views.size(); ++at) {
      copy_gmem_to_smem(views[at], rings_[at][stage], filled_[stage], {blocks_[at].multicast});
    }
    advance();
  });
}

void Pipeline::compute(const Value& steps,
                       const std::function<void(const Step&)>& each_step) const {
  const Builder builder(Here::current());
  const int64_t delay = options_.delay_release;
  detail::StartedGroups wgmmas;
  detail::StartedGroups copies;
  loop(steps, [&](const Value& index) {
    const Value stage = stage_.load();
    filled_[stage].wait_parity(parity_.load());
    Step step{index, {}};
    for (const Ref& ring : rings_) step.blocks.push_back(ring[stage]);
    each_step(step);
    wgmmas = builder.started_wgmmas();
    copies = builder.started_copies_out();
    wait_for_readers(wgmmas, copies, delay);
    when(index >= delay, [&] { release(delay); });
    advance();
  });
  if (delay > 0) wait_for_readers(wgmmas, copies, 0);
  for (int64_t late = delay; late > 0; --late) when(steps >= late, [&] { release(late); });
}

void Pipeline::advance() const {
  const Value next = stage_.load() + 1;
  const Value wraps = next == options_.stages;
  stage_.store(select(wraps, 0, next));
  parity_.store(parity_.load() ^ wraps.as(i32));
}

// Any block's loader overwrites this block's stage, so each of them has to hear of it.
void Pipeline::release(int64_t steps_ago) const {
  const Value earlier = stage_.load() - steps_ago;
  const Barrier emptied = emptied_[select(earlier < 0, earlier + options_.stages, earlier)];
  if (sharing_blocks_ == 1) return emptied.arrive();
  for (int64_t block = 0; block < sharing_blocks_; ++block) emptied.arrive_on_block(block);
}

}  // namespace inlay
