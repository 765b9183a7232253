// The checker of one emulated machine. This is its outermost part: the order among the host, the
// streams and their launches. Each block has a BlockWatch, and each warp a WarpWatch.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "inlay/runtime/emulator/checker/findings.h"
#include "inlay/runtime/emulator/checker/shadow.h"

namespace inlay::emulator {

struct Grid;

class Checker {
 public:
  static constexpr int64_t max_bytes = int64_t{1} << 28;
  static constexpr int64_t max_blocks = int64_t{1} << 16;

  explicit Checker(std::shared_ptr<Findings> findings) : findings_(std::move(findings)) {}

  // What the host does. The first two throw ResourceError past the limits.
  void allocate(size_t bytes);
  void enqueue(Grid& grid, uint32_t stream);
  void write(DeviceAddress address, size_t bytes);
  /// The host has waited for these streams, so whatever it enqueues next follows their work.
  void wait_for(const std::function<bool(uint32_t stream, int device)>& is_awaited);

  // What the scheduler does.
  void start(const Grid& grid);
  void start(Block& block);
  void finish(const Block& block);
  void finish(const Grid& grid);
  void drop_work();

  Findings& findings() const { return *findings_; }
  Shadow& global_memory() { return global_memory_; }
  uint32_t era() const { return era_; }
  /// What is at an address, as the launch or else the latest one that has it calls it.
  Place find(const LaunchRecord& launch, DeviceAddress address) const;
  /// When the output or scratch at an address began to hold anything; 0 for other memory.
  uint32_t undefined_since(DeviceAddress address) const;

 private:
  struct StreamRecord {
    int device = 0;
    uint32_t launches = 0;
    Clock known{};  ///< To its last finished launch.
  };

  void check_is_written(const LaunchRecord& launch, const Tensor& output);

  std::shared_ptr<Findings> findings_;
  Shadow global_memory_;
  Clock host_;
  std::map<uint32_t, StreamRecord> streams_;
  std::deque<LaunchRecord> launches_;
  std::vector<const LaunchRecord*> running_;
  std::deque<BlockRecord> blocks_;  ///< That of group 1 is the first.
  uint32_t era_ = 0;
  int64_t allocated_bytes_ = 0;
  int64_t enqueued_blocks_ = 0;
};

}  // namespace inlay::emulator
