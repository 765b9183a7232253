#include "inlay/runtime/launch/composite.h"

#include <fmt/format.h>
#include <mutex>

#include "inlay/runtime/device/stream_state.h"
#include "inlay/runtime/launch/binding.h"
#include "inlay/runtime/launch/loaded_kernel.h"
#include "inlay/runtime/mesh/mesh_state.h"

namespace inlay {

using detail::backend_of;
using detail::state_of;

struct CompositeLaunch::State {
  struct Memory {
    std::vector<std::shared_ptr<detail::Allocation>> scratch;
    std::unique_ptr<detail::Turn> turn;  // At the scratch.
  };
  struct Rank {
    detail::Binding binding;
    std::shared_ptr<Memory> memory;
    Stream transfers;
  };

  CompiledKernel whole;
  int number = 0;  // Among the mesh's instances.
  size_t first_scratch = 0;
  std::vector<Rank> ranks;
  LocalStreams streams;  // Of the launch under way.
  std::mutex mutex;
};

CompositeLaunch::CompositeLaunch(CompiledKernel whole, const Mesh& mesh,
                                 const PrepareOptions& options, const SourceLine& here)
    : mesh_(mesh), state_(std::make_shared<State>()) {
  const CompiledKernel& kernel = state_->whole = std::move(whole);
  mesh.agree([&] {
    const std::vector<OperandSpec>& operands = kernel.signature.operands;
    if (operands.empty() || operands.back().kind != OperandKind::scratch)
      throw ArgumentError(kernel.name + ": the last operand of a CompositeLaunch is scratch");
    state_->first_scratch = operands.size() - 1;
    while (state_->first_scratch > 0 &&
           operands[state_->first_scratch - 1].kind == OperandKind::scratch)
      --state_->first_scratch;
    const std::vector<int64_t> largest = detail::resolve_largest_extents(kernel, options);
    for (const int rank : mesh.local_ranks()) {
      const Device& device = mesh.device(rank);
      detail::Binding binding(
          kernel, *backend_of(device), options.sm_count > 0 ? options.sm_count : mesh.sm_count(),
          fmt::format("{} on rank {}", kernel.name, rank), detail::footer_of(kernel, here));
      binding.assume(largest);
      auto memory = std::make_shared<State::Memory>();
      memory->turn = backend_of(device)->create_turn();
      for (size_t operand = state_->first_scratch; operand < operands.size(); ++operand) {
        memory->scratch.push_back(binding.allocate_scratch(operand, [&](size_t bytes) {
          return std::make_shared<detail::Allocation>(backend_of(device), bytes);
        }));
      }
      state_->ranks.push_back({std::move(binding), std::move(memory), device.create_stream()});
    }
    return "prepares " + detail::fingerprint(kernel, largest);
  });
  state_->number = state_of(mesh).instances++;
  if (!mesh.has_processes()) return;
  // NCCL connects two ranks when it first has to, which allocates and waits.
  const Buffer source = mesh.devices().front().allocate(u8, {16});
  const Buffer target = mesh.devices().front().allocate(u8, {16});
  for (int distance = 1; distance < mesh.size(); ++distance)
    ring_shift(mesh, source, target, distance);
  mesh.synchronize();
}

void CompositeLaunch::launch(std::span<const std::vector<Argument>> arguments_by_rank,
                             const std::function<void()>& enqueue, LocalStreams given) const {
  const std::scoped_lock lock(state_->mutex);
  detail::MeshState& mesh = state_of(mesh_);
  std::vector<State::Rank>& ranks = state_->ranks;
  const LocalStreams streams = state_->streams = given.empty() ? mesh_.streams() : given;
  const std::string claim = mesh.check_call([&](size_t local) {
    mesh.require_one_for_each_local_rank(arguments_by_rank.size(), "arguments");
    mesh.require_one_for_each_local_rank(streams.size(), "streams");
    detail::Binding& binding = ranks[local].binding;
    detail::StreamState& stream = state_of(streams[local]);
    if (stream.backend() != backend_of(mesh.devices[local]))
      throw ArgumentError(binding.label() + ": the stream is of another device than the rank");
    stream.backend()->faults().check();
    binding.bind(arguments_by_rank[local], stream.status().is_capturing);
    for (size_t operand = state_->first_scratch; const auto& each : ranks[local].memory->scratch)
      binding.bind_scratch(operand++, *each);
    return fmt::format("launches {} (instance {}){}", state_->whole.name, state_->number,
                       binding.spell_extents());
  });
  detail::check_ranks_apart(ranks);
  for (size_t local = 0; local < ranks.size(); ++local) {
    detail::StreamState& stream = state_of(streams[local]);
    for (const Device& source : mesh.devices) stream.watch(backend_of(source));
    stream.keep_if_capturing(arguments_by_rank[local], ranks[local].memory);
    ranks[local].memory->turn->take(stream.queue(), stream.status().is_capturing);
  }
  // A stream that is being captured can wait only for streams that have waited for it.
  await_kernels();
  if (mesh.group) {
    // The transfers that follow are not compared one by one.
    const detail::Endpoint endpoint{&state_of(ranks.front().transfers)};
    mesh.transport().enqueue({.claim = claim, .is_compared = mesh.compares_calls}, {&endpoint, 1});
  }
  enqueue();
  // A capture ends only once the streams that it reached have joined it again.
  await_transfers();
  for (size_t local = 0; local < ranks.size(); ++local) {
    const detail::StreamState& stream = state_of(streams[local]);
    ranks[local].memory->turn->pass(stream.queue(), stream.status().is_capturing);
  }
}

LocalStreams CompositeLaunch::streams() const { return state_->streams; }

DeviceAddress CompositeLaunch::scratch(size_t local_rank, size_t number) const {
  return state_->ranks.at(local_rank).memory->scratch.at(number)->address();
}

void CompositeLaunch::transfer(std::span<const TensorView> sources,
                               std::span<const TensorView> targets, size_t bytes,
                               int distance) const {
  if (sources.size() != state_->ranks.size() || targets.size() != sources.size() || distance < 1 ||
      distance >= mesh_.size())
    throw ArgumentError(
        "a transfer has a source and a target for each local rank, and goes to another rank");
  if (bytes == 0) return;
  std::vector<detail::Endpoint> endpoints;
  endpoints.reserve(sources.size());
  for (size_t local = 0; local < state_->ranks.size(); ++local) {
    endpoints.push_back({&state_of(state_->ranks[local].transfers), sources[local].address,
                         targets[local].address});
  }
  await_kernels();
  state_of(mesh_).transport().enqueue(
      {.kind = detail::Collective::Kind::ring_shift, .part_bytes = bytes, .distance = distance},
      endpoints);
}

void CompositeLaunch::await_kernels() const {
  for (size_t local = 0; local < state_->ranks.size(); ++local)
    state_->ranks[local].transfers.wait_for(state_->streams[local]);
}

void CompositeLaunch::await_transfers() const {
  for (size_t local = 0; local < state_->ranks.size(); ++local)
    state_->streams[local].wait_for(state_->ranks[local].transfers);
}

}  // namespace inlay
