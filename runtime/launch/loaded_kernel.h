// The immutable half of preparing: a checked kernel, loaded on the devices of its ranks.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "inlay/runtime/device/allocation.h"
#include "inlay/runtime/launch/instance.h"

namespace inlay::detail {

/// Checks both, and returns the extents that scratch is sized for.
std::vector<int64_t> resolve_largest_extents(const CompiledKernel& kernel,
                                             const PrepareOptions& options);

struct LoadedKernel {
  struct Rank {
    std::shared_ptr<Backend> device;
    std::shared_ptr<BackendModule> module;    ///< Shared by the ranks of one device.
    std::shared_ptr<Allocation> stand_in;     ///< For the maps of operands that may be empty.
    std::shared_ptr<BackendModule> follower;  ///< If a kernel of format 1 needs one.
  };

  /// `devices` are this process's, of `mesh_size` in all. Unless the options say otherwise,
  /// `sm_share` is the SM count, and a rank waits for another for `lateness`.
  LoadedKernel(std::shared_ptr<const CompiledKernel> compiled, std::span<const Device> devices,
               int mesh_size, int sm_share, const PrepareOptions& options,
               const SourceLine& prepared_at,
               std::chrono::nanoseconds lateness = JoinOptions().deadline);

  /// Otherwise each rank runs the kernel by itself.
  bool is_collective() const { return kernel->signature.ranks > 1; }
  bool reaches_peers() const;
  /// The assembler's, of the kernel and then of each variant.
  std::string log() const;
  /// Whether it has scratch or semaphores, which one launch at a time may use.
  bool has_workspace() const;
  /// Throws unless each rank's grid is legal and, where it has to be, resident beside the others.
  void check_grids(std::span<const int64_t> blocks_by_rank) const;

  std::shared_ptr<const CompiledKernel> kernel;
  /// A last line for its errors, which tells it from other kernels of its name.
  std::string footer;
  int64_t sm_count;
  int64_t deadline_ns;
  std::vector<int64_t> largest_extents;
  decltype(PrepareOptions::print) print;
  int64_t profile_bytes;
  std::vector<size_t> parameter_offsets;
  std::vector<Rank> ranks;
  std::optional<int64_t> fixed_blocks;  ///< If no launch changes the grid.
  std::vector<std::shared_ptr<const LoadedKernel>> variants;
};

/// The last line of a message about a launch.
std::string footer_of(const CompiledKernel& kernel, const SourceLine& prepared_at);

}  // namespace inlay::detail
