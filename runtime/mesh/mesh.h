// The ranks that run a collective kernel together.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "inlay/runtime/device/device.h"

namespace inlay {

class Mesh;

namespace detail {
class MeshState;
MeshState& state_of(const Mesh& mesh);
}  // namespace detail

/// A stream for each local rank; by default the mesh's own.
using LocalStreams = std::span<const Stream>;

/// The bytes of an `ncclUniqueId`.
using MeshId = std::array<std::byte, 128>;

/// All the processes of a mesh give the same.
struct JoinOptions {
  /// How long to wait for the other processes: to join, to make the same call, and in a collective.
  std::chrono::nanoseconds deadline = std::chrono::seconds(60);
  /// On unless it is false. Before each launch and collective the hosts compare it, and so wait for
  /// each other; ranks that differ get an ArgumentError, and can carry on. Without this the GPUs
  /// find the difference, as they do in the replay of a graph, and it is a fault.
  std::optional<bool> compare_calls{};
  /// False treats the ranks as if each were on a node of its own.
  bool map_peers = true;
};

/// A list of ranks, each with a device and a stream of its own. Either all are in this process, or
/// each is in a process of its own. A device may appear several times; its ranks then share its
/// SMs. It is a shared handle.
class Mesh {
 public:
  /// Rank r runs on `devices[r]`.
  explicit Mesh(std::vector<Device> devices);
  /// `ranks` equal shares of one device's SMs.
  static Mesh split(const Device& device, int ranks);
  /// `ranks` devices of one new emulated machine.
  static Mesh emulated(int ranks, const EmulatorOptions& options = {});

  // Every process calls these. They throw PeerError if one does not come.

  /// The processes that mpirun, srun or torchrun started. By default each takes the Hopper GPU of
  /// its rank within the node, and they share if there are too few.
  static Mesh from_environment(const std::optional<Device>& device = {},
                               const JoinOptions& options = {});
  /// The ranks and the GPU of an `ncclComm_t`, which stays yours: the mesh has one of its own.
  static Mesh from_nccl(void* communicator, const JoinOptions& options = {});
  /// One process calls `create_id`, or `ncclGetUniqueId`, and you pass the result to the others.
  static Mesh join(const MeshId& id, int rank, int size, const Device& device,
                   const JoinOptions& options = {});
  /// For `join`, on devices of that kind.
  static MeshId create_id(DeviceKind kind = DeviceKind::cuda);

  /// A mesh whose rank i is `ranks[i]` of this one. Every process calls it, each with the list that
  /// it is in, so several disjoint meshes can be made at once. One that is not in its list gets
  /// nothing.
  std::optional<Mesh> subset(const std::vector<int>& ranks) const;

  /// The ranks of all processes.
  int size() const;
  /// The ranks of this process: all, or one.
  std::span<const int> local_ranks() const;
  /// Of a local rank.
  const Device& device(int rank) const;
  const Stream& stream(int rank) const;
  /// One for each local rank.
  std::span<const Device> devices() const;
  std::span<const Stream> streams() const;
  /// Whether the other ranks are in processes of their own.
  bool has_processes() const { return std::ssize(local_ranks()) < size(); }
  /// The SMs that each rank uses: the smallest share, so that all ranks launch the same grid.
  int sm_count() const;

  /// Whether kernels can reach the other ranks' memory and semaphores.
  bool maps_peers() const { return why_unmapped().empty(); }
  /// In words, or empty if they can.
  const std::string& why_unmapped() const;
  /// A buffer for each local rank, which `remote_ref` can reach from another process. Every process
  /// calls it alike. If peers are not mapped, they are ordinary buffers.
  std::vector<Buffer> allocate_symmetric(DType dtype, const Shape& shape) const;

  // Every process calls these, and runs `step`. If that throws in one, the others throw too.

  /// Each process's result, in rank order.
  std::vector<std::string> gather(const std::function<std::string()>& step) const;
  /// Throws ArgumentError unless the results are equal. Each continues "rank 3 " in its message.
  void agree(const std::function<std::string()>& step) const;

  /// Waits for the local ranks' streams, or for those given, then throws the first fault; a
  /// deadlock only if there is no other.
  void synchronize(LocalStreams given = {}) const;
  /// Waits for every rank and forgets the faults. The instances that were launched on the mesh
  /// then start afresh, as if they had just been prepared. Every process calls it.
  void reset() const;

 private:
  friend detail::MeshState& detail::state_of(const Mesh& mesh);
  explicit Mesh(std::shared_ptr<detail::MeshState> state);

  std::shared_ptr<detail::MeshState> state_;
};

/// What each rank has of its GPU. `sm_count` is as in PrepareOptions.
Target target_of(const Mesh& mesh, int sm_count = 0);

inline detail::MeshState& detail::state_of(const Mesh& mesh) { return *mesh.state_; }

}  // namespace inlay
