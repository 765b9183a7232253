// A warp: its registers, and the paths into which branches have split its lanes.
#pragma once

#include <bit>
#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "inlay/runtime/emulator/machine/async_copies.h"
#include "inlay/runtime/emulator/machine/observer.h"
#include "inlay/runtime/emulator/machine/spin_detector.h"

namespace inlay::emulator {

struct Address;

/// What some lanes of a warp wait for.
struct Waiter {
  const Instruction* instruction = nullptr;
  std::string what{};
  bool polls_memory = false;

  bool operator==(const Waiter&) const = default;
};

/// The TMA stores that one thread has committed together.
struct BulkGroup {
  int unread = 0;
  int unwritten = 0;
};

void for_each_lane(LaneMask lanes, const auto& visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

class Warp {
 public:
  Warp(Cta& cta, int index);

  // For the scheduler.

  /// Executes up to `budget` instructions, and returns how many it could.
  int run(int budget);
  /// Whether a write to global memory, or the clock, could let it go on.
  bool polls_beyond_cluster() const;
  bool exited() const { return live_ == 0; }
  /// Lets lanes go on that only wait to reconverge. Returns whether there may be any.
  bool abandon_joins();
  std::vector<Waiter> waiters() const;
  /// Some instruction that it has got to. It has not exited.
  const Instruction& position() const { return program_.instructions[paths_.front().pc]; }

  // For actions.

  Cta& cta() const { return cta_; }
  int index() const { return index_; }
  int warpgroup() const { return index_ / warpgroup_warps; }
  /// The lanes that execute the current instruction.
  LaneMask active() const { return active_; }
  const Instruction& instruction() const { return *instruction_; }
  int first_active() const { return std::countr_zero(active_); }
  Origin origin(int lane, Agent agent = Agent::thread) const;
  Origin origin() const { return origin(first_active()); }

  Values read(const Operand& operand) const;
  Values read(const Address& address) const;
  /// Whether an operand is known to be the same in all lanes, as most are. If so, `read_lane` gives
  /// it far more cheaply than `read`.
  bool is_uniform(const Operand& operand) const {
    if (operand.kind != Operand::Kind::reg) return operand.kind != Operand::Kind::special;
    return registers_.is_uniform(operand.value) &&
           (operand.register_bits != 64 || registers_.is_uniform(operand.value + 1));
  }
  uint64_t read_lane(const Operand& operand, int lane = 0) const {
    uint64_t value = operand.value;
    if (operand.kind == Operand::Kind::special) value = operand.special(*this, lane);
    if (operand.kind == Operand::Kind::reg) {
      value = registers_.word(operand.value, lane);
      if (operand.register_bits == 64)
        value |= uint64_t{registers_.word(operand.value + 1, lane)} << 32;
    }
    return operand.type.extend(value ^ (operand.negated ? 1 : 0));
  }
  uint64_t read_lane(const Address& address, int lane) const;
  /// Reads an operand that has to be the same in all active lanes.
  uint64_t read_uniform(const Operand& operand) const;
  LaneMask read_predicate(const Operand& operand) const;
  /// Writes the active lanes.
  void write(const Operand& operand, const Values& values);
  void write_uniform(const Operand& operand, uint64_t value);
  /// A register of at most 32 bits, for work that completes behind the warp's back.
  Row& row(const Operand& operand) { return registers_.spread(operand.value); }
  std::byte* local_memory(int lane);

  /// Stops the current path after this instruction until `try_finish` first returns true.
  void wait(std::function<bool()> try_finish, std::function<std::string()> describe);
  /// The current instruction is tried until its poll changes, so the path need not run till then.
  void park_before_retry(Poll poll);
  /// The current instruction did something that others can see, so it is not part of a spin.
  void note_effect();
  /// An effect, unless it only shares the result of a `note_test`.
  void note_vote(size_t barrier);
  void note_test() { spin_detector_.note_test(); }
  /// The current instruction read something that a spin could be waiting on.
  void note_poll(const Poll& poll) {
    spin_detector_.note_poll(poll);
    if (observer && instruction_->order != Order::weak) count_poll(poll);
  }

  // What the asynchronous units and barriers keep for each warp.

  /// For each lane that has any; the last group is still open.
  std::map<int, std::deque<std::shared_ptr<BulkGroup>>> bulk_groups;
  AsyncCopies async_copies;
  uint64_t wgmmas_issued = 0;
  std::deque<uint64_t> wgmma_groups;  ///< `wgmmas_issued` at each commit.
  uint64_t cluster_arrivals = 0;
  uint64_t cluster_waits = 0;
  int register_budget = 0;
  LaneMask early_lanes;       ///< Those that may be running ahead of the stream's previous launch.
  bool is_held_back = false;  ///< By the machine's handicap.
  std::shared_ptr<WarpObserver> observer;  ///< Null unless the machine is observed.

 private:
  struct Wait {
    const Instruction* instruction = nullptr;
    std::function<bool()> try_finish{};
    std::function<std::string()> describe{};
    bool polls_memory = false;
    bool is_parked = false;  ///< In a loop of any kind.
  };

  struct Path {
    size_t pc = 0;
    LaneMask lanes = 0;
    std::optional<Wait> wait{};
  };

  /// These lanes parted, and the first to reach `pc` wait there for the rest.
  struct Join {
    size_t pc = 0;
    LaneMask lanes = 0;
  };

  bool pick_path();
  void merge_paths();
  bool is_held(const Path& path) const;
  LaneMask executing_lanes(const Path& path) const;
  LaneMask missing_lanes(const Path& path) const;
  void step();
  void branch();
  void exit_lanes();
  void close_loop();
  void count_poll(const Poll& poll);
  void park(std::vector<Poll> polls);
  /// Whether it spins with other warps, and has seen nothing new since it found that out.
  bool is_settled() const;
  void write_row(size_t index, const Values& values, int shift);
  void fill_row(size_t index, uint32_t value);

  Cta& cta_;
  const Program& program_;
  int index_;
  RegisterFile registers_;
  std::vector<std::byte> local_memory_;

  LaneMask live_;
  std::vector<Path> paths_;  ///< The first is the one that runs.
  std::vector<Join> joins_;
  const Instruction* instruction_ = nullptr;
  LaneMask active_ = 0;

  SpinDetector spin_detector_;
  uint64_t loop_trips_ = 0;
  // Its polls since the machine's last progress.
  int idle_polls_ = 0;
  uint64_t progress_seen_ = 0;
  Poll first_idle_poll_;
  // Since its last effect: the barrier of its votes, and what it polled when it was last parked.
  std::optional<size_t> voted_at_;
  std::shared_ptr<const std::vector<Poll>> spun_on_;
};

}  // namespace inlay::emulator
