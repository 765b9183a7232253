#include "inlay/runtime/launch/collective_order.h"

#include <fmt/format.h>

namespace inlay::detail {
namespace {

// So that all devices see the launches of several threads in one order.
std::mutex& order_mutex() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

// It waits for the device's other streams, and they for it.
bool is_legacy_default(const StreamState& stream) {
  return stream.queue().is_borrowed() &&
         reinterpret_cast<uintptr_t>(stream.queue().native_handle()) <= 1;
}

}  // namespace

void CollectiveOrder::check_streams(std::string_view kernel, std::span<const Stream> streams) {
  for (size_t second = 1; second < streams.size(); ++second) {
    for (size_t first = 0; first < second; ++first) {
      const StreamState& one = state_of(streams[first]);
      const StreamState& other = state_of(streams[second]);
      if (one.backend() != other.backend()) continue;
      if (one.id() != other.id() && !is_legacy_default(one) && !is_legacy_default(other)) continue;
      throw ArgumentError(
          fmt::format("{}: ranks {} and {} share a device and wait for each other, so each needs a "
                      "stream of its "
                      "own, and not the legacy default stream",
                      kernel, first, second));
    }
  }
}

// Ranks that share a device each have a turn for their share of it.
CollectiveOrder::CollectiveOrder(std::span<const Rank> ranks) : lock_(order_mutex()) {
  for (const Rank& rank : ranks) {
    Backend& device = *rank.stream->backend();
    size_t sharers = 0;
    size_t share = 0;
    int64_t blocks = 0;
    for (const Rank& other : ranks) {
      if (other.stream->backend().get() != &device) continue;
      if (&other == &rank) share = sharers;
      ++sharers;
      blocks += other.blocks;
    }
    // Two of those fit side by side.
    if (2 * blocks <= device.info().sm_count) continue;
    Backend::Turns& turns = device.turns;
    while (turns.shares.size() < sharers) turns.shares.push_back(device.create_turn());
    for (size_t other = 0; other < turns.shares.size(); ++other) {
      if (other == share || (turns.last_sharers != sharers && other < turns.last_sharers))
        turns.shares[other]->take(rank.stream->queue(), rank.is_capturing);
    }
    if (share + 1 == sharers) turns.last_sharers = sharers;
    turns_.emplace_back(rank, turns.shares[share].get());
  }
}

void CollectiveOrder::pass_on() const {
  for (const auto& [rank, turn] : turns_) turn->pass(rank.stream->queue(), rank.is_capturing);
}

}  // namespace inlay::detail
