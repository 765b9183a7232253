#include "inlay/runtime/emulator/checker/recorder.h"

#include <fmt/format.h>

#include "inlay/runtime/emulator/checker/remedies.h"
#include "inlay/runtime/emulator/checker/watch.h"

namespace inlay::emulator {
namespace {

std::span<const int> buffers_of(const Event& event) {
  const detail::CallSite* site = event.program().find_site(*event.instruction);
  return site != nullptr ? site->shared_buffers : std::span<const int>();
}

// A nibble is stored through the word around it, which the planner leaves room for.
bool holds(const detail::SharedBuffer& buffer, uint64_t address, size_t bytes) {
  const uint64_t size = buffer.element_bits < 8 ? (buffer.bytes + 3) / 4 * 4 : buffer.bytes;
  return address - buffer.offset <= size && bytes <= size - (address - buffer.offset);
}

// Each role has its own copy of a buffer's description.
bool was_meant_for(const Event& write, const detail::SharedBuffer& buffer) {
  const std::span<const int> buffers = buffers_of(write);
  return buffers.empty() || std::ranges::any_of(buffers, [&](int index) {
           const detail::SharedBuffer& other = write.program().kernel->launch.shared_buffers[index];
           return other.offset == buffer.offset && other.declared_at == buffer.declared_at;
         });
}

// A lone nibble is loaded with its byte, whose other half somebody else may well be storing.
bool may_be_other_nibble(const Event& load, const Event& store) {
  return store.instruction->may_store_nibble && !load.writes() && load.agent == Agent::thread &&
         load.instruction->uses.front().operand.type.bits == 8;
}

}  // namespace

Recorder::Recorder(WarpWatch& warp, const Event& event, CtaWatch* owner)
    : warp_(warp), event_(event), owner_(owner) {
  if (owner != nullptr) buffers_ = buffers_of(event);
}

void Recorder::add(uint64_t address, size_t bytes) {
  // Each word has to get releases of its own.
  if (std::exchange(has_released_, false)) {
    steps_ = {};
    latest_ = nullptr;
  }
  Checker& checker = warp_.cta().checker;
  checker.findings().work += bytes;
  if (owner_ == nullptr) return checker.global_memory().update(address, bytes, stepper());
  enter(address, bytes);
  owner_->shared_memory.update(address, bytes, stepper());
}

void Recorder::add_units(std::span<const uint32_t> offsets) {
  constexpr size_t unit = 16;
  const auto [first, last] = std::ranges::minmax(offsets);
  warp_.findings().work += std::ssize(offsets) * unit;
  enter(first, last + unit - first);
  owner_->shared_memory.update_lines(offsets, stepper());
}

void Recorder::enter(uint64_t address, size_t bytes) {
  if (buffer_ == nullptr || !holds(*buffer_, address, bytes)) check_bounds(address, bytes);
  const bool is_visit = event_.agent != Agent::thread || event_.cta != &owner_->record;
  if (is_visit && !std::exchange(has_visited_, true)) {
    owner_->visitors[event_.end.actor] = {event_, address};
  }
}

const History& Recorder::take_step(const History& before, uint64_t address) {
  for (const std::optional<Step>& known : steps_) {
    if (known && known->before == before) return (latest_ = &*known)->after;
  }
  // All the lanes of a warp often load one word.
  if (!event_.is_atomic() && before.newest() != nullptr && before.newest()->event == event_) {
    return remember({before, before});
  }
  const Order order = event_.instruction->order;
  const bool synchronizes =
      event_.is_atomic() && event_.agent == Agent::thread && !event_.instruction->uses_mbarrier;
  const History::Entry* source = event_.kind != AccessKind::write ? before.last_write() : nullptr;
  std::shared_ptr<Releases> releases = source != nullptr ? source->releases : nullptr;
  if (synchronizes && releases) warp_.acquire(releases, event_);

  check_is_initialized(before, address);
  const Event* observed = event_.kind == AccessKind::write ? find_observed(before) : nullptr;
  before.for_each_conflict(event_, [&](const Event& earlier) {
    if (&earlier != observed) check_follows(earlier, address);
  });
  if (event_.agent == Agent::wgmma && source != nullptr)
    sources_.push_back({source->event, address});

  // An update carries on what earlier ones released.
  if (!synchronizes || !event_.writes()) {
    releases.reset();
  } else if (warp_.has_release(order)) {
    if (!releases) releases = std::make_shared<Releases>();
    warp_.release(*releases, event_, order);
    has_released_ = true;
  }
  const bool repeats = latest_ != nullptr && event_.writes() && !event_.is_atomic();
  return remember({before, repeats ? latest_->after : before.then(event_, std::move(releases))});
}

// What follows a strong load follows the strong store that it saw, at that address.
const Event* Recorder::find_observed(const History& history) const {
  const History::Entry* write = history.last_write();
  if (write == nullptr || write == history.newest() || !write->event.is_atomic()) return nullptr;
  const Event& read = history.newest()->event;
  const bool has_seen =
      read.is_atomic() && read.cta == event_.cta && read.is_seen_by(warp_.knowledge().over) &&
      std::min(read.scope, write->event.scope) >= distance(*read.cta, *write->event.cta);
  return has_seen && !event_.uses_async_proxy() ? &write->event : nullptr;
}

const History& Recorder::remember(Step step) {
  latest_ = &steps_[step_count_++ % steps_.size()].emplace(std::move(step));
  return latest_->after;
}

void Recorder::check_bounds(uint64_t address, size_t bytes) {
  if (buffers_.empty()) return;
  const std::vector<detail::SharedBuffer>& all = event_.program().kernel->launch.shared_buffers;
  for (const int index : buffers_) {
    buffer_ = &all[index];
    if (holds(*buffer_, address, bytes)) return;
  }
  buffer_ = nullptr;
  warp_.findings().add(FindingKind::out_of_bounds, event_.instruction, nullptr, [&] {
    const auto start = static_cast<int64_t>(address);
    const detail::SharedBuffer& meant = *find_buffer(event_.program(), *event_.instruction, start);
    return Explanation{
        fmt::format("out of bounds of `{}`, which has {} bytes: an access to {} from byte {}",
                    meant.name, meant.bytes, bytes, start - meant.offset),
        {access_by(event_)},
        {meant.name, meant.type, meant.declared_at},
        "a bound on a run-time index: shared memory is not clipped"};
  });
}

// Another warpgroup may have passed other notes, so its own count is the one to compare with.
bool Recorder::is_stale(const Event& write, uint64_t address) const {
  if (write.cta != &owner_->record || event_.cta != write.cta) return false;
  const bool is_own = write.warpgroup() == event_.warpgroup();
  return (is_own ? warp_ : owner_->warps[write.warp]).staleness.is_stale(address, write.discards);
}

void Recorder::check_is_initialized(const History& before, uint64_t address) const {
  const bool needs_value = event_.kind == AccessKind::read || event_.kind == AccessKind::update;
  if (!needs_value || event_.instruction->uses_mbarrier) return;
  if (buffer_ != nullptr && buffer_->has_padding) return;
  Checker& checker = warp_.cta().checker;
  const History::Entry* write = before.last_write();
  bool is_reused = false;
  if (write != nullptr && owner_ != nullptr) {
    if (buffer_ == nullptr) return;
    const bool is_same_buffer = was_meant_for(write->event, *buffer_);
    is_reused = is_same_buffer && is_stale(write->event, address);
    if (is_same_buffer && !is_reused) return;
  } else if (write != nullptr) {
    const uint32_t era = write->event.era;
    if (era == checker.era() || era >= checker.undefined_since(address)) return;
  }
  if (warp_.staleness.excuse_read()) return;
  checker.findings().add(FindingKind::uninitialized, event_.instruction, nullptr, [&] {
    const Place place = place_at(address);
    Explanation explanation{
        fmt::format("{} is read before anything is written to it", place.element),
        {access_by(event_)},
        place,
        "a store or a copy to it; outputs, scratch and shared memory start "
        "out holding anything"};
    if (is_reused) {
      explanation.problem = fmt::format(
          "{} is stale: it holds an earlier step's data, and nothing has written it since",
          place.element);
      explanation.remedy =
          "a store to all of it in each step, or in_outs if a step may leave its block as it is";
    }
    if (write != nullptr && write->event.cta != nullptr) {
      explanation.parties.push_back({"it holds what is left of a write", write->event});
    }
    return explanation;
  });
}

void Recorder::check_follows(const Event& earlier, uint64_t address) const {
  if (earlier.cta == nullptr) return;
  const bool are_atomic = earlier.is_atomic() && event_.is_atomic();
  if (std::min(earlier.scope, event_.scope) >= distance(*earlier.cta, *event_.cta)) return;
  const Knowledge& known = warp_.knowledge();
  if (!earlier.is_seen_by(known.over)) {
    if (may_be_other_nibble(earlier, event_) || may_be_other_nibble(event_, earlier)) return;
    return report(are_atomic ? FindingKind::narrow_scope : FindingKind::race, earlier, address);
  }

  // Shared memory has no cache, so only a store into another CTA's can still be on its way.
  const bool is_global = owner_ == nullptr;
  const bool may_linger = is_global || (earlier.agent == Agent::thread && earlier.writes() &&
                                        earlier.cta != &owner_->record);
  if (may_linger && !earlier.is_seen_by(known.visible)) {
    return report(FindingKind::narrow_scope, earlier, address);
  }
  const bool needs_fence = !earlier.uses_async_proxy() || (is_global && earlier.cta != event_.cta);
  if (event_.uses_async_proxy() && needs_fence &&
      !earlier.is_seen_by(is_global ? known.fenced_global : known.fenced_shared)) {
    report(FindingKind::missing_proxy_fence, earlier, address);
  }
}

void Recorder::report(FindingKind kind, const Event& earlier, uint64_t address) const {
  warp_.findings().add(kind, event_.instruction, earlier.instruction, [&] {
    return explain(kind, {earlier, event_, warp_.knowledge(), place_at(address), owner_ != nullptr,
                          warp_.cta().has_used_atomics});
  });
}

Place Recorder::place_at(uint64_t address) const {
  if (owner_ != nullptr) return owner_->find(event_, address);
  return warp_.cta().checker.find(event_.cta->launch, address);
}

}  // namespace inlay::emulator
