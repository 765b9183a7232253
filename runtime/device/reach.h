// Whether a device can use the memory that a view shows.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "inlay/runtime/device/backend.h"
#include "inlay/runtime/device/overlap.h"

namespace inlay::detail {

/// The addresses that a kernel touches for a tensor.
struct Footprint {
  /// A lone nibble is stored by atomics on the word around it.
  static Footprint of(DeviceAddress address, ByteRange bytes, bool stores_nibbles) {
    const DeviceAddress end = address + bytes.end;
    return {address + bytes.begin, stores_nibbles ? (end + 3) / 4 * 4 : end};
  }

  DeviceAddress begin = 0;
  DeviceAddress end = 0;
};

struct Reach {
  /// Why the device cannot use it, continuing "operand 'x' "; empty if it can.
  std::string obstacle{};
  DeviceAddress end = 0;  ///< How far its memory is known to go.
};

/// In a capture the memory may be the graph's own, which does not exist yet.
Reach reach_of(const Backend& device, Footprint footprint, bool is_capturing);

/// Recent memory that was found reachable. An engine's tensors recur, and asking the driver takes
/// longer than all the other checks of a launch.
class KnownMemory {
 public:
  bool holds(Footprint footprint) const {
    return sets_[hash_of(footprint.begin, 0)].holds(footprint) ||
           sets_[hash_of(footprint.begin, 1)].holds(footprint);
  }
  void add(Footprint footprint);

 private:
  static constexpr int hash_bits = 9;

  struct alignas(64) Set {
    std::array<Footprint, 4> ways{};

    // Without a branch, since no predictor knows which way it has.
    bool holds(Footprint footprint) const {
      DeviceAddress end = 0;
#pragma GCC unroll 4
      for (const Footprint& known : ways) {
        end = std::max(end, known.end & -DeviceAddress{known.begin == footprint.begin});
      }
      return end != 0 && end >= footprint.end;
    }
  };

  // With a second choice of set, an engine's cycle of tensors seldom evicts any of them.
  static size_t hash_of(DeviceAddress address, int choice) {
    return address * (choice == 0 ? 0x9e3779b97f4a7c15 : 0xc2b2ae3d27d4eb4f) >> (64 - hash_bits);
  }

  std::vector<Set> sets_{size_t{1} << hash_bits};
};

}  // namespace inlay::detail
