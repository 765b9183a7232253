// Compiled kernels made ready to launch.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inlay/runtime/device/argument.h"
#include "inlay/runtime/device/device.h"
#include "inlay/runtime/kernel/compiled_kernel.h"
#include "inlay/runtime/kernel/profile.h"
#include "inlay/runtime/launch/argument_list.h"
#include "inlay/runtime/launch/mesh_arguments.h"
#include "inlay/runtime/mesh/mesh.h"

namespace inlay {
namespace detail {
class InstanceState;
class LauncherState;
struct LoadedKernel;
}  // namespace detail

/// What is fixed when a kernel is loaded.
struct PrepareOptions {
  /// What the kernel sees as `sm_count()`. 0 means all that the device, or each rank, has.
  int sm_count = 0;
  /// How long one wait may take before the launch fails. By default 10 s, or for a kernel with
  /// several ranks as long as its mesh lets a process be late, if that is longer.
  std::optional<std::chrono::nanoseconds> deadline{};
  /// Scratch is allocated for these extents, and for the declared maximum of any that is missing.
  std::map<std::string, int64_t> largest_extents{};
  /// Gets each line of `debug_print` when its stream is synchronised. By default, standard output.
  std::function<void(std::string_view line)> print{};
  /// The size of each rank's log, if the kernel is profiled: 64 bytes to 1 GiB. The warpgroups of a
  /// launch share it equally, and a span takes 16 bytes.
  int64_t profile_bytes = 64 << 20;
};

/// A kernel loaded on one device, with the scratch and semaphores that it owns. If it has any,
/// its launches take turns, whichever streams they are on.
class Instance {
 public:
  /// Throws ResourceError if the kernel or its scratch does not fit, and DeviceError if it does not
  /// load. Its errors name the line `here`.
  Instance(CompiledKernel kernel, const Device& device, const PrepareOptions& options = {},
           const SourceLine& here = calling_line());

  /// Checks the arguments and enqueues. It does not allocate device memory or wait. A table takes
  /// an argument for each of its tensors, or in the call operator one vector of them.
  void launch(const Stream& stream, std::span<const Argument> arguments) const;
  void operator()(const Stream& stream, const auto&... arguments) const {
    launch(stream, detail::list_arguments(*this, arguments...));
  }

  const CompiledKernel& kernel() const;
  /// What the assembler said of the code that was loaded.
  std::string load_log() const;
  /// Waits for the device, and returns the spans of the last launch that ran. Throws ArgumentError
  /// unless the kernel was compiled with `CompileOptions::profile`.
  Profile profile() const;

 private:
  friend detail::InstanceState& state_of(const Instance& instance) { return *instance.state_; }

  std::shared_ptr<detail::InstanceState> state_;
};

/// The first half of making a MeshInstance. It allocates no scratch and waits for no other process,
/// so many threads can each load one.
class MeshModule {
 public:
  MeshModule(CompiledKernel kernel, const Mesh& mesh, const PrepareOptions& options = {},
             const SourceLine& here = calling_line());

  const CompiledKernel& kernel() const;

 private:
  friend class MeshInstance;

  Mesh mesh_;
  std::shared_ptr<const detail::LoadedKernel> loaded_;
};

/// The largest value of each extent in these arguments, for `PrepareOptions::largest_extents`.
/// Throws ArgumentError as their launch would.
std::map<std::string, int64_t> extents_of(const CompiledKernel& kernel, const Mesh& mesh,
                                          std::span<const std::vector<Argument>> arguments_by_rank,
                                          int sm_count = 0);

/// A kernel loaded on every rank of a mesh. All loading and allocation is done before any launch.
/// A kernel without a rank axis runs on each rank by itself. For one with it, every process of the
/// mesh makes the same calls, and all get an ArgumentError if they differ.
class MeshInstance {
 public:
  /// Throws as an Instance does.
  MeshInstance(CompiledKernel kernel, const Mesh& mesh, const PrepareOptions& options = {},
               const SourceLine& here = calling_line());
  explicit MeshInstance(const MeshModule& module);

  /// Takes arguments for each local rank. It checks them, and that the ranks agree, and then
  /// enqueues on each rank's stream: by default, the mesh's.
  void launch(std::span<const std::vector<Argument>> arguments_by_rank,
              LocalStreams streams = {}) const;
  /// Each argument is a vector with an element for each local rank, or one number for all. With
  /// one local rank, a tensor needs no vector. A table is a vector of vectors. Streams of your own
  /// come first, in the same way.
  void operator()(const auto&... arguments) const {
    const detail::MeshArguments all(kernel(), mesh_.local_ranks().size(), arguments...);
    launch(all.by_rank, all.streams);
  }

  const CompiledKernel& kernel() const;
  /// As `Instance::load_log`.
  std::string load_log() const;
  /// Of the local ranks.
  Profile profile() const;

 private:
  void check_one_for_each_rank(size_t given, const char* what) const;

  Mesh mesh_;
  std::shared_ptr<detail::InstanceState> state_;
};

/// The convenient call: it loads the kernel once, and keeps an instance for each stream that it is
/// launched on. The first stream's is made at once, and another's by `prepare` or its first launch.
class Launcher {
 public:
  /// Throws as an Instance does.
  Launcher(CompiledKernel kernel, const Device& device, const PrepareOptions& options = {},
           const SourceLine& here = calling_line());

  /// Allocates the stream's scratch and semaphores, which may wait for the device. After it, no
  /// launch on that stream allocates or waits.
  void prepare(const Stream& stream) const;
  /// As `Instance::launch`. Throws ArgumentError if it has to prepare a stream that is capturing.
  void launch(const Stream& stream, std::span<const Argument> arguments) const;
  void operator()(const Stream& stream, const auto&... arguments) const {
    launch(stream, detail::list_arguments(*this, arguments...));
  }

  const CompiledKernel& kernel() const;
  /// As `Instance::load_log`.
  std::string load_log() const;
  /// Of the last launch on that stream.
  Profile profile(const Stream& stream) const;

 private:
  std::shared_ptr<detail::LauncherState> state_;
};

}  // namespace inlay
