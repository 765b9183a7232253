#include "inlay/runtime/launch/instance.h"

#include <algorithm>
#include <fmt/format.h>
#include <utility>

#include "inlay/runtime/kernel/fingerprint.h"
#include "inlay/runtime/kernel/well_formed.h"
#include "inlay/runtime/launch/instance_state.h"
#include "inlay/runtime/launch/launcher_state.h"
#include "inlay/runtime/mesh/mesh_state.h"

namespace inlay {
namespace {

using detail::InstanceState;
using detail::LoadedKernel;

std::shared_ptr<const LoadedKernel> load(CompiledKernel kernel, const Device& device,
                                         const PrepareOptions& options, const SourceLine& here) {
  return std::make_shared<LoadedKernel>(std::make_shared<CompiledKernel>(std::move(kernel)),
                                        std::span(&device, 1), 1, device.info().sm_count, options,
                                        here);
}

std::shared_ptr<const LoadedKernel> load(CompiledKernel kernel, const Mesh& mesh,
                                         const PrepareOptions& options, const SourceLine& here) {
  const detail::MeshState& state = detail::state_of(mesh);
  auto loaded = std::make_shared<LoadedKernel>(std::make_shared<CompiledKernel>(std::move(kernel)),
                                               state.devices, mesh.size(), mesh.sm_count(), options,
                                               here, state.options.deadline);
  const bool reaches_peers = loaded->reaches_peers() ||
                             std::ranges::any_of(loaded->variants, &LoadedKernel::reaches_peers);
  if (mesh.maps_peers() || !reaches_peers) return loaded;
  throw DeviceError(fmt::format("{}: it reaches other ranks' memory, which the mesh cannot map: {}",
                                loaded->kernel->name, mesh.why_unmapped()));
}

std::shared_ptr<InstanceState> prepare(
    const Mesh& mesh, int ranks, const std::function<std::shared_ptr<const LoadedKernel>()>& load) {
  detail::MeshState& state = detail::state_of(mesh);
  if (!state.group || ranks == 1) return std::make_shared<InstanceState>(load());
  std::shared_ptr<const LoadedKernel> loaded;
  mesh.agree([&] {
    loaded = load();
    return fmt::format("prepares {} on {} SMs",
                       detail::fingerprint(*loaded->kernel, loaded->largest_extents),
                       loaded->sm_count);
  });
  // No rank may launch before all have cleared their semaphores.
  std::shared_ptr<InstanceState> instance;
  mesh.agree([&] {
    instance = std::make_shared<InstanceState>(loaded, &state);
    return "is ready";
  });
  return instance;
}

}  // namespace

Instance::Instance(CompiledKernel kernel, const Device& device, const PrepareOptions& options,
                   const SourceLine& here)
    : state_(std::make_shared<InstanceState>(load(std::move(kernel), device, options, here))) {}

void Instance::launch(const Stream& stream, std::span<const Argument> arguments) const {
  state_->launch({&stream, 1}, {&arguments, 1});
}

const CompiledKernel& Instance::kernel() const { return *state_->loaded().kernel; }

std::string Instance::load_log() const { return state_->loaded().log(); }

Profile Instance::profile() const { return state_->profile(); }

MeshModule::MeshModule(CompiledKernel kernel, const Mesh& mesh, const PrepareOptions& options,
                       const SourceLine& here)
    : mesh_(mesh), loaded_(load(std::move(kernel), mesh, options, here)) {}

const CompiledKernel& MeshModule::kernel() const { return *loaded_->kernel; }

std::map<std::string, int64_t> extents_of(const CompiledKernel& kernel, const Mesh& mesh,
                                          std::span<const std::vector<Argument>> arguments_by_rank,
                                          int sm_count) {
  detail::state_of(mesh).require_one_for_each_local_rank(arguments_by_rank.size(), "arguments");
  detail::check_well_formed(kernel);
  std::map<std::string, int64_t> largest;
  for (size_t local = 0; local < arguments_by_rank.size(); ++local) {
    detail::Binding binding(kernel, *detail::backend_of(mesh.devices()[local]),
                            sm_count > 0 ? sm_count : mesh.sm_count(), kernel.name);
    binding.bind(arguments_by_rank[local]);
    for (size_t index = 0; index < binding.extents().size(); ++index) {
      int64_t& extent = largest[kernel.signature.extents[index].name];
      extent = std::max(extent, binding.extents()[index]);
    }
  }
  return largest;
}

MeshInstance::MeshInstance(CompiledKernel kernel, const Mesh& mesh, const PrepareOptions& options,
                           const SourceLine& here)
    : mesh_(mesh), state_(prepare(mesh, kernel.signature.ranks, [&] {
        return load(std::move(kernel), mesh, options, here);
      })) {}

MeshInstance::MeshInstance(const MeshModule& module)
    : mesh_(module.mesh_),
      state_(prepare(mesh_, module.kernel().signature.ranks, [&] { return module.loaded_; })) {}

void MeshInstance::launch(std::span<const std::vector<Argument>> arguments_by_rank,
                          LocalStreams streams) const {
  check_one_for_each_rank(arguments_by_rank.size(), "arguments");
  if (!streams.empty()) {
    check_one_for_each_rank(streams.size(), "streams");
    state_->watch_on(mesh_.streams());
    const auto state = [](const Stream& stream) { return &detail::state_of(stream); };
    if (!std::ranges::equal(streams, mesh_.streams(), {}, state, state))
      detail::state_of(mesh_).has_used_other_streams = true;
  }
  std::array<std::span<const Argument>, detail::max_ranks> lists;
  std::ranges::copy(arguments_by_rank, lists.begin());
  state_->launch(streams.empty() ? mesh_.streams() : streams,
                 std::span(lists).first(arguments_by_rank.size()));
}

const CompiledKernel& MeshInstance::kernel() const { return *state_->loaded().kernel; }

std::string MeshInstance::load_log() const { return state_->loaded().log(); }

Profile MeshInstance::profile() const { return state_->profile(); }

void MeshInstance::check_one_for_each_rank(size_t given, const char* what) const {
  const detail::MeshState& mesh = detail::state_of(mesh_);
  if (given == mesh.devices.size()) return;
  const auto refuse = [&](size_t /*local*/) {
    mesh.require_one_for_each_local_rank(given, what);
    return std::string();
  };
  // The other processes are comparing their launch, and hear of it there.
  kernel().signature.ranks > 1 ? mesh.check_call(refuse) : refuse(0);
}

Launcher::Launcher(CompiledKernel kernel, const Device& device, const PrepareOptions& options,
                   const SourceLine& here)
    : state_(
          std::make_shared<detail::LauncherState>(load(std::move(kernel), device, options, here))) {
}

void Launcher::prepare(const Stream& stream) const {
  detail::StreamState& state = detail::state_of(stream);
  state_->instance_for(state, state.status());
}

void Launcher::launch(const Stream& stream, std::span<const Argument> arguments) const {
  detail::StreamState& state = detail::state_of(stream);
  const detail::StreamStatus status = state.status();
  state_->instance_for(state, status)->launch({&stream, 1}, {&arguments, 1}, &status);
}

const CompiledKernel& Launcher::kernel() const { return *state_->loaded().kernel; }

std::string Launcher::load_log() const { return state_->loaded().log(); }

Profile Launcher::profile(const Stream& stream) const {
  detail::StreamState& state = detail::state_of(stream);
  return state_->instance_for(state, state.status())->profile();
}

}  // namespace inlay
