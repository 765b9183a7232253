// A collective kernel holds its SMs while it waits for its peers. If two that each fill a GPU ran
// on two streams, one GPU could start the first and another the second, and neither would end. So
// on each device they run in the order in which the host launches them, or their graphs.
#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "inlay/runtime/device/stream_state.h"

namespace inlay::detail {

/// Lives while one launch is enqueued on all its local ranks.
class CollectiveOrder {
 public:
  struct Rank {
    StreamState* stream;
    bool is_capturing;
    int64_t blocks;
  };

  /// Throws ArgumentError for streams on which the ranks could not run together.
  static void check_streams(std::string_view kernel, std::span<const Stream> streams);
  /// For an instance with so many ranks on the device, so that graphs hold its turns from now on.
  static void reserve(Backend& device, size_t sharers);

  /// Has the streams wait for their turns. Throws ArgumentError if their graphs then could not run.
  explicit CollectiveOrder(std::span<const Rank> ranks);
  /// Call it once all ranks are enqueued.
  void pass_on() const;

 private:
  std::unique_lock<std::mutex> lock_;
  std::vector<std::pair<Rank, Turn*>> turns_;
};

}  // namespace inlay::detail
