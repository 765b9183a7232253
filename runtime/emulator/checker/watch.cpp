#include "inlay/runtime/emulator/checker/watch.h"

#include <fmt/format.h>
#include <ranges>

namespace inlay::emulator {
namespace {

const char* remedy_for_exit(const Event& visit, const CtaRecord& owner) {
  if (visit.agent == Agent::wgmma) return "wgmma_wait() before the end of the kernel";
  if (visit.agent == Agent::async_copy) {
    return "wait() on the copy's barrier, or cp.async.wait_all, before the end of the kernel";
  }
  if (visit.agent == Agent::tma && !visit.writes()) {
    return "wait_smem_to_gmem_reads() before the end of the kernel";
  }
  return visit.agent == Agent::tma || visit.end.actor.group == owner.group
             ? "wait() on the copy's barrier before the end of its scope"
             : "sync_cluster() between that and the end of the kernel";
}

}  // namespace

WarpWatch::WarpWatch(CtaWatch& cta, const Warp& warp)
    : cta_(cta),
      findings_(cta.checker.findings()),
      warp_(warp),
      now_{{cta.record.group, static_cast<uint32_t>(warp.index())}} {
  const Clock& start = cta.record.launch.start;
  knowledge_ = {start, start, start, start};
  tick();
}

Event WarpWatch::event(const Instruction& instruction, AccessKind kind) const {
  return {.cta = &cta_.record,
          .instruction = &instruction,
          .end = now_,
          .era = cta_.checker.era(),
          .discards = staleness.discards(),
          .warp = static_cast<uint8_t>(now_.actor.slot),
          .kind = kind,
          .scope = instruction.scope};
}

void WarpWatch::access(AccessKind kind, const Location& location, size_t bytes) {
  CtaWatch* owner = location.owner != nullptr ? &CtaWatch::of(*location.owner) : nullptr;
  record(event(kind), owner, location.address, bytes);
}

void WarpWatch::record(const Event& event, CtaWatch* owner, uint64_t address, size_t bytes) {
  cta_.has_used_atomics |= owner == nullptr && event.kind == AccessKind::update &&
                           event.instruction->order == Order::relaxed &&
                           !event.instruction->may_store_nibble;
  if (!recorder_ || !recorder_->is_for(event, owner)) recorder_.emplace(*this, event, owner);
  recorder_->add(address, bytes);
}

void WarpWatch::release(Releases& to, const Event& event, Order order) {
  if (is_release(order)) {
    to.add(knowledge_, event);
    tick();
  } else if (fenced_) {
    to.add(fenced_->knowledge, fenced_->fence.scope < event.scope ? fenced_->fence : event);
  }
}

void WarpWatch::acquire(const std::shared_ptr<Releases>& from, const Event& event) {
  const Order order = event.instruction->order;
  if (order == Order::acquire || order == Order::acq_rel) return from->hand_over(knowledge_, event);
  if (glimpsed_.empty() || glimpsed_.back() != from) glimpsed_.push_back(from);
}

void WarpWatch::fence() {
  const Order order = warp_.instruction().order;
  if (order != Order::release) {
    for (const auto& releases : std::exchange(glimpsed_, {}))
      releases->hand_over(knowledge_, event());
  }
  if (!is_release(order)) return;
  fenced_ = {knowledge_, event()};
  tick();
}

void WarpWatch::fence_at_launch() {
  if (fenced_) return;
  const Clock& start = cta_.record.launch.start;
  fenced_ = {{start, start, start, start}, event()};
  fenced_->fence.scope = Scope::sys;
}

void WarpWatch::fence_proxy(Space space) {
  if (space != Space::global) knowledge_.fenced_shared = knowledge_.over;
  if (space == Space::global || space == Space::generic) {
    knowledge_.fenced_global = knowledge_.visible;
  }
  tick();
}

void WarpWatch::enter_body() {
  findings_.coverage.enter_body(warp_.cta().program(), warp_.instruction());
}

void WarpWatch::note(RegisterNote kind, int64_t buffer) {
  if (kind == RegisterNote::unset) written_buffers_.erase(buffer);
  if (kind == RegisterNote::set) written_buffers_.insert(buffer);
  if (kind != RegisterNote::get || written_buffers_.contains(buffer)) return;
  findings_.add(FindingKind::uninitialized, &warp_.instruction(), nullptr, [&] {
    return Explanation{
        .problem = "a buffer is read before anything is written to it",
        .parties = {access_by(event())},
        .remedy = "a store to it; scratch and shared memory start out holding anything"};
  });
}

void WarpWatch::arrive(size_t id, bool opens_phase) {
  if (opens_phase) cta_.named_phases[id] = std::make_shared<Releases>();
  named_phase_ = cta_.named_phases[id];
  release(*named_phase_, event(), warp_.instruction().order);
}

void WarpWatch::arrive_at_cluster() {
  CtaWatch& first = CtaWatch::of(warp_.cta().cluster.ctas.front());
  std::shared_ptr<Releases>& phase = first.cluster_phases[warp_.cluster_waits % 2];
  if (!phase) phase = std::make_shared<Releases>();
  cluster_phase_ = phase;
  release(*phase, event(), warp_.instruction().order);
}

void WarpWatch::start_load(const Location& mbarrier, int64_t bytes) {
  CtaWatch& target = CtaWatch::of(*mbarrier.owner);
  Event copy = target.barrier_at(mbarrier.address).start_copy(*this, bytes);
  copy_reads_.emplace(*this, copy, nullptr);
  copy.kind = AccessKind::write;
  copy_writes_.emplace(*this, copy, &target);
}

void WarpWatch::start_store(int lane, AccessKind write) {
  const auto [entry, is_new] = stores_.try_emplace(lane);
  Stores& stores = entry->second;
  if (is_new) stores.reads = cta_.add_actors(2);
  Event copy = event(write);
  copy.agent = Agent::tma;
  copy.end = {{stores.reads.group, stores.reads.slot + 1}, stores.committed + 1};
  copy_writes_.emplace(*this, copy, nullptr);
  copy.end.actor = stores.reads;
  copy.kind = AccessKind::read;
  copy.scope = Scope::none;  // A reduction is atomic only at its target.
  copy_reads_.emplace(*this, copy, &cta_);
}

void WarpWatch::wait_for_stores(int lane, int64_t newest, bool reads_only) {
  const auto [reads, committed] = stores_.at(lane);
  const auto groups = static_cast<uint32_t>(std::max<int64_t>(committed - newest, 0));
  see({reads, groups});
  if (!reads_only) see({{reads.group, reads.slot + 1}, groups});
}

void WarpWatch::start_async_copy(int lane) {
  Event copy = event();
  copy.agent = Agent::async_copy;
  copy.end = end_of_async_copy(lane, warp_.async_copies.issued);
  copy_reads_.emplace(*this, copy, nullptr);
  copy.kind = AccessKind::write;
  copy_writes_.emplace(*this, copy, &cta_);
}

void WarpWatch::arrive_after_async_copies(const Location& mbarrier, LaneMask lanes, bool counts) {
  Knowledge landed;
  see_async_copies(landed, lanes, warp_.async_copies.issued);
  cta_.barrier_at(mbarrier.address).start_arrivals(*this, landed, std::popcount(lanes), counts);
}

Moment WarpWatch::end_of_async_copy(int lane, uint64_t number) {
  if (!async_copies_) async_copies_ = cta_.add_actors(warp_size);
  return {{async_copies_->group, async_copies_->slot + lane}, static_cast<uint32_t>(number)};
}

void WarpWatch::see_async_copies(Knowledge& knowledge, LaneMask lanes, uint64_t last) {
  for_each_lane(lanes, [&](int lane) { knowledge.see(end_of_async_copy(lane, last)); });
}

// The first warp to issue a wgmma reads for all four. Each has to follow what was written.
void WarpWatch::issue_wgmma(int issuers, Units a, Units b) {
  accumulators_.issue(warp_.instruction(), warp_.wgmmas_issued);
  Event read = event();
  read.agent = Agent::wgmma;
  read.end = {tensor_cores(read.warp - read.warp % warpgroup_warps),
              static_cast<uint32_t>(warp_.wgmmas_issued)};
  Recorder reads(*this, read, &cta_);
  const auto entry = cta_.wgmma_sources.try_emplace({read.end.actor, read.end.time}).first;
  for (const auto& [write, address] : entry->second) reads.check_follows(write, address);
  if (issuers == warpgroup_warps - 1) cta_.wgmma_sources.erase(entry);
  if (issuers > 0) return;
  if (!a.empty()) reads.add_units(a);
  reads.add_units(b);
  entry->second = reads.sources();
}

void WarpWatch::wait_for_wgmmas(uint64_t count) {
  see({tensor_cores(static_cast<int>(now_.actor.slot)), static_cast<uint32_t>(count)});
  accumulators_.wait(count);
}

Actor WarpWatch::tensor_cores(int warp) const {
  return {now_.actor.group, static_cast<uint32_t>(cta_.warps.size() + warp)};
}

// What follows must not pass for something that was just released or fenced.
void WarpWatch::tick() {
  ++now_.time;
  knowledge_.see(now_);
}

// Each warp has two actors from the start: itself, and its share of the tensor cores.
CtaWatch::CtaWatch(Checker& checker, const CtaRecord& record, const Cta& cta)
    : checker(checker), record(record), slots_(2 * cta.warps.size()) {
  for (const Warp& warp : cta.warps) warps.emplace_back(*this, warp);
}

Actor CtaWatch::add_actors(uint32_t count) {
  return {record.group, std::exchange(slots_, slots_ + count)};
}

BarrierWatch& CtaWatch::barrier_at(uint64_t offset) {
  return barriers_.try_emplace(offset, *this, offset).first->second;
}

Place CtaWatch::find(const Event& event, uint64_t offset) const {
  Place place = find_in_shared(event.program(), *event.instruction, static_cast<int64_t>(offset));
  place.element +=
      fmt::format(" of rank {}, block {}", event.cta->launch.memory.rank, record.index);
  return place;
}

Clock CtaWatch::exit() const {
  Knowledge all;
  for (const WarpWatch& warp : warps) all.join(warp.knowledge());
  for (const Sighting& visit : std::views::values(visitors)) {
    if (visit.event.is_seen_by(all.over)) continue;
    checker.findings().add(FindingKind::early_exit, visit.event.instruction, nullptr, [&] {
      const Place place = find(visit.event, visit.address);
      return Explanation{fmt::format("a block can exit while {} is still in use", place.element),
                         {access_by(visit.event)},
                         place,
                         remedy_for_exit(visit.event, record)};
    });
  }
  return all.visible;
}

}  // namespace inlay::emulator
