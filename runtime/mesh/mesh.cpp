#include "inlay/runtime/mesh/mesh.h"

#include <exception>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utility>

#include "inlay/runtime/device/stream_state.h"
#include "inlay/runtime/kernel/control_block.h"
#include "inlay/runtime/mesh/mesh_state.h"

namespace inlay {
namespace {

size_t local_index(const detail::MeshState& mesh, int rank) {
  if (rank < 0 || rank >= mesh.size) {
    throw ArgumentError(fmt::format("the mesh has ranks 0 to {}, not {}", mesh.size - 1, rank));
  }
  if (!mesh.group || rank == mesh.first_rank) return rank - mesh.first_rank;
  throw ArgumentError(
      fmt::format("rank {} is in another process; this one has rank {}", rank, mesh.first_rank));
}

}  // namespace

void detail::check_mesh_size(int64_t ranks) {
  if (ranks >= 1 && ranks <= detail::max_ranks) return;
  throw ArgumentError(fmt::format("a mesh has 1 to {} ranks, not {}", detail::max_ranks, ranks));
}

Mesh::Mesh(std::shared_ptr<detail::MeshState> state) : state_(std::move(state)) {}

Mesh::Mesh(std::vector<Device> devices) {
  detail::check_mesh_size(std::ssize(devices));
  state_ = std::make_shared<detail::MeshState>(std::move(devices));
}

Mesh Mesh::split(const Device& device, int ranks) {
  detail::check_mesh_size(ranks);
  return Mesh(std::vector(ranks, device));
}

Mesh Mesh::emulated(int ranks, const EmulatorOptions& options) {
  detail::check_mesh_size(ranks);
  const auto backends = detail::open_emulated_machine(ranks, options);
  return Mesh(std::vector<Device>(backends.begin(), backends.end()));
}

std::optional<Mesh> Mesh::subset(const std::vector<int>& ranks) const {
  std::shared_ptr<detail::MeshState> part;
  if (state_->group) {
    part = state_->split(ranks);
  } else if (!ranks.empty()) {
    detail::check_subset(ranks, size());
    std::vector<Device> devices;
    devices.reserve(ranks.size());
    for (const int rank : ranks) devices.push_back(device(rank));
    part = std::make_shared<detail::MeshState>(std::move(devices));
  }
  if (!part) return std::nullopt;
  // The ranks that it leaves out still have their shares of the devices.
  part->sm_count = sm_count();
  return Mesh(std::move(part));
}

int Mesh::size() const { return state_->size; }

std::span<const int> Mesh::local_ranks() const { return state_->local_ranks; }

const Device& Mesh::device(int rank) const { return state_->devices[local_index(*state_, rank)]; }

const Stream& Mesh::stream(int rank) const { return state_->streams[local_index(*state_, rank)]; }

std::span<const Device> Mesh::devices() const { return state_->devices; }

std::span<const Stream> Mesh::streams() const { return state_->streams; }

int Mesh::sm_count() const { return state_->sm_count; }

const std::string& Mesh::why_unmapped() const { return state_->why_unmapped; }

std::vector<Buffer> Mesh::allocate_symmetric(DType dtype, const Shape& shape) const {
  size_t bytes = 0;
  agree([&] {
    bytes = detail::bytes_to_allocate(dtype, shape);
    return fmt::format("allocates {}{}", to_string(dtype), shape);
  });
  if (state_->heap) return {Buffer(state_->heap->allocate(bytes), dtype, shape)};
  std::vector<Buffer> buffers;
  agree([&] {
    for (const Device& device : state_->devices) buffers.push_back(device.allocate(dtype, shape));
    return "has allocated";
  });
  return buffers;
}

// A channel carries only so much at a time.
std::vector<std::string> Mesh::gather(const std::function<std::string()>& step) const {
  if (!state_->group) return {step()};
  constexpr size_t longest = detail::Channel::portable_bytes - 1;
  std::optional<std::string> own;
  std::vector<std::string> all(size());
  const auto next_part = [&] {
    if (!own) own = step();
    return own->substr(all[state_->first_rank].size(), longest);
  };
  for (bool has_more = true; std::exchange(has_more, false);) {
    auto whole = all.begin();
    for (const std::string& part : state_->group->gather_texts(next_part)) {
      *whole++ += part;
      has_more |= part.size() == longest;
    }
  }
  return all;
}

void Mesh::agree(const std::function<std::string()>& step) const {
  if (state_->group) return state_->group->agree(step);
  step();
}

void Mesh::synchronize(LocalStreams given) const {
  // A rank that fails leaves its peers waiting, so their deadlocks are only the symptom.
  std::array<std::exception_ptr, 3> causes_first;
  const auto keep = [&](size_t place) {
    if (!causes_first[place]) causes_first[place] = std::current_exception();
  };
  for (const Stream& stream : given.empty() ? streams() : given) {
    try {
      stream.synchronize();
    } catch (const detail::AbandonedLaunch&) {
      keep(2);
    } catch (const DeadlockError&) {
      keep(1);
    } catch (const Error&) {
      keep(0);
    }
  }
  for (const std::exception_ptr& error : causes_first) {
    if (error) std::rethrow_exception(error);
  }
}

// A rank that is running, still or again, could write to a peer's record round its clearing.
void Mesh::reset() const {
  const auto together = [&](const auto& step) {
    agree([&] {
      for (const Stream& stream : streams()) step(detail::state_of(stream));
      return "resets the mesh";
    });
  };
  together([&](detail::StreamState& stream) {
    stream.drain();
    if (!state_->has_used_other_streams) return;
    try {
      stream.backend()->synchronize();
    } catch (const DeviceFault&) {
      stream.drain();
    }
  });
  together([](detail::StreamState& stream) { stream.clear_faults(/*with_every_rank=*/true); });
}

Target target_of(const Mesh& mesh, int sm_count) {
  const DeviceInfo& device = mesh.devices().front().info();
  if (device.kind != DeviceKind::cuda) return {};
  return {sm_count > 0 ? sm_count : mesh.sm_count(), device.l2_bytes,
          device.sm_count / mesh.sm_count()};
}

}  // namespace inlay
