#include "inlay/runtime/launch/collective_order.h"

#include <algorithm>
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

// Graphs that wait for each other must not share a turn: replayed, the second would wait for the
// first to pass it. So once they hold turns, each launch has to deal them out the same way.
void check_deal(std::span<StreamState* const> sharers, const Backend& device) {
  const auto holder = [&](size_t turn, size_t share) {
    return device.turns[turn]->holder(sharers[share]->queue());
  };
  std::vector<std::optional<uint64_t>> graphs(sharers.size());
  for (size_t share = 0; share < sharers.size(); ++share) {
    for (size_t turn = 0; turn < device.turns.size() && !graphs[share]; ++turn)
      graphs[share] = holder(turn, share);
  }
  for (size_t share = 0; share < sharers.size(); ++share) {
    for (size_t turn = 0; turn < device.turns.size() && graphs[share]; ++turn) {
      if (holder(turn, share).has_value() == (graphs[share] == graphs[turn % sharers.size()]))
        continue;
      throw ArgumentError(
          "ranks share a GPU, and their graphs hold collective kernels that split it differently; "
          "capture all the ranks into one graph, or each mesh into graphs of its own");
    }
  }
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

void CollectiveOrder::reserve(Backend& device, size_t sharers) {
  const std::scoped_lock lock(order_mutex());
  while (device.turns.size() < sharers) device.turns.push_back(device.create_turn());
}

// A device has a turn for each of the most ranks that have shared it, and a launch deals them out
// among its own. In a graph no rank takes a turn that another passes, or it would wait for its
// peer.
CollectiveOrder::CollectiveOrder(std::span<const Rank> ranks) : lock_(order_mutex()) {
  for (const Rank& rank : ranks) {
    Backend& device = *rank.stream->backend();
    std::vector<StreamState*> captured;
    size_t sharers = 0;
    size_t share = 0;
    int64_t blocks = 0;
    for (const Rank& other : ranks) {
      if (other.stream->backend().get() != &device) continue;
      if (&other == &rank) share = sharers;
      ++sharers;
      if (other.is_capturing) captured.push_back(other.stream);
      blocks += other.blocks;
    }
    // Two of those fit side by side.
    if (2 * blocks <= device.info().sm_count) continue;
    if (share == 0 && captured.size() == sharers) check_deal(captured, device);
    // A graph that is older than the later turns holds only the first few.
    if (share > 0 && captured.empty()) device.turns[0]->take(rank.stream->queue(), false);
    for (size_t own = share; own < device.turns.size(); own += sharers) {
      device.turns[own]->take(rank.stream->queue(), rank.is_capturing);
      turns_.emplace_back(rank, device.turns[own].get());
    }
  }
}

void CollectiveOrder::pass_on() const {
  for (const auto& [rank, turn] : turns_) turn->pass(rank.stream->queue(), rank.is_capturing);
}

}  // namespace inlay::detail
