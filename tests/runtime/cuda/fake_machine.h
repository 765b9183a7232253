// The state of the driver's double, which its files share.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "inlay/tests/runtime/cuda/fake_driver.h"

namespace inlay::test::fake {

using namespace detail::cuda;

inline constexpr int no_context = -1;

struct Graph {
  std::vector<FakeLaunch> launches{};
  std::vector<std::shared_ptr<void>> user_objects{};
  std::vector<FakeNode> nodes{};
  uint64_t id = 0;

  /// A node's handle is one more than its index.
  static size_t index_of(Handle node) { return reinterpret_cast<size_t>(node) - 1; }
  Handle add(const char* kind, std::span<const Handle> after) {
    FakeNode& node = nodes.emplace_back(FakeNode{kind});
    for (Handle earlier : after) node.after.insert(index_of(earlier));
    return reinterpret_cast<Handle>(nodes.size());
  }
};

inline uint64_t next_stream_id() {
  static uint64_t last = 0;
  return ++last;
}

struct Stream {
  int gpu;
  Handle context = nullptr;
  bool busy = false;
  double clock_us = 0;
  std::optional<Graph> capture{};
  std::vector<std::function<void()>> host_functions{};
  uint64_t id = next_stream_id();
  std::vector<Handle> leaves{};  ///< Of its capture.
};

struct Module {
  int gpu;
  std::vector<size_t> parameter_bytes{};
  bool loaded = false;
  unsigned shared_limit = 48 << 10;
};

struct Machine {
  std::recursive_mutex mutex;  ///< A stand-in for a kernel may call the driver.
  FakeDriver controls;
  std::array<int, 2> contexts{0, 1};
  std::array<Stream, 2> default_streams{{{0}, {1}}};
  std::map<uint64_t, FakeAllocation> allocations;
  std::map<int, size_t> shareable;  ///< The bytes that were created here, by an open file.
  std::set<Stream*> streams;
  std::list<Graph> graphs;  ///< Kept to the end, as some outlive the shutdown.
};

// Never destroyed, so that calls during exit find it.
inline Machine& machine() {
  static auto* const instance = new Machine;
  return *instance;
}

inline Stream& stream_of(Handle handle) {
  if (reinterpret_cast<uintptr_t>(handle) > per_thread_stream) return *static_cast<Stream*>(handle);
  return machine().default_streams.at(std::max(fake_current_gpu(), 0));
}

// Runs one driver call, which needs the context of `gpu` to be current.
inline Result call(const char* symbol, int gpu, const std::function<Result()>& body) {
  const std::scoped_lock lock(machine().mutex);
  FakeDriver& controls = fake_driver();
  if (controls.shut_down) return Result::deinitialized;
  controls.calls.emplace_back(symbol);
  if (controls.failures.contains(symbol)) return controls.failures.at(symbol);
  if (gpu != no_context && gpu != fake_current_gpu()) return Result::invalid_context;
  return body();
}

// The same for a call that cannot otherwise fail.
inline Result act(const char* symbol, int gpu, const std::function<void()>& body) {
  return call(symbol, gpu, [&] {
    body();
    return Result::success;
  });
}

// For calls that take whichever context is current, but need one.
inline int some_gpu() { return std::max(fake_current_gpu(), 0); }

inline void enqueue(Stream& stream, const FakeLaunch& launch) {
  if (stream.capture) {
    stream.leaves = {stream.capture->add("kernel", stream.leaves)};
    return stream.capture->launches.push_back(launch);
  }
  stream.busy = true;
  stream.clock_us += launch.blocks;
  fake_driver().launches.push_back(launch);
  if (fake_driver().on_launch) fake_driver().on_launch(launch);
}

}  // namespace inlay::test::fake

using namespace inlay::test::fake;

// The runtime's own declarations, so that a definition which differs does not compile.
#define INLAY_DECLARE(name, symbol, parameters) extern "C" Result symbol parameters;
INLAY_CUDA_FUNCTIONS(INLAY_DECLARE)
INLAY_CUDA_OPTIONAL_FUNCTIONS(INLAY_DECLARE)
