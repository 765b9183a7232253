// What carries out the collectives, once they are checked.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "inlay/runtime/mesh/collectives.h"

namespace inlay::detail {

class ProcessGroup;

/// What all ranks have in common.
struct Collective {
  enum class Kind : uint8_t { all_gather, reduce_scatter, all_reduce, ring_shift, barrier };

  Kind kind = Kind::barrier;
  DType dtype = u8;
  size_t part_bytes = 0;  ///< Of the smaller of source and target.
  Reduction reduction = Reduction::sum;
  int distance = 0;  ///< From 0 to the mesh's size, less one.
  /// The call, in words that continue "rank 3 ". Between processes, nothing moves unless all ranks
  /// have the same. Empty only for a step of a call that has been compared already.
  std::string_view claim{};
  /// The hosts have compared the claim, which serves unless it is replayed.
  bool is_compared = false;
  bool is_bare = false;  ///< See BareCollectives.

  bool reduces() const { return kind == Kind::reduce_scatter || kind == Kind::all_reduce; }
  size_t source_parts(int ranks) const { return kind == Kind::reduce_scatter ? ranks : 1; }
  size_t target_parts(int ranks) const { return kind == Kind::all_gather ? ranks : 1; }
};

/// One local rank's share in it.
struct Endpoint {
  StreamState* stream = nullptr;
  DeviceAddress source = 0;
  DeviceAddress target = 0;
};

class Transport {
 public:
  virtual ~Transport() = default;

  virtual void enqueue(const Collective& collective, std::span<const Endpoint> local_ranks) = 0;
};

/// Through the hosts of a group on a local channel, which waits. For null, the ranks are all in
/// this process.
std::shared_ptr<Transport> create_plain_transport(ProcessGroup* group);

}  // namespace inlay::detail
