// What the handles of one mesh share.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "inlay/runtime/mesh/mesh.h"
#include "inlay/runtime/mesh/processes/job.h"
#include "inlay/runtime/mesh/processes/symmetric_heap.h"
#include "inlay/runtime/mesh/transport.h"

namespace inlay::detail {

class MeshState {
 public:
  /// What a mesh over processes is made from.
  struct Links {
    Membership self;
    std::unique_ptr<Channel> channel;
    SocketAddress host{};  ///< Where the other nodes reach this one. Empty if there are none.
    std::shared_ptr<Transport> transport{};  ///< If there is one already.
    JobShape job{};
  };

  explicit MeshState(std::vector<Device> local_devices);
  MeshState(Links links, const Device& device, const JoinOptions& join_options);

  /// Between processes, the first call opens NCCL and waits for all the ranks.
  Transport& transport();
  /// `subset`, between processes. Null for a rank that is not in its list.
  std::shared_ptr<MeshState> split(const std::vector<int>& ranks);

  /// Checks a call before anything is enqueued: `check` throws, or returns a local rank's claim.
  /// Returns the claim.
  std::string check_call(const std::function<std::string(size_t local)>& check) const;
  void require_one_for_each_local_rank(size_t given, const char* what) const;

  int size = 0;
  int first_rank = 0;
  std::vector<int> local_ranks;
  std::vector<Device> devices;
  std::vector<Stream> streams;
  int sm_count = INT32_MAX;
  /// Whether a kernel was launched on streams of the caller's, which may be gone by now.
  std::atomic<bool> has_used_other_streams = false;
  std::string why_unmapped;
  JoinOptions options;  ///< The defaults, within one process.

  // Between processes.
  bool compares_calls = false;
  std::unique_ptr<ProcessGroup> group;
  std::unique_ptr<SymmetricHeap> heap;  ///< Null unless peers are mapped.
  std::atomic<int> instances = 0;

 private:
  void survey_devices();
  void map_peers(const std::vector<std::string>& gpus);
  std::shared_ptr<Transport> connect();

  SocketAddress host_;
  JobShape job_;
  std::mutex mutex_;
  std::shared_ptr<Transport> transport_;
};

/// Of a mesh within one process. Throws ArgumentError.
void check_mesh_size(int64_t ranks);
/// Each sharer's SMs. Throws ArgumentError if that is none.
int share_of_sms(int sm_count, int sharers, const std::string& device_name);
/// Throws ArgumentError unless they are different ranks of a mesh of `size`.
void check_subset(const std::vector<int>& ranks, int size);

}  // namespace inlay::detail
