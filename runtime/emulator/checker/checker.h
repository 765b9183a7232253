// The checker of one emulated machine. This is its outermost part: the order among the host, the
// streams and their launches. Each CTA has a CtaWatch, and each warp a WarpWatch.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "inlay/runtime/emulator/checker/findings.h"
#include "inlay/runtime/emulator/checker/shadow.h"
#include "inlay/runtime/emulator/machine/observer.h"

namespace inlay::emulator {

/// A device for each rank, under the schedule of `seed`.
std::vector<std::shared_ptr<detail::Backend>> open_checked_machine(
    const CheckOptions& options, uint64_t seed, std::shared_ptr<Findings> findings);

class Checker final : public Observer {
 public:
  static constexpr int64_t max_bytes = int64_t{1} << 28;
  static constexpr int64_t max_ctas = int64_t{1} << 16;

  explicit Checker(std::shared_ptr<Findings> findings) : findings_(std::move(findings)) {}

  void allocate(size_t bytes) override;
  void enqueue(const Grid& grid, uint32_t stream) override;
  /// What the host and its copies write is taken to come before everything.
  void write(DeviceAddress address, size_t bytes) override;
  /// Whatever the host enqueues next follows these streams' work.
  void wait_for(const StreamFilter& is_awaited) override;
  void start(const Grid& grid) override;
  void start(Cta& cta) override;
  void end_turn(int count) override { findings_->work += count * Findings::work_of_instruction; }
  void finish(const Cta& cta) override;
  void finish(const Grid& grid) override;
  void fail(Failure failure, const Error& error, const std::vector<SourceLine>& lines) override;
  void drop_work() override;
  MbarrierObserver& mbarrier_at(const Location& location) override;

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

  void check_is_empty(const LaunchRecord& launch, const Tensor& inbox);
  void check_is_written(const LaunchRecord& launch, const Tensor& output);

  std::shared_ptr<Findings> findings_;
  Shadow global_memory_;
  Clock host_;
  std::map<uint32_t, StreamRecord> streams_;
  std::map<uint64_t, LaunchRecord> launches_;  ///< By their grids' numbers.
  std::vector<const LaunchRecord*> running_;
  std::deque<CtaRecord> ctas_;  ///< That of group 1 is the first.
  uint32_t era_ = 0;
  int64_t allocated_bytes_ = 0;
  int64_t enqueued_ctas_ = 0;
};

}  // namespace inlay::emulator
