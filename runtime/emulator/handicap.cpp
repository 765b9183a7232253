#include "inlay/runtime/emulator/handicap.h"

#include "inlay/runtime/emulator/machine.h"

namespace inlay::emulator {

Handicap::Handicap(uint64_t seed, int ranks)
    : kind_(static_cast<Kind>(seed % 3)), turn_(seed / 3), ranks_(ranks) {}

bool Handicap::holds_back(const Grid& grid) const {
  return kind_ == Kind::late_rank && ranks_ > 1 && picks(turn_, grid.device, ranks_);
}

// Without another rank a block is late, and without another block a warpgroup is starved.
bool Handicap::holds_back(const Warp& warp) const {
  const Block& block = warp.block();
  const Grid& grid = block.grid();
  if (is_fair() || holds_back(grid) || !picks(turn_, grid.device, ranks_)) return false;
  if (grid.blocks > 1) return picks(turn_ / ranks_, block.index, grid.blocks);
  return picks(turn_ / ranks_, warp.index() / warpgroup_warps,
               (std::ssize(block.warps) + warpgroup_warps - 1) / warpgroup_warps);
}

// The starved are picked from the front, and the late from the back.
bool Handicap::picks(uint64_t turn, int64_t index, int64_t count) const {
  return std::cmp_equal(turn % count, kind_ == Kind::late_rank ? count - 1 - index : index);
}

}  // namespace inlay::emulator
