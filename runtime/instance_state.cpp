#include "inlay/runtime/instance_state.h"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>
#include <utility>

#include "inlay/runtime/mesh_state.h"

namespace inlay::detail {
namespace {

using Kind = Parameter::Kind;

}  // namespace

InstanceState::InstanceState(std::shared_ptr<const LoadedKernel> loaded, MeshState* processes)
    : loaded_(std::move(loaded)),
      processes_(processes),
      first_rank_(processes != nullptr ? processes->first_rank : 0),
      number_(processes != nullptr ? processes->instances++ : 0),
      blocks_by_rank_(loaded_->ranks.size()) {
  if (processes != nullptr && loaded_->reaches_peers())
    peers_.emplace(*loaded_->kernel, *processes->heap);
  for (int index = 0; index < std::ssize(loaded_->ranks); ++index) {
    ranks_.push_back(prepare_rank(index));
  }
  // The other processes write to this rank's record even if it never launches.
  if (processes != nullptr) watch(0, state_of(processes->streams.front()));
}

InstanceState::~InstanceState() {
  for (const Rank& rank : ranks_) {
    if (rank.status) rank.status->has_instance = false;
    if (rank.print_log) rank.print_log->has_instance = false;
  }
}

InstanceState::Rank InstanceState::prepare_rank(int index) const {
  const CompiledKernel& kernel = *loaded_->kernel;
  const std::shared_ptr<Backend>& device = loaded_->ranks[index].device;
  const int number = first_rank_ + index;
  const bool is_alone = loaded_->ranks.size() == 1 && processes_ == nullptr;
  Rank rank{Binding(kernel, *device, loaded_->sm_count,
                    is_alone ? kernel.name : fmt::format("{} on rank {}", kernel.name, number))};
  rank.tensor_maps.resize(kernel.launch.tensor_maps.size());
  rank.parameters.resize(loaded_->parameter_offsets.back());

  rank.binding.assume(loaded_->largest_extents);
  for (size_t operand = 0; operand < kernel.signature.operands.size(); ++operand) {
    if (kernel.signature.operands[operand].kind != OperandKind::scratch) continue;
    rank.scratch.push_back({operand, rank.binding.allocate_scratch(operand, [&](size_t bytes) {
                              return allocate(index, bytes);
                            })});
  }
  const auto takes = [&](Kind kind) {
    return std::ranges::count(kernel.launch.parameters, kind, &Parameter::kind) > 0;
  };
  if (takes(Kind::control_block)) {
    rank.status = std::make_shared<StatusRecord>(
        loaded_->kernel, allocate(index, StatusRecord::bytes_for(kernel)), number);
  }
  // What processes allocate together comes first, so that they stay in step if the rest fails.
  if (takes(Kind::print_log)) {
    rank.print_log = std::make_shared<PrintBuffer>(loaded_->kernel, device, loaded_->print);
  }
  if (takes(Kind::profile_log)) {
    rank.profile_log =
        std::make_unique<ProfileBuffer>(loaded_->kernel, device, loaded_->profile_bytes);
  }
  return rank;
}

std::shared_ptr<Allocation> InstanceState::allocate(size_t index, size_t bytes) const {
  if (peers_) return processes_->heap->allocate(bytes);
  return std::make_shared<Allocation>(loaded_->ranks[index].device, bytes);
}

void InstanceState::launch(std::span<const Stream> streams,
                           std::span<const std::span<const Argument>> arguments_by_rank) {
  const std::scoped_lock lock(mutex_);
  if (processes_ != nullptr) {
    bind_among_processes(streams.front(), arguments_by_rank.front());
  } else {
    for (size_t index = 0; index < ranks_.size(); ++index) {
      bind_rank(index, streams[index], arguments_by_rank[index]);
    }
    if (loaded_->is_collective()) check_ranks_agree();
  }
  loaded_->check_grids(blocks_by_rank_);
  for (size_t index = 0; index < ranks_.size(); ++index) {
    if (ranks_[index].profile_log) ranks_[index].profile_log->check_room(blocks_by_rank_[index]);
  }
  // A rank that fails to start is written to by the others, so a reset has to find it too.
  for (size_t index = 0; index < ranks_.size(); ++index) watch(index, state_of(streams[index]));
  for (size_t index = 0; index < ranks_.size(); ++index) enqueue(index, state_of(streams[index]));
}

Profile InstanceState::profile() const {
  const CompiledKernel& kernel = *loaded_->kernel;
  if (!ranks_.front().profile_log) {
    throw ArgumentError(
        fmt::format("{} has no profile: compile it with CompileOptions::profile", kernel.name));
  }
  const bool is_emulated = loaded_->ranks.front().device->info().kind == DeviceKind::emulator;
  // Each GPU has a timer of its own, while emulated devices count their steps together.
  std::map<const Backend*, std::vector<CountedTrack>> by_timer;
  const std::scoped_lock lock(mutex_);
  for (int index = 0; index < std::ssize(ranks_); ++index) {
    const Backend* timer = is_emulated ? nullptr : loaded_->ranks[index].device.get();
    std::ranges::move(ranks_[index].profile_log->read(first_rank_ + index),
                      std::back_inserter(by_timer[timer]));
  }
  Profile profile{kernel.name, is_emulated ? Profile::Clock::steps : Profile::Clock::nanoseconds,
                  kernel.launch.scopes};
  for (auto& [timer, tracks] : by_timer) {
    is_emulated ? to_steps(tracks) : to_nanoseconds(tracks);
    for (CountedTrack& counted : tracks) profile.tracks.push_back(std::move(counted.track));
  }
  std::ranges::stable_sort(profile.tracks, {}, &Profile::Track::rank);
  return profile;
}

bool InstanceState::owns_device_memory() const {
  const Rank& rank = ranks_.front();
  return !rank.scratch.empty() || rank.status || rank.print_log || rank.profile_log;
}

void InstanceState::bind_rank(size_t index, const Stream& stream,
                              std::span<const Argument> arguments) {
  const CompiledKernel& kernel = *loaded_->kernel;
  Backend& device = *loaded_->ranks[index].device;
  Rank& rank = ranks_[index];
  if (rank.status && rank.status->faulted) {
    throw DeviceFault(fmt::format(
        "{}: an earlier launch of this instance failed and left its "
        "semaphores in an unknown state; reset its stream or mesh, or prepare a new instance",
        rank.binding.label()));
  }
  if (const Backend& owner = *state_of(stream).backend(); &owner != &device) {
    throw ArgumentError(
        fmt::format("{}: the stream is of another device ({} #{}) than the instance ({} #{})",
                    rank.binding.label(), owner.info().name, owner.info().ordinal,
                    device.info().name, device.info().ordinal));
  }
  rank.binding.bind(arguments, &state_of(stream).queue());
  for (const Scratch& scratch : rank.scratch) {
    rank.binding.bind_scratch(scratch.operand, *scratch.memory);
  }
  for (size_t map = 0; map < rank.tensor_maps.size(); ++map) {
    const TensorMapRecipe& recipe = kernel.launch.tensor_maps[map];
    rank.tensor_maps[map].update(recipe, kernel.signature.operands[recipe.operand], rank.binding,
                                 rank.binding.operand(recipe.operand).bits,
                                 loaded_->ranks[index].stand_in->address(), device);
  }
  blocks_by_rank_[index] =
      loaded_->fixed_blocks ? *loaded_->fixed_blocks : rank.binding.evaluate(kernel.launch.blocks);
}

void InstanceState::bind_among_processes(const Stream& stream,
                                         std::span<const Argument> arguments) {
  const Rank& rank = ranks_.front();
  processes_->check_call([&](size_t) {
    bind_rank(0, stream, arguments);
    const std::string places =
        peers_ ? peers_->bind(rank.binding, rank.status ? rank.status->control_block->address() : 0,
                              loaded_->ranks.front().stand_in->address(),
                              *loaded_->ranks.front().device)
               : "";
    return fmt::format("launches {} (instance {}){}{}", loaded_->kernel->name, number_,
                       rank.binding.spell_extents(), places);
  });
}

void InstanceState::check_ranks_agree() const {
  const std::span<const int64_t> first = ranks_.front().binding.extents();
  for (size_t index = 1; index < ranks_.size(); ++index) {
    const auto [ours, theirs] = std::ranges::mismatch(first, ranks_[index].binding.extents());
    if (ours == first.end()) continue;
    const ExtentSpec& extent = loaded_->kernel->signature.extents[ours - first.begin()];
    throw ArgumentError(
        fmt::format("{}: the ranks must agree on extent '{}', but rank 0 has {} and rank {} has {}",
                    loaded_->kernel->name, extent.name, *ours, index, *theirs),
        extent.declared_at);
  }
}

uint64_t InstanceState::word_of(const Parameter& parameter, size_t index) const {
  const Rank& rank = ranks_[index];
  switch (parameter.kind) {
    case Kind::address:
    case Kind::scalar:
      return rank.binding.operand(parameter.index).bits;
    case Kind::extent:
      return rank.binding.extents()[parameter.index];
    case Kind::sm_count:
      return loaded_->sm_count;
    case Kind::rank:
      return loaded_->is_collective() ? first_rank_ + index : 0;
    case Kind::deadline:
      return loaded_->deadline_ns;
    case Kind::control_block:
      return rank.status->control_block->address();
    case Kind::print_log:
      return rank.print_log->address();
    case Kind::profile_log:
      return rank.profile_log->address();
    case Kind::profile_end:
      return rank.profile_log->end();
    default:
      throw InternalError("a kernel parameter is not a word");
  }
}

inline std::byte* InstanceState::pack(size_t position, size_t source, bool is_mapped,
                                      std::byte* to) const {
  const Parameter& parameter = loaded_->kernel->launch.parameters[position];
  const auto append = [&](const auto& value) {
    std::memcpy(to, &value, sizeof value);
    return to + sizeof value;
  };
  if (parameter.kind != Kind::tensor_map) {
    return append(is_mapped ? peers_->word(position, source) : word_of(parameter, source));
  }
  return append(is_mapped ? peers_->map(position, source)
                          : ranks_[source].tensor_maps[parameter.index].map());
}

void InstanceState::pack_parameters(size_t index) {
  const std::span<const Parameter> parameters = loaded_->kernel->launch.parameters;
  const std::span<const size_t> offsets = loaded_->parameter_offsets;
  std::byte* const block = ranks_[index].parameters.data();
  for (size_t position = 0; position < parameters.size(); ++position) {
    std::byte* next = block + offsets[position];
    if (!parameters[position].of_every_rank || !loaded_->is_collective()) {
      pack(position, index, /*is_mapped=*/false, next);
      continue;
    }
    for (int source = 0; source < loaded_->kernel->signature.ranks; ++source) {
      next = pack(position, source, peers_.has_value(), next);
    }
  }
}

void InstanceState::watch(size_t index, StreamState& stream) {
  Rank& rank = ranks_[index];
  if (rank.watching_stream == stream.id()) return;
  if (rank.status) stream.watch(rank.status);
  if (rank.print_log) stream.watch(rank.print_log);
  rank.watching_stream = stream.id();
}

void InstanceState::enqueue(size_t index, StreamState& stream) {
  Rank& rank = ranks_[index];
  pack_parameters(index);
  std::unique_lock<std::mutex> log_lock;
  if (rank.print_log) log_lock = rank.print_log->claim(stream.id());
  try {
    stream.queue().launch(*loaded_->ranks[index].module,
                          {blocks_by_rank_[index], first_rank_ + static_cast<int>(index),
                           rank.parameters, &rank.binding});
  } catch (const Error&) {
    // Other ranks are now a launch ahead of this one until a reset.
    const bool is_behind = index > 0 || processes_ != nullptr;
    if (is_behind && rank.status && loaded_->is_collective()) rank.status->faulted = true;
    throw;
  }
}

}  // namespace inlay::detail
