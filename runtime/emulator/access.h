// The one door to memory: every access by a thread, TMA or wgmma is checked and observed here.
#pragma once

#include <cstddef>
#include <cstdint>

#include "inlay/runtime/emulator/machine.h"

namespace inlay::emulator {

// As on the hardware, a shared address carries its block's rank in the cluster above its offset,
// and the system reserves the first kilobyte.
inline constexpr int cluster_rank_shift = 24;
inline constexpr uint64_t reserved_shared_bytes = 1024;

/// The address of the same place in the block with that rank in the cluster.
constexpr uint64_t map_to_block(uint64_t shared_address, uint64_t rank) {
  return rank << cluster_rank_shift | (shared_address & low_bits(cluster_rank_shift));
}

/// Where TMA and wgmma keep the 16 bytes that would be at `address` without swizzling.
constexpr uint64_t swizzle(uint64_t address, uint64_t swizzle_bytes) {
  return swizzle_bytes == 0 ? address : address ^ (address >> 3 & (swizzle_bytes - 16));
}

/// The generic address of a space's address 0.
uint64_t window_of(Space space);

struct Range {
  Space space = Space::generic;
  uint64_t address = 0;
  size_t bytes = 0;
  size_t alignment = bytes;
};

/// The range's bytes on the host. Throws DeviceFault if the origin may not access them.
std::byte* access(const Origin& origin, AccessKind kind, Range range);

}  // namespace inlay::emulator
