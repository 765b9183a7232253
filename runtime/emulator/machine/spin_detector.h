// Tells when a path of a warp spins: when it comes back to a backward branch with the registers
// that it had there before, and has done nothing that others can see. Until the memory that it read
// on the way changes it can only do the same again, so it can be parked.
#pragma once

#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "inlay/runtime/emulator/machine/register_file.h"
#include "inlay/runtime/emulator/ptx/origin.h"

namespace inlay::emulator {

/// Some bits of memory, as a loop last read them.
struct Poll {
  enum class Kind : uint8_t { memory, mbarrier, clock };

  Kind kind = Kind::memory;
  Origin origin{};
  uint64_t address = 0;
  const void* data = nullptr;
  size_t bytes = 0;  ///< At most 8.
  uint64_t mask = ~uint64_t{0};
  uint64_t seen = 0;

  uint64_t current() const {
    uint64_t value = 0;
    // A constant size saves a call, and parked warps look in every round.
    bytes == sizeof value ? std::memcpy(&value, data, sizeof value)
                          : std::memcpy(&value, data, bytes);
    return value & mask;
  }
  bool has_changed() const { return current() != seen; }
};

class SpinDetector {
 public:
  void note_effect();
  void note_poll(Poll poll);
  /// Warps vote to agree on a test of an mbarrier, so a vote after one is part of the poll.
  void note_test() { has_tested_ = true; }
  bool has_tested() const { return has_tested_; }
  void note_write(size_t row, const RegisterFile& before) {
    if (lap_) lap_->old_rows.try_emplace(row, before.words(row));
  }

  /// The lanes have taken a backward branch. If they spin, returns what they poll.
  std::optional<std::vector<Poll>> close_loop(const Instruction& branch, LaneMask lanes,
                                              const RegisterFile& registers);

 private:
  using Readings = std::set<std::pair<const void*, uint64_t>>;

  /// What has happened since the lanes were at the branch.
  struct Lap {
    const Instruction* branch = nullptr;
    LaneMask lanes = 0;
    int trips = 0;
    std::map<size_t, Row> old_rows{};
    std::vector<Poll> polls{};
    Readings readings{};
  };

  std::vector<Poll> conclude();

  std::optional<Lap> lap_;
  int lap_length_ = 1;  ///< In backward branches.
  bool polled_ = false;
  bool has_tested_ = false;  ///< Since the last effect.
  uint64_t quiet_trips_ = 0;
  Readings previous_readings_;
  int fruitless_trips_ = 0;
};

}  // namespace inlay::emulator
