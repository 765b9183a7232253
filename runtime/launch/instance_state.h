// The mutable half of preparing, and the launch itself.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "inlay/runtime/device/profile_log.h"
#include "inlay/runtime/device/stream_state.h"
#include "inlay/runtime/launch/binding.h"
#include "inlay/runtime/launch/loaded_kernel.h"
#include "inlay/runtime/launch/parameter_block.h"
#include "inlay/runtime/launch/peer_arguments.h"
#include "inlay/runtime/launch/tensor_map.h"
#include "inlay/runtime/launch/variant_chooser.h"

namespace inlay::detail {

/// With its semaphores, if each dynamic array has room for `length`.
size_t control_block_bytes(const LaunchRecipe& launch, int64_t length = max_semaphores);

/// Each local rank's scratch, control block and logs, and the host memory that its launches reuse.
/// Each variant of the kernel has a state of its own within this one.
class InstanceState : public std::enable_shared_from_this<InstanceState> {
 public:
  /// `processes` is the mesh, if the other ranks are in processes of their own. They make the same
  /// call, and the mesh outlives the instance.
  explicit InstanceState(std::shared_ptr<const LoadedKernel> loaded,
                         MeshState* processes = nullptr);
  ~InstanceState();

  /// Takes a stream and arguments for each local rank. It enqueues nothing unless all of them pass.
  /// `status` is that of the only stream, if the caller has just asked.
  void launch(std::span<const Stream> streams,
              std::span<const std::span<const Argument>> arguments_by_rank,
              const StreamStatus* status = nullptr);

  /// Has a mesh's own streams watch it, though it is launched on others, so that a reset finds it.
  void watch_on(std::span<const Stream> streams);

  Profile profile() const;

  /// That of the variant which the last launch took, or else this.
  const InstanceState& last_used() const { return *last_used_; }
  /// What the first rank was last launched with, until the next launch.
  Launch last_launch() const {
    return {blocks_by_rank_.front(), first_rank_, ranks_.front().parameters.bytes()};
  }
  bool owns_device_memory() const;
  bool has_failed() const;
  bool is_in_graph() const;
  const LoadedKernel& loaded() const { return *loaded_; }

 private:
  struct Scratch {
    size_t operand;
    std::shared_ptr<Allocation> memory;
  };

  /// A stream's id and generation.
  using StreamKey = std::pair<uint64_t, uint64_t>;

  struct Rank {
    Binding binding;
    std::vector<TensorMapSlot> tensor_maps{};
    std::vector<int64_t> formulas{};
    uint64_t formulas_generation = 0;  ///< That of the binding, when they were evaluated.
    ParameterBlock parameters{};
    std::vector<Scratch> scratch{};
    std::shared_ptr<Allocation> control_block{};  ///< Null for a kernel without a workspace.
    int64_t semaphore_room = 0;                   ///< In each dynamic array.
    // These two are null for a kernel that cannot fail.
    std::shared_ptr<FaultRecord> faults{};
    std::shared_ptr<const FaultBoard::Mailbox> mailbox{};
    std::shared_ptr<PrintBuffer> print_log{};      ///< Null for one that does not print.
    std::unique_ptr<ProfileBuffer> profile_log{};  ///< Null for one that is not profiled.

    // Of the launch under way.
    StreamStatus stream{};
    uint64_t traps = 0;
    int64_t ticket = 0;
    int64_t used_counters = 0;
    StreamKey watched_by{};
    StreamKey ticket_stream{};  ///< Where the launch of FaultRecord::last_ticket went.
  };

  Rank prepare_rank(int index) const;
  InstanceState& choose(std::span<const std::span<const Argument>> arguments_by_rank);
  void launch_own(std::span<const Stream> streams,
                  std::span<const std::span<const Argument>> arguments_by_rank,
                  const StreamStatus* status);
  void check_stream(size_t index, const StreamState& stream, const StreamStatus* status);
  void bind_rank(size_t index, std::span<const Argument> arguments);
  void bind_semaphores(Rank& rank) const;
  std::shared_ptr<Allocation> allocate(size_t index, size_t bytes) const;
  void bind_among_processes(const Stream& stream, std::span<const Argument> arguments);
  void check_ranks_agree() const;
  uint32_t digest_call(std::string_view places) const;
  DeviceAddress finished_ticket_address(size_t index) const;
  void lay_out_parameters(size_t index);
  /// Puts rank `source`'s value of a parameter at `offset`, and returns its end.
  size_t lay_out(ParameterBlock& block, size_t offset, const Parameter& parameter,
                 size_t source) const;
  void watch(size_t index, StreamState& stream);
  void enqueue_all(std::span<const Stream> streams,
                   std::span<const std::span<const Argument>> arguments_by_rank);
  void enqueue(size_t index, StreamState& stream, std::span<const Argument> arguments);
  void enqueue_follower(size_t index, StreamState& stream);

  std::shared_ptr<const LoadedKernel> loaded_;
  MeshState* processes_;
  int first_rank_;
  int number_;  // Among the instances of a mesh of processes.
  std::optional<PeerArguments> peers_;
  mutable std::mutex mutex_;
  std::vector<Rank> ranks_;
  std::vector<int64_t> blocks_by_rank_;
  int64_t launches_ = 0;
  std::atomic<bool> is_watched_by_mesh_ = false;
  uint64_t call_digest_ = 0;
  std::atomic<int64_t> graph_nodes_ = 0;  ///< Launches in graphs. Each holds the instance.
  VariantChooser chooser_;
  std::vector<std::shared_ptr<InstanceState>> variants_;
  const InstanceState* last_used_ = this;
};

}  // namespace inlay::detail
