#include "inlay/runtime/emulator/access.h"

#include "inlay/runtime/emulator/report.h"

namespace inlay::emulator {
namespace {

constexpr uint64_t window_bytes = uint64_t{1} << 32;

Range without_generic_address(Range range) {
  if (range.space != Space::generic) return range;
  range.space = Space::global;
  for (Space space : {Space::shared_cluster, Space::local, Space::param}) {
    const uint64_t offset = range.address - window_of(space);
    if (offset < window_bytes) return {space, offset, range.bytes, range.alignment};
  }
  return range;
}

/// One access, on its way from an address to the bytes.
class Lookup {
 public:
  Lookup(const Origin& origin, AccessKind kind, const Range& range)
      : origin_(origin), kind_(kind), range_(range), owner_(origin.block) {}

  std::byte* find() {
    std::byte* data = find_in_space();
    if ((range_.address & (range_.alignment - 1)) != 0) {
      reject(text("it is misaligned, for it needs a multiple of {}", range_.alignment));
    }
    return data;
  }

  Access describe() const {
    const Block& block = *origin_.block;
    const bool by_thread = origin_.agent == Agent::thread;
    return {.actor = {block.grid().rank, block.index, origin_.thread, origin_.agent},
            .kind = kind_,
            .proxy = by_thread ? Proxy::generic : Proxy::async,
            .order = origin_.instruction->order,
            .scope = origin_.instruction->scope,
            .space = is_shared() ? Space::shared : range_.space,
            .owner = owner_->index,
            .address = is_shared() ? shared_offset() : range_.address,
            .bytes = range_.bytes,
            .instruction = origin_.instruction};
  }

 private:
  bool is_shared() const {
    return range_.space == Space::shared || range_.space == Space::shared_cluster;
  }

  uint64_t shared_offset() const { return map_to_block(range_.address, 0) - reserved_shared_bytes; }

  [[noreturn]] void reject(const std::string& reason) const {
    std::string place = text("global address {:#x}", range_.address);
    if (is_shared()) place = describe_shared(*origin_.block, range_.address);
    if (range_.space == Space::local) place = text("local offset {}", range_.address);
    if (range_.space == Space::param) place = text("parameter offset {}", range_.address);
    fault(origin_, text("cannot {} {} bytes at {}: {}",
                        kind_ == AccessKind::read ? "read" : "write", range_.bytes, place, reason));
  }

  std::byte* within(std::byte* start, size_t size, uint64_t offset) const {
    if (offset > size || range_.bytes > size - offset) {
      reject(text("it is out of bounds of the {} bytes that there are", size));
    }
    return start + offset;
  }

  std::byte* find_in_space() {
    Block& block = *origin_.block;
    Grid& grid = block.grid();
    if (is_shared()) return find_shared();
    if (range_.space == Space::local) {
      Warp& warp = block.warps[origin_.thread / warp_size];
      return within(warp.local_memory(origin_.thread % warp_size), grid.program->local_bytes,
                    range_.address);
    }
    if (range_.space == Space::param) {
      if (kind_ != AccessKind::read) reject("parameters are read-only");
      return within(grid.parameters.data(), grid.parameters.size(), range_.address);
    }
    GlobalMemory& memory = grid.machine.memory;
    std::byte* data = memory.find(grid.device, range_.address, range_.bytes);
    if (data == nullptr) reject(memory.explain_miss(grid.device, range_.address, range_.bytes));
    return data;
  }

  std::byte* find_shared() {
    const uint64_t rank = range_.address >> cluster_rank_shift;
    if (rank != static_cast<uint64_t>(owner_->rank_in_cluster)) {
      std::deque<Block>& blocks = owner_->cluster.blocks;
      if (rank >= blocks.size()) {
        reject(text("it is out of bounds of a cluster of {} blocks", blocks.size()));
      }
      if (range_.space == Space::shared) reject("another block's memory needs `.shared::cluster`");
      owner_ = &blocks[rank];
    }
    if (owner_->exited) reject(text("block {} has exited", owner_->index));
    return within(owner_->shared.data(), owner_->shared.size(), shared_offset());
  }

  const Origin& origin_;
  AccessKind kind_;
  Range range_;
  Block* owner_;
};

}  // namespace

uint64_t window_of(Space space) {
  switch (space) {
    case Space::shared:
    case Space::shared_cluster:
      return 0x1000 * window_bytes;
    case Space::local:
      return 0x2000 * window_bytes;
    case Space::param:
      return 0x3000 * window_bytes;
    default:
      return 0;
  }
}

std::byte* access(const Origin& origin, AccessKind kind, Range range) {
  Lookup lookup(origin, kind, without_generic_address(range));
  std::byte* data = lookup.find();
  if (const Observer& observer = origin.block->machine().observer) observer(lookup.describe());
  return data;
}

}  // namespace inlay::emulator
