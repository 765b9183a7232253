#include "inlay/runtime/mesh.h"

#include <algorithm>
#include <array>
#include <exception>
#include <fmt/format.h>
#include <utility>

#include "inlay/runtime/backend.h"
#include "inlay/runtime/control_block.h"
#include "inlay/runtime/status.h"

namespace inlay {
namespace {

void check_size(int64_t ranks) {
  if (ranks >= 1 && ranks <= detail::max_ranks) return;
  throw ArgumentError(fmt::format("a mesh has 1 to {} ranks, not {}", detail::max_ranks, ranks));
}

int checked_rank(int rank, int size) {
  if (rank >= 0 && rank < size) return rank;
  throw ArgumentError(fmt::format("the mesh has ranks 0 to {}, not {}", size - 1, rank));
}

int share_of_sms(const Device& device, int ranks) {
  const DeviceInfo& info = device.info();
  if (ranks > info.sm_count) {
    throw ArgumentError(fmt::format("each rank needs an SM, but {} ranks share the {} SMs of {}",
                                    ranks, info.sm_count, info.name));
  }
  // Behind a shared queue, a rank could wait for a peer that cannot start until it has ended.
  if (const int queues = device.backend()->hardware_queues(); ranks > queues) {
    throw DeviceError(
        fmt::format("each rank needs a hardware queue, but {} ranks share the {} queues of {}; "
                    "start the process with CUDA_DEVICE_MAX_CONNECTIONS=32",
                    ranks, queues, info.name));
  }
  return info.sm_count / ranks;
}

}  // namespace

Mesh::Mesh(std::vector<Device> devices) : devices_(std::move(devices)), sm_count_(INT32_MAX) {
  check_size(std::ssize(devices_));
  for (const Device& device : devices_) {
    const auto sharers = static_cast<int>(std::ranges::count(devices_, device));
    sm_count_ = std::min(sm_count_, share_of_sms(device, sharers));
    for (const Device& peer : devices_) {
      if (peer != device) device.backend()->enable_peer_access(*peer.backend());
    }
  }
  for (const Device& device : devices_) streams_.push_back(device.create_stream());
}

Mesh Mesh::split(const Device& device, int ranks) {
  check_size(ranks);
  return Mesh(std::vector(ranks, device));
}

Mesh Mesh::emulated(int ranks, const EmulatorOptions& options) {
  check_size(ranks);
  const auto backends = detail::open_emulated_machine(ranks, options);
  return Mesh(std::vector<Device>(backends.begin(), backends.end()));
}

const Device& Mesh::device(int rank) const { return devices_[checked_rank(rank, size())]; }

const Stream& Mesh::stream(int rank) const { return streams_[checked_rank(rank, size())]; }

void Mesh::synchronize() const {
  // A rank that fails leaves its peers waiting, so their deadlocks are only the symptom.
  std::array<std::exception_ptr, 3> causes_first;
  const auto keep = [&](size_t place) {
    if (!causes_first[place]) causes_first[place] = std::current_exception();
  };
  for (const Stream& stream : streams_) {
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

// A rank that is still running could write to a peer's record after it was cleared.
void Mesh::reset() const {
  for (const Stream& stream : streams_) stream.state().drain();
  for (const Stream& stream : streams_) stream.state().clear_faults();
}

}  // namespace inlay
