#include "inlay/runtime/instance.h"

#include <algorithm>
#include <fmt/format.h>
#include <mutex>
#include <utility>

#include "inlay/runtime/fingerprint.h"
#include "inlay/runtime/instance_state.h"
#include "inlay/runtime/mesh_state.h"

namespace inlay {
namespace detail {

struct LauncherState {
  struct Entry {
    std::weak_ptr<StreamState> stream;
    uint64_t stream_id;
    std::shared_ptr<InstanceState> instance;
  };

  InstanceState* find(const StreamState& stream) const {
    const auto found = std::ranges::find(entries, stream.id(), &Entry::stream_id);
    return found == entries.end() ? nullptr : found->instance.get();
  }

  /// It lasts as long as the stream.
  InstanceState& instance_for(StreamState& stream) {
    std::unique_lock lock(mutex);
    if (InstanceState* known = find(stream)) return *known;
    std::erase_if(entries, [](const Entry& entry) { return entry.stream.expired(); });
    if (!spare && allocates && stream.queue().is_capturing()) {
      throw ArgumentError(
          fmt::format("{}: a new stream needs memory of its own, which cannot be allocated during "
                      "a capture; call Launcher::prepare before it",
                      loaded->kernel->name));
    }
    std::shared_ptr<InstanceState> instance = std::exchange(spare, {});
    if (!instance) {
      // Allocating may wait for a kernel that needs another thread's launch.
      lock.unlock();
      instance = std::make_shared<InstanceState>(loaded);
      lock.lock();
      if (InstanceState* known = find(stream)) return *known;
    }
    entries.push_back({stream.weak_from_this(), stream.id(), instance});
    return *instance;
  }

  std::shared_ptr<const LoadedKernel> loaded;
  /// Prepared ahead for the first stream, so that a failure to allocate shows at once.
  std::shared_ptr<InstanceState> spare;
  bool allocates = false;
  std::mutex mutex;
  std::vector<Entry> entries;
};

}  // namespace detail

namespace {

using detail::InstanceState;
using detail::LoadedKernel;

std::shared_ptr<const LoadedKernel> load(CompiledKernel kernel, const Device& device,
                                         const PrepareOptions& options) {
  return std::make_shared<LoadedKernel>(std::move(kernel), std::span(&device, 1), 1,
                                        device.info().sm_count, options);
}

std::shared_ptr<const LoadedKernel> load(CompiledKernel kernel, const Mesh& mesh,
                                         const PrepareOptions& options) {
  auto loaded = std::make_shared<LoadedKernel>(std::move(kernel), detail::state_of(mesh).devices,
                                               mesh.size(), mesh.sm_count(), options);
  if (mesh.maps_peers() || !loaded->reaches_peers()) return loaded;
  throw DeviceError(fmt::format("{}: it reaches other ranks' memory, which the mesh cannot map: {}",
                                loaded->kernel->name, mesh.why_unmapped()));
}

std::shared_ptr<InstanceState> prepare(CompiledKernel kernel, const Mesh& mesh,
                                       const PrepareOptions& options) {
  detail::MeshState& state = detail::state_of(mesh);
  if (!state.group || kernel.signature.ranks == 1) {
    return std::make_shared<InstanceState>(load(std::move(kernel), mesh, options));
  }
  std::shared_ptr<const LoadedKernel> loaded;
  state.agree([&] {
    loaded = load(std::move(kernel), mesh, options);
    return fmt::format("prepares {} on {} SMs",
                       detail::fingerprint(*loaded->kernel, loaded->largest_extents),
                       loaded->sm_count);
  });
  // No rank may launch before all have cleared their semaphores.
  std::shared_ptr<InstanceState> instance;
  state.agree([&] {
    instance = std::make_shared<InstanceState>(loaded, &state);
    return "is ready";
  });
  return instance;
}

std::string log_of(const LoadedKernel& loaded) { return loaded.ranks.front().module->log(); }

}  // namespace

Instance::Instance(CompiledKernel kernel, const Device& device, const PrepareOptions& options)
    : state_(std::make_shared<InstanceState>(load(std::move(kernel), device, options))) {}

void Instance::launch(const Stream& stream, std::span<const Argument> arguments) const {
  state_->launch({&stream, 1}, {&arguments, 1});
}

const CompiledKernel& Instance::kernel() const { return *state_->loaded().kernel; }

std::string Instance::load_log() const { return log_of(state_->loaded()); }

Profile Instance::profile() const { return state_->profile(); }

MeshInstance::MeshInstance(CompiledKernel kernel, const Mesh& mesh, const PrepareOptions& options)
    : mesh_(mesh), state_(prepare(std::move(kernel), mesh, options)) {}

void MeshInstance::launch(std::span<const std::vector<Argument>> arguments_by_rank) const {
  check_one_for_each_rank(arguments_by_rank.size());
  std::array<std::span<const Argument>, detail::max_ranks> lists;
  std::ranges::copy(arguments_by_rank, lists.begin());
  state_->launch(mesh_.streams(), std::span(lists).first(arguments_by_rank.size()));
}

const CompiledKernel& MeshInstance::kernel() const { return *state_->loaded().kernel; }

std::string MeshInstance::load_log() const { return log_of(state_->loaded()); }

Profile MeshInstance::profile() const { return state_->profile(); }

void MeshInstance::check_one_for_each_rank(size_t given) const {
  if (kernel().signature.ranks > 1)
    detail::state_of(mesh_).require_one_for_each_before_call(given, "arguments");
  detail::state_of(mesh_).require_one_for_each_local_rank(given, "arguments");
}

Launcher::Launcher(CompiledKernel kernel, const Device& device, const PrepareOptions& options)
    : state_(std::make_shared<detail::LauncherState>()) {
  state_->loaded = load(std::move(kernel), device, options);
  state_->spare = std::make_shared<InstanceState>(state_->loaded);
  state_->allocates = state_->spare->owns_device_memory();
}

void Launcher::prepare(const Stream& stream) const {
  state_->instance_for(detail::state_of(stream));
}

void Launcher::launch(const Stream& stream, std::span<const Argument> arguments) const {
  state_->instance_for(detail::state_of(stream)).launch({&stream, 1}, {&arguments, 1});
}

const CompiledKernel& Launcher::kernel() const { return *state_->loaded->kernel; }

std::string Launcher::load_log() const { return log_of(*state_->loaded); }

Profile Launcher::profile(const Stream& stream) const {
  return state_->instance_for(detail::state_of(stream)).profile();
}

}  // namespace inlay
