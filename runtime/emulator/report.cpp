#include "inlay/runtime/emulator/report.h"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>
#include <set>

#include "inlay/runtime/control_block.h"
#include "inlay/runtime/emulator/access.h"
#include "inlay/runtime/emulator/mbarrier.h"

namespace inlay::emulator {
namespace {

constexpr size_t max_listed_waits = 32;
constexpr size_t max_listed_polls = 3;

using Indices = std::set<int64_t>;

SourceLine source_line(const Program& program, const Instruction& instruction) {
  const auto& [file, line, column] = instruction.location;
  const std::vector<detail::CallSite>& sites = program.kernel->launch.call_sites;
  if (column >= 1 && column <= std::ssize(sites) && !sites[column - 1].empty()) {
    return sites[column - 1].back();
  }
  const auto name = program.files.find(file);
  return name == program.files.end() ? SourceLine{} : SourceLine{name->second, line};
}

/// As in "block 3" or "blocks 0-2, 5".
std::string list(std::string_view noun, const Indices& indices) {
  std::string result = text("{}{}", noun, indices.size() > 1 ? "s" : "");
  for (int64_t index : indices) {
    if (!indices.contains(index - 1)) {
      result += text("{} {}", index == *indices.begin() ? "" : ",", index);
    } else if (!indices.contains(index + 1)) {
      result += text("-{}", index);
    }
  }
  return result;
}

/// The address of the launch's own control block, if it has one.
std::optional<DeviceAddress> control_block_of(const Grid& grid) {
  const CompiledKernel& kernel = *grid.program->kernel;
  const std::vector<detail::Parameter>& parameters = kernel.launch.parameters;
  const std::vector<size_t> offsets = parameter_offsets(parameters, kernel.signature.ranks);
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].kind != detail::Parameter::Kind::control_block) continue;
    DeviceAddress address = 0;
    const size_t offset =
        offsets[i] + (parameters[i].of_every_rank ? grid.rank * sizeof address : 0);
    if (offset + sizeof address > grid.parameters.size()) break;
    std::memcpy(&address, &grid.parameters[offset], sizeof address);
    return address;
  }
  return std::nullopt;
}

/// Names a polled word of the control block; the fault word's name is empty.
std::optional<std::string> name_in_control_block(const Grid& grid, DeviceAddress address) {
  using detail::ControlBlock;
  const std::optional<DeviceAddress> start = control_block_of(grid);
  if (!start) return std::nullopt;
  const uint64_t offset = address - *start;
  if (offset == offsetof(ControlBlock, fault)) return "";
  const uint64_t rank = (offset - offsetof(ControlBlock, progress)) / sizeof(uint32_t);
  if (rank < detail::max_ranks) return text("the progress of rank {} through its launches", rank);

  const std::vector<detail::SemaphoreArray>& arrays = grid.program->kernel->launch.semaphores;
  int64_t bank = 0;
  for (const auto& array : arrays) bank = std::max(bank, array.first + array.count);
  const auto counter = static_cast<int64_t>((offset - sizeof(ControlBlock)) / sizeof(uint32_t));
  if (counter >= 2 * bank) return std::nullopt;
  for (const auto& array : arrays) {
    const int64_t index = counter % bank - array.first;
    if (index >= 0 && index < array.count) return text("semaphore `{}`[{}]", array.name, index);
  }
  return std::nullopt;
}

std::string describe_poll(const Poll& poll) {
  const Block& block = *poll.origin.block;
  if (poll.kind == Poll::Kind::clock) return "";
  if (poll.kind == Poll::Kind::mbarrier) return describe_mbarrier_wait(poll);
  std::string name = poll.address < GlobalMemory::first_address
                         ? describe_shared(block, poll.address & low_bits(32))
                         : name_in_control_block(block.grid(), poll.address)
                               .value_or(text("global address {:#x}", poll.address));
  return name.empty() ? name : text("{} to change from {}", name, poll.seen);
}

/// Everybody of one launch who waits for the same thing at the same line.
struct FoldedWait {
  const Grid* grid = nullptr;
  Waiter waiter{};
  std::map<int64_t, Indices> warpgroups_of_block{};

  SourceLine where() const { return source_line(*grid->program, *waiter.instruction); }
};

void fold_waits(const Block& block, std::vector<FoldedWait>& waits) {
  for (const Warp& warp : block.warps) {
    for (const Waiter& waiter : warp.waiters()) {
      auto same = std::find_if(waits.begin(), waits.end(), [&](const FoldedWait& other) {
        return other.grid == &block.grid() && other.waiter == waiter;
      });
      if (same == waits.end()) same = waits.insert(same, {&block.grid(), waiter});
      same->warpgroups_of_block[block.index].insert(warp.index() / warpgroup_warps);
    }
  }
}

std::string describe_wait(const FoldedWait& wait) {
  std::map<Indices, Indices> blocks_with;
  for (const auto& [block, warpgroups] : wait.warpgroups_of_block) {
    blocks_with[warpgroups].insert(block);
  }
  std::string where = to_string(wait.where());
  if (where.empty()) where = text("PTX line {}", wait.waiter.instruction->ptx_line);
  std::string lines;
  for (const auto& [warpgroups, blocks] : blocks_with) {
    lines += text("\n  {}: rank {}, {}, {}: waiting for {}", where, wait.grid->rank,
                  list("block", blocks), list("warpgroup", warpgroups), wait.waiter.what);
  }
  return lines;
}

}  // namespace

std::string text_from(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

void fault(const Origin& origin, const std::string& problem) {
  const Block& block = *origin.block;
  throw DeviceFault(
      text("`{}` faulted in rank {}, block {}, warpgroup {}: {}\n"
           "  in thread {}, at `{}` on PTX line {}, with seed {}",
           block.program().kernel->name, block.grid().rank, block.index,
           origin.thread / warpgroup_size, problem, origin.thread, origin.instruction->name,
           origin.instruction->ptx_line, block.machine().options.seed),
      source_line(block.program(), *origin.instruction));
}

void report_deadlock(std::span<const Grid* const> grids) {
  std::vector<FoldedWait> waits;
  std::string unstarted;
  for (const Grid* grid : grids) {
    for (const Cluster& cluster : grid->clusters) {
      for (const Block& block : cluster.blocks) fold_waits(block, waits);
    }
    if (grid->started_blocks == grid->blocks) continue;
    unstarted += text("\n  rank {}: {} of {} blocks cannot start until others exit", grid->rank,
                      grid->blocks - grid->started_blocks, grid->blocks);
  }
  // A wait on another block is more often the cause than the barrier waits that queue behind it.
  const auto cause = std::find_if(waits.begin(), waits.end(),
                                  [](const FoldedWait& wait) { return wait.waiter.polls_memory; });
  if (cause != waits.end()) std::rotate(waits.begin(), cause, cause + 1);
  const Grid& blamed = waits.empty() ? *grids.front() : *waits.front().grid;
  std::string message = text("deadlock in `{}`, with seed {}", blamed.program->kernel->name,
                             blamed.machine.options.seed);
  for (size_t i = 0; i < std::min(waits.size(), max_listed_waits); ++i) {
    message += describe_wait(waits[i]);
  }
  if (waits.size() > max_listed_waits) {
    message += text("\n  and {} more waits", waits.size() - max_listed_waits);
  }
  throw DeadlockError(message + unstarted, waits.empty() ? SourceLine{} : waits.front().where());
}

std::string describe_shared(const Block& block, uint64_t address) {
  const auto offset = static_cast<int64_t>(map_to_block(address, 0) - reserved_shared_bytes);
  std::string names;
  for (const detail::SharedBuffer& buffer : block.launch().shared_buffers) {
    if (offset < buffer.offset || offset >= buffer.offset + buffer.bytes) continue;
    names += text("{}`{}` + {}", names.empty() ? "" : " or ", buffer.name, offset - buffer.offset);
  }
  std::string result = text("shared offset {}", offset);
  if (!names.empty()) result += text(" ({})", names);
  const uint64_t rank = address >> cluster_rank_shift;
  if (std::cmp_not_equal(rank, block.rank_in_cluster)) result += text(" of cluster rank {}", rank);
  return result;
}

std::string describe_spin(std::span<const Poll> polls) {
  std::string result;
  for (const Poll& poll : polls.first(std::min(polls.size(), max_listed_polls))) {
    const std::string what = describe_poll(poll);
    if (!what.empty()) result += (result.empty() ? "" : ", or ") + what;
  }
  if (!result.empty()) return result;
  return polls.empty() ? "nothing, in a loop that never ends" : "the clock, which stands still";
}

}  // namespace inlay::emulator
