#include "inlay/runtime/emulator/checker/checker.h"

#include <fmt/format.h>
#include <ranges>

#include "inlay/runtime/emulator/backend.h"
#include "inlay/runtime/emulator/checker/watch.h"

namespace inlay::emulator {
namespace {

void count_against(int64_t limit, int64_t& total, uint64_t more, std::string_view what) {
  const auto need = static_cast<int64_t>(total + std::min<uint64_t>(more, INT64_MAX - limit));
  if (need > limit) {
    throw ResourceError(
        fmt::format(
            "this takes {} {}, and the checker follows at most {}; give smaller sizes: a few "
            "tiles for each block, and a few steps for each tile, show what more would",
            need, what, limit),
        need, limit);
  }
  total = need;
}

}  // namespace

std::vector<std::shared_ptr<detail::Backend>> open_checked_machine(
    const CheckOptions& options, uint64_t seed, std::shared_ptr<Findings> findings) {
  return open_machine(options.ranks, {.options = {options.sm_count, seed},
                                      .observer = std::make_unique<Checker>(std::move(findings)),
                                      .handicap = {seed, options.ranks},
                                      .max_instructions = options.max_instructions});
}

void Checker::allocate(size_t bytes) {
  count_against(max_bytes, allocated_bytes_, bytes, "bytes of device memory");
}

void Checker::enqueue(const Grid& grid, uint32_t stream) {
  count_against(max_ctas, enqueued_ctas_, grid.ctas, "blocks");
  findings_->coverage.add_launch(grid);
  StreamRecord& queue = streams_.try_emplace(stream, StreamRecord{grid.device}).first->second;
  launches_[grid.number] = {.program = grid.program,
                            .memory = grid.memory,
                            .device = grid.device,
                            .end = {{Actor::streams, stream}, ++queue.launches},
                            .known = host_};
}

void Checker::write(DeviceAddress address, size_t bytes) {
  const History written = History().then({.era = era_, .kind = AccessKind::write});
  global_memory_.update(address, bytes, [&](const History&, uint64_t) -> auto& { return written; });
}

void Checker::wait_for(const StreamFilter& is_awaited) {
  for (const auto& [id, stream] : streams_) {
    if (is_awaited(id, stream.device)) host_.join(stream.known);
  }
}

void Checker::start(const Grid& grid) {
  LaunchRecord& launch = launches_.at(grid.number);
  launch.era = ++era_;
  launch.known.join(streams_.at(launch.end.actor.slot).known);
  launch.known = launch.start = Clock::at_start(launch.end, launch.known);
  running_.push_back(&launch);
}

void Checker::start(Cta& cta) {
  LaunchRecord& launch = launches_.at(cta.grid().number);
  const auto group = static_cast<uint32_t>(ctas_.size() + 1);
  if (cta.machine().handicap.starves(cta)) findings_->coverage.starve(cta);
  ctas_.push_back({launch, cta.index, group, group - cta.rank_in_cluster});
  // The warps' observers keep their CTA's watch alive.
  const auto watch = std::make_shared<CtaWatch>(*this, ctas_.back(), cta);
  for (Warp& warp : cta.warps) warp.observer = {watch, &watch->warps[warp.index()]};
}

void Checker::finish(const Cta& cta) {
  LaunchRecord& launch = launches_.at(cta.grid().number);
  Clock heard = CtaWatch::of(cta).exit();
  heard.forget([&](uint32_t group) {
    return group != Actor::streams && &ctas_[group - 1].launch == &launch;
  });
  launch.known.join(heard);
}

void Checker::finish(const Grid& grid) {
  LaunchRecord& launch = launches_.at(grid.number);
  std::erase(running_, &launch);
  for (const Tensor& tensor : launch.memory.tensors) {
    if (tensor.spec->kind == OperandKind::output) check_is_written(launch, tensor);
    if (tensor.spec->is_inbox) check_is_empty(launch, tensor);
  }
  launch.known.absorb_pasts();
  launch.known.see(launch.end);
  // One moment stands for all the CTAs of a launch that is over, which keeps clocks short.
  Clock& known = streams_.at(launch.end.actor.slot).known = launch.known;
  known.forget([&](uint32_t group) {
    return group != Actor::streams && launch.known.has_seen(ctas_[group - 1].launch.end);
  });
  launch.start = launch.known = {};
  launch.is_over = true;
}

void Checker::fail(Failure failure, const Error& error, const std::vector<SourceLine>& lines) {
  using enum FindingKind;
  constexpr std::array kinds{deadlock,      not_resident, barrier_misuse, early_exit,
                             out_of_bounds, misaligned,   fault};
  static_assert(kinds.size() == static_cast<size_t>(Failure::other) + 1);
  findings_->add_failure(kinds[static_cast<size_t>(failure)], error, lines);
}

MbarrierObserver& Checker::mbarrier_at(const Location& location) {
  return CtaWatch::of(*location.owner).barrier_at(location.address);
}

void Checker::drop_work() {
  running_.clear();
  for (const auto& [id, stream] : streams_) host_.see({{Actor::streams, id}, stream.launches});
}

Place Checker::find(const LaunchRecord& launch, DeviceAddress address) const {
  if (const std::optional<Place> own = launch.memory.find(address)) return *own;
  for (const auto& [number, other] : std::views::reverse(launches_)) {
    if (const std::optional<Place> place = other.memory.find(address)) return *place;
  }
  return {.element = fmt::format("global address {:#x}", address)};
}

uint32_t Checker::undefined_since(DeviceAddress address) const {
  uint32_t since = 0;
  for (const LaunchRecord* launch : running_) {
    for (const Tensor& tensor : launch->memory.tensors) {
      if (!tensor.index_at(address)) continue;
      const OperandKind kind = tensor.spec->kind;
      // One array may be passed both as an input and as an output.
      if (kind != OperandKind::output && kind != OperandKind::scratch) return 0;
      if (tensor.spec->is_inbox) return 0;
      since = launch->era;
    }
  }
  return since;
}

// A send is an atomic write, and a receipt ends with a plain one.
void Checker::check_is_empty(const LaunchRecord& launch, const Tensor& inbox) {
  const int bytes = bit_width(inbox.spec->dtype) / 8;
  const auto inspect = [&](const History& history, uint64_t address) -> auto& {
    const History::Entry* write = history.last_write();
    if (write == nullptr || !write->event.is_atomic()) return history;
    findings_->add(FindingKind::race, write->event.instruction, nullptr, [&] {
      const Place place = launch.memory.place_in(inbox, address);
      return Explanation{
          fmt::format("{} is left in an inbox, for the next launch to mistake", place.element),
          {access_by(write->event)},
          place,
          "a receive() of all that is sent, in the same launch"};
    });
    return history;
  };
  inbox.for_each_run([&](int64_t offset, int64_t count) {
    global_memory_.update(inbox.address + offset * bytes, count * bytes, inspect);
  });
}

void Checker::check_is_written(const LaunchRecord& launch, const Tensor& output) {
  const auto is_missed = [&](const History& history) {
    return history.last_write() == nullptr || history.last_write()->event.era < launch.era;
  };
  int64_t missed = 0;
  DeviceAddress first = 0;
  const int bits = bit_width(output.spec->dtype);
  const auto inspect = [&](int64_t offset, int64_t count) {
    bool has_gap = false;
    const DeviceAddress begin = output.address + offset * bits / 8;
    const DeviceAddress end = output.address + ((offset + count) * bits + 7) / 8;
    global_memory_.update(begin, end - begin, [&](const History& history, uint64_t) -> auto& {
      has_gap |= is_missed(history);
      return history;
    });
    return has_gap;
  };
  output.for_each_run([&](int64_t offset, int64_t count) {
    if (!inspect(offset, count)) return;
    for (int64_t element = offset; element < offset + count; ++element) {
      if (inspect(element, 1) && missed++ == 0) first = output.address + element * bits / 8;
    }
  });
  if (missed == 0) return;
  const Place place = launch.memory.place_in(output, first);
  findings_->add(
      FindingKind::unwritten_output,
      {.problem =
           fmt::format("launch {} never writes {} of the elements of an output, which is {}; "
                       "the first is {}",
                       launch.end.time, missed, place.type, place.element),
       .place = place,
       .remedy = "a block or a step for them, as ceil_div would give; or in_out, if they "
                 "are meant to keep what they held"});
}

}  // namespace inlay::emulator
