// The controls of a stand-in for libcuda.so.1 with two GPUs. It runs no code, but it keeps memory,
// insists on the right context, and notes each call. Device addresses are host addresses.
// A context is a pointer to its GPU's number, so a test can push one of its own.
// An SM holds one block, and each block takes a microsecond of its stream's time.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "inlay/runtime/cuda/api.h"

namespace inlay::test {

struct FakeGpu {
  std::string name;
  int sm_count;
  std::pair<int, int> capability{9, 0};
  bool reaches_peer = true;
  size_t memory_bytes = 16 << 20;
  bool has_peer_atomics = true;
};

/// What the double writes into a tensor map.
struct FakeTensorMap {
  uint64_t base;
  std::array<uint64_t, 5> sizes;
  std::array<uint64_t, 4> byte_strides;
  std::array<uint32_t, 5> box;
  detail::cuda::MapType type;
  detail::cuda::MapSwizzle swizzle;
};

struct FakeLaunch {
  int gpu;
  unsigned blocks;
  unsigned threads;
  unsigned cluster_size;
  unsigned shared_bytes;
  std::vector<std::vector<std::byte>> parameters;
  bool overlaps = false;

  template <typename T = uint64_t>
  T parameter(size_t index, size_t element = 0) const {
    const size_t stride = sizeof(T) == 8 ? 8 : 128;
    T value;
    std::memcpy(&value, &parameters.at(index).at(element * stride), sizeof value);
    return value;
  }
};

struct FakeNode {
  std::string kind;
  std::set<size_t> after{};

  bool operator==(const FakeNode&) const = default;
};

struct FakeValueWait {
  void* stream;
  uint64_t counter;
  uint64_t value;
};

struct FakeDriver {
  // Settings.
  std::array<FakeGpu, 2> gpus{{{"Fake H100 SXM", 132}, {"Fake H100 PCIe", 114}}};
  int version = 13000;
  /// By the driver's symbol: what that function returns, instead of working.
  std::map<std::string, detail::cuda::Result> failures{};
  std::map<detail::cuda::Handle, int> green_contexts{};  ///< The SMs of each.
  bool shut_down = false;
  bool checks_pointers = false;  ///< Otherwise it takes any address for device memory.
  bool takes_binaries = true;    ///< Those are `fake_ptx` after the word "binary".
  std::set<uint64_t> pooled{};   ///< Allocations that count as cudaMallocAsync's.
  /// Stands in for the kernel.
  std::function<void(const FakeLaunch&)> on_launch{};

  // Observations.
  std::vector<std::string> calls{};
  std::vector<FakeLaunch> launches{};
  std::vector<FakeValueWait> value_waits{};
  std::vector<FakeNode> last_graph{};
  std::set<std::pair<int, int>> peer_access{};
  int binaries_loaded = 0;
  bool keeps_lines = false;  ///< Whether the assembler was asked to.
  /// Calls that had to wait for a whole GPU while one of its streams was busy. A stream is busy
  /// from a launch until it is synchronised.
  int stalls = 0;
};

FakeDriver& fake_driver();

struct FakeAllocation {
  int gpu;
  size_t bytes;
  bool is_mapping = false;
};

const std::map<uint64_t, FakeAllocation>& fake_allocations();

/// The GPU of the calling thread's context, or -1.
int fake_current_gpu();

/// As if the stream were destroyed, and a new one got its handle.
void fake_reuse_stream_handle(void* stream);

/// In place of PTX, the double reads the bytes that each parameter takes.
std::string fake_ptx(const std::vector<size_t>& parameter_bytes);

}  // namespace inlay::test
