// What a kind of device provides. The CUDA driver and the emulator both implement it; everything
// that they would share (argument checks, instances, meshes) sits above it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "inlay/runtime/device/device_info.h"
#include "inlay/runtime/kernel/compiled_kernel.h"

namespace inlay::detail {

class Binding;
class FaultBoard;

/// A TMA descriptor's contents. Dimensions go innermost first; out-of-range elements load as 0.
struct TensorMapDescription {
  DeviceAddress base = 0;
  DType dtype = f32;
  int rank = 0;
  std::array<uint64_t, 5> sizes{};
  std::array<uint64_t, 4> byte_strides{};  ///< Of every dimension but the innermost.
  std::array<uint32_t, 5> box{};
  int swizzle_bytes = 0;

  bool operator==(const TensorMapDescription&) const = default;
};

/// A descriptor in the device's own encoding.
struct alignas(128) TensorMap {
  std::array<std::byte, 128> bytes{};
};

/// A kernel that is fully loaded: launching it does no lazy work.
class BackendModule {
 public:
  virtual ~BackendModule() = default;

  /// How many of its CTAs the whole device can run at once.
  virtual int64_t resident_blocks() const = 0;
  /// What the assembler said.
  virtual std::string log() const = 0;
};

struct Launch {
  int64_t blocks = 0;  ///< With none, nothing runs; the checker still looks at the outputs.
  int rank = 0;        ///< For messages.
  /// Laid out by `parameter_offsets`. The stream copies it before `launch` returns.
  std::span<const std::byte> parameters{};
  const Binding* binding = nullptr;  ///< For messages; it may be null.
};

/// What a stream is at this moment.
struct StreamStatus {
  bool is_capturing = false;
  /// The host program runs or replays its work, and need never synchronise it through Inlay.
  bool is_hosts = false;
  /// It grows when the driver has given a destroyed stream's handle to a new one.
  uint64_t generation = 0;
};

/// Host memory that a device's kernels can use. It lasts as long as the device's machine.
struct MappedMemory {
  std::byte* host;
  DeviceAddress address;
};

/// Work runs in order within a stream, and concurrently across streams.
class BackendStream {
 public:
  virtual ~BackendStream() = default;

  /// The module may be destroyed before the launch has run.
  virtual void launch(const BackendModule& module, const Launch& launch) = 0;
  virtual void copy(DeviceAddress to, DeviceAddress from, size_t bytes) = 0;
  virtual void zero(DeviceAddress to, size_t bytes) = 0;
  /// Later work waits for what `other`, a stream of this machine, holds now.
  virtual void wait_for(BackendStream& other) = 0;
  /// Later work waits until work that is already enqueued has raised the counter to `value`.
  virtual void wait_until(DeviceAddress counter, int64_t value) = 0;
  virtual void synchronize() = 0;
  /// The CUstream, or null.
  virtual void* native_handle() const = 0;
  /// Whether it is the host program's, which may destroy it unnoticed.
  virtual bool is_borrowed() const { return false; }
  virtual StreamStatus status() const { return {}; }
  /// The graph that is being captured holds `object` until it and its executables are gone.
  virtual void keep_with_graph(const std::shared_ptr<const void>& /*object*/) {}
};

/// Work between `take` and `pass` runs after that of the last `pass`, whichever streams or graphs
/// they are on. One thread uses it at a time.
class Turn {
 public:
  virtual ~Turn() = default;

  virtual void take(BackendStream& stream, bool is_capturing) = 0;
  virtual void pass(BackendStream& stream, bool is_capturing) = 0;
  /// Of a stream that is being captured: its capture's id, if that has taken this turn.
  virtual std::optional<uint64_t> holder(BackendStream& /*stream*/) { return std::nullopt; }
};

/// One device. Any thread may call it; its streams and modules may outlive it.
class Backend {
 public:
  Backend();
  virtual ~Backend() = default;

  FaultBoard& faults() const { return *faults_; }
  /// The module of sentinel.h, which is loaded on first use.
  const BackendModule& sentinel();

  virtual const DeviceInfo& info() const = 0;
  /// How many streams can make progress independently of each other.
  virtual int hardware_queues() const { return INT32_MAX; }

  /// Aligned to 256 bytes; `bytes` is at least 1.
  virtual DeviceAddress allocate(size_t bytes) = 0;
  /// Never blocks, and work that is already enqueued may still use the memory.
  virtual void free(DeviceAddress address) noexcept = 0;

  /// Zeroed, in whole pages.
  virtual MappedMemory allocate_mapped(size_t bytes) = 0;
  /// Holds `object` until the work that is already enqueued has finished. Never blocks.
  virtual void keep_until_idle(std::shared_ptr<const void> object) noexcept = 0;

  /// The bytes from `address` to the end of its allocation; it may stop counting at `wanted`. 0 for
  /// an address that no kernel of this device can use, such as the host's.
  virtual uint64_t reachable_bytes(DeviceAddress address, uint64_t wanted) const = 0;

  // These first wait for all the work that is enqueued on the device, and return when done.
  virtual void synchronize() = 0;
  virtual void write(DeviceAddress to, std::span<const std::byte> from) = 0;
  virtual void read(std::span<std::byte> to, DeviceAddress from) = 0;
  virtual void fill(DeviceAddress to, std::byte value, size_t bytes) = 0;
  /// Zeroes memory that no work uses yet. It need not wait for the device.
  virtual void zero_fresh(DeviceAddress to, size_t bytes) { fill(to, std::byte{0}, bytes); }
  /// Reads once `stream` is done. It need not wait for the other streams.
  virtual void read_after(BackendStream& stream, std::span<std::byte> to, DeviceAddress from) {
    stream.synchronize();
    read(to, from);
  }

  virtual std::unique_ptr<BackendStream> create_stream() = 0;
  virtual std::unique_ptr<Turn> create_turn() = 0;
  virtual std::unique_ptr<BackendModule> load(std::shared_ptr<const CompiledKernel> kernel) = 0;
  virtual void encode(TensorMap& map, const TensorMapDescription& description) = 0;
  /// The same, for a `map` whose description has changed only in its base.
  virtual void move_base(TensorMap& map, const TensorMapDescription& description) {
    encode(map, description);
  }

  /// Lets this device's kernels use `peer`'s memory, or returns what is in the way. One way;
  /// idempotent. Throws DeviceError for a device of another machine.
  virtual std::string enable_peer_access(Backend& peer) = 0;

  /// CollectiveOrder's, under its lock.
  std::vector<std::unique_ptr<Turn>> turns;

 private:
  std::shared_ptr<FaultBoard> faults_;
  std::once_flag has_sentinel_;
  std::unique_ptr<BackendModule> sentinel_;
};

/// The devices of one new emulated machine; each can be a peer of the others.
std::vector<std::shared_ptr<Backend>> open_emulated_machine(int devices,
                                                            const EmulatorOptions& options);

}  // namespace inlay::detail
