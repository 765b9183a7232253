// Which writes to shared memory no longer count, because their buffer has since been given to
// another block of an array or another trip of a scope. A warpgroup's warps drift apart but pass
// the same notes, so each counts them by itself, and each event has its warp's count.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

namespace inlay::emulator {

class Staleness {
 public:
  uint32_t discards() const { return discards_; }

  void discard(uint64_t offset, uint64_t bytes) { latest_[{offset, bytes}] = ++discards_; }
  /// `discards` is the count that the write has.
  bool is_stale(uint64_t offset, uint32_t discards) const {
    return discards < discards_ && std::ranges::any_of(
                                       latest_,
                                       [&](const auto& entry) {
                                         return offset - entry.first.first < entry.first.second &&
                                                discards < entry.second;
                                       });
  }

  void begin_carry() { is_carrying_ = true; }
  /// A read has found nothing written. Returns whether that is expected.
  bool excuse_read() { return has_carried_nothing_ = is_carrying_; }
  /// Returns whether any read was excused.
  bool end_carry() {
    is_carrying_ = false;
    return std::exchange(has_carried_nothing_, false);
  }

 private:
  uint32_t discards_ = 0;
  std::map<std::pair<uint64_t, uint64_t>, uint32_t> latest_;  ///< By offset and size.
  bool is_carrying_ = false;
  bool has_carried_nothing_ = false;
};

}  // namespace inlay::emulator
