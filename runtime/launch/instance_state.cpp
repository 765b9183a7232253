#include "inlay/runtime/launch/instance_state.h"

#include <algorithm>
#include <bit>
#include <fmt/format.h>
#include <utility>

#include "inlay/runtime/bundle/format_1.h"
#include "inlay/runtime/device/sentinel.h"
#include "inlay/runtime/launch/collective_order.h"
#include "inlay/runtime/mesh/mesh_state.h"

namespace inlay::detail {
namespace {

using Kind = Parameter::Kind;

// Past the limit it stops counting.
int64_t length_of(const DynamicSemaphoreArray& array, const Binding& binding) {
  int64_t length = 1;
  for (const Expr& size : array.shape) {
    length *= std::clamp<int64_t>(binding.evaluate(size), 0, max_semaphores + 1);
    length = std::min(length, max_semaphores + 1);
  }
  return length;
}

}  // namespace

size_t control_block_bytes(const LaunchRecipe& launch, int64_t length) {
  const size_t counters = 2 * launch.bank_size(length) * sizeof(uint32_t);
  // The follower keeps its ticket at the end.
  return counters + (launch.protocol == 1 ? format_1::control_block_bytes + sizeof(int64_t)
                                          : sizeof(ControlBlock));
}

InstanceState::InstanceState(std::shared_ptr<const LoadedKernel> loaded, MeshState* processes)
    : loaded_(std::move(loaded)),
      processes_(processes),
      first_rank_(processes != nullptr ? processes->first_rank : 0),
      number_(processes != nullptr ? processes->instances++ : 0),
      blocks_by_rank_(loaded_->ranks.size()),
      chooser_(*loaded_->kernel) {
  if (processes != nullptr && loaded_->reaches_peers()) peers_.emplace(*loaded_, *processes->heap);
  for (int index = 0; index < std::ssize(loaded_->ranks); ++index) {
    ranks_.push_back(prepare_rank(index));
  }
  for (size_t index = 0; index < ranks_.size(); ++index) lay_out_parameters(index);
  // The other processes write to this rank's record even if it never launches.
  if (processes != nullptr) watch(0, state_of(processes->streams.front()));
  for (const auto& variant : loaded_->variants)
    variants_.push_back(std::make_shared<InstanceState>(variant, processes));
}

InstanceState::~InstanceState() {
  for (size_t index = 0; index < ranks_.size(); ++index) {
    Rank& rank = ranks_[index];
    if (rank.mailbox) loaded_->ranks[index].device->keep_until_idle(std::move(rank.mailbox));
    if (rank.print_log) rank.print_log->has_instance = false;
  }
}

InstanceState::Rank InstanceState::prepare_rank(int index) const {
  const CompiledKernel& kernel = *loaded_->kernel;
  const std::shared_ptr<Backend>& device = loaded_->ranks[index].device;
  const int number = first_rank_ + index;
  const bool is_alone = loaded_->ranks.size() == 1 && processes_ == nullptr;
  Rank rank{Binding(kernel, *device, loaded_->sm_count,
                    is_alone ? kernel.name : fmt::format("{} on rank {}", kernel.name, number),
                    loaded_->footer)};
  for (const LoadedKernel::Rank& peer : loaded_->ranks) {
    if (loaded_->is_collective() && peer.device != device) rank.binding.add_peer(*peer.device);
  }
  for (const TensorMapRecipe& recipe : kernel.launch.tensor_maps) {
    rank.tensor_maps.emplace_back(kernel, recipe, loaded_->ranks[index],
                                  rank.binding.origin_of(recipe.operand));
  }
  if (kernel.launch.waits_for_peers)
    CollectiveOrder::reserve(
        *device, std::ranges::count(loaded_->ranks, device, &LoadedKernel::Rank::device));
  rank.formulas.resize(kernel.launch.formulas.size());

  rank.binding.assume(loaded_->largest_extents);
  std::vector<std::weak_ptr<Allocation>> inboxes;
  for (size_t operand = 0; operand < kernel.signature.operands.size(); ++operand) {
    if (kernel.signature.operands[operand].kind != OperandKind::scratch) continue;
    rank.scratch.push_back({operand, rank.binding.allocate_scratch(operand, [&](size_t bytes) {
                              return allocate(index, bytes);
                            })});
    const std::shared_ptr<Allocation>& memory = rank.scratch.back().memory;
    if (!kernel.signature.operands[operand].is_inbox || memory->bytes() == 0) continue;
    device->zero_fresh(memory->address(), memory->bytes());
    inboxes.push_back(memory);
  }
  for (const DynamicSemaphoreArray& array : kernel.launch.dynamic_semaphores) {
    rank.semaphore_room =
        std::clamp(length_of(array, rank.binding), rank.semaphore_room, max_semaphores);
  }
  if (loaded_->has_workspace()) {
    rank.control_block = allocate(index, control_block_bytes(kernel.launch, rank.semaphore_room));
    device->zero_fresh(rank.control_block->address(), rank.control_block->bytes());
  }
  // What processes allocate together comes first, so that they stay in step if the rest fails.
  if (rank.control_block || kernel.launch.takes(Kind::fault_report)) {
    rank.faults = std::make_shared<FaultRecord>(loaded_->kernel, number, loaded_->footer,
                                                rank.control_block, std::move(inboxes));
    rank.mailbox = device->faults().open(*device, rank.faults, loaded_->kernel);
  }
  if (kernel.launch.takes(Kind::print_log)) {
    rank.print_log = std::make_shared<PrintBuffer>(loaded_->kernel, device, loaded_->print);
  }
  if (kernel.launch.takes(Kind::profile_log)) {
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
                           std::span<const std::span<const Argument>> arguments_by_rank,
                           const StreamStatus* status) {
  const std::scoped_lock lock(mutex_);
  InstanceState& state = variants_.empty() ? *this : choose(arguments_by_rank);
  state.launch_own(streams, arguments_by_rank, status);
  last_used_ = &state;
}

// If one has failed, it takes the launch and refuses it.
InstanceState& InstanceState::choose(std::span<const std::span<const Argument>> arguments_by_rank) {
  const auto has_failed = [](const Rank& rank) { return rank.faults && rank.faults->has_failed(); };
  if (std::ranges::any_of(ranks_, has_failed)) return *this;
  for (const auto& variant : variants_) {
    if (std::ranges::any_of(variant->ranks_, has_failed)) return *variant;
  }
  const size_t chosen = chooser_.choose(arguments_by_rank);
  return chosen < variants_.size() ? *variants_[chosen] : *this;
}

void InstanceState::launch_own(std::span<const Stream> streams,
                               std::span<const std::span<const Argument>> arguments_by_rank,
                               const StreamStatus* status) {
  if (processes_ != nullptr) {
    bind_among_processes(streams.front(), arguments_by_rank.front());
  } else {
    for (size_t index = 0; index < ranks_.size(); ++index) {
      check_stream(index, state_of(streams[index]), status);
      bind_rank(index, arguments_by_rank[index]);
    }
    if (ranks_.size() > 1) check_ranks_apart(ranks_);
    if (loaded_->kernel->launch.waits_for_peers)
      CollectiveOrder::check_streams(loaded_->kernel->name, streams);
    if (loaded_->is_collective()) {
      check_ranks_agree();
      call_digest_ = digest_call({});
    }
  }
  loaded_->check_grids(blocks_by_rank_);
  for (size_t index = 0; index < ranks_.size(); ++index) {
    if (ranks_[index].profile_log) ranks_[index].profile_log->check_room(blocks_by_rank_[index]);
  }
  // A rank that fails to start is written to by the others, so a reset has to find it too.
  for (size_t index = 0; index < ranks_.size(); ++index) watch(index, state_of(streams[index]));
  enqueue_all(streams, arguments_by_rank);
}

void InstanceState::enqueue_all(std::span<const Stream> streams,
                                std::span<const std::span<const Argument>> arguments_by_rank) {
  std::optional<CollectiveOrder> order;
  if (loaded_->kernel->launch.waits_for_peers) {
    std::array<CollectiveOrder::Rank, max_ranks> all{};
    for (size_t index = 0; index < ranks_.size(); ++index) {
      all.at(index) = {&state_of(streams[index]), ranks_[index].stream.is_capturing,
                       blocks_by_rank_[index]};
    }
    order.emplace(std::span(all).first(ranks_.size()));
  }
  ++launches_;
  for (size_t index = 0; index < ranks_.size(); ++index) {
    enqueue(index, state_of(streams[index]), arguments_by_rank[index]);
  }
  if (order) order->pass_on();
}

void InstanceState::watch_on(std::span<const Stream> streams) {
  if (is_watched_by_mesh_.exchange(true)) return;
  for (size_t index = 0; index < ranks_.size(); ++index) {
    if (ranks_[index].faults) state_of(streams[index]).watch(ranks_[index].faults, {});
  }
  for (const auto& variant : variants_) variant->watch_on(streams);
}

Profile InstanceState::profile() const {
  const std::scoped_lock lock(mutex_);
  if (last_used_ != this) return last_used_->profile();
  const CompiledKernel& kernel = *loaded_->kernel;
  if (!ranks_.front().profile_log) {
    throw ArgumentError(
        fmt::format("{} has no profile: compile it with CompileOptions::profile", kernel.name));
  }
  const bool is_emulated = loaded_->ranks.front().device->info().kind == DeviceKind::emulator;
  // Each GPU has a timer of its own, while emulated devices count their steps together.
  std::map<const Backend*, std::vector<CountedTrack>> by_timer;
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
  return rank.control_block || rank.print_log || rank.profile_log ||
         std::ranges::any_of(variants_, &InstanceState::owns_device_memory);
}

bool InstanceState::is_in_graph() const {
  return graph_nodes_ > 0 || std::ranges::any_of(variants_, &InstanceState::is_in_graph);
}

bool InstanceState::has_failed() const {
  const Rank& rank = ranks_.front();
  loaded_->ranks.front().device->faults().collect();
  return (rank.faults && rank.faults->has_failed()) ||
         std::ranges::any_of(variants_, &InstanceState::has_failed);
}

void InstanceState::check_stream(size_t index, const StreamState& stream,
                                 const StreamStatus* status) {
  const Backend& device = *loaded_->ranks[index].device;
  Rank& rank = ranks_[index];
  device.faults().check();
  if (rank.faults && rank.faults->has_failed()) {
    const std::optional<FaultNotice> cause = rank.faults->latest().notice;
    throw DeviceFault(fmt::format(
        "{}: an earlier launch of this instance failed; reset its stream or mesh, or prepare a new "
        "instance{}{}",
        rank.binding.label(), cause ? "\n  " : "", cause ? cause->text() : ""));
  }
  if (const Backend& owner = *stream.backend(); &owner != &device) {
    throw ArgumentError(
        fmt::format("{}: the stream is of another device ({} #{}) than the instance ({} #{})",
                    rank.binding.label(), owner.info().name, owner.info().ordinal,
                    device.info().name, device.info().ordinal));
  }
  rank.stream = status != nullptr ? *status : stream.status();
  rank.traps = stream.traps(rank.stream) ? 1 : 0;
}

void InstanceState::bind_rank(size_t index, std::span<const Argument> arguments) {
  const CompiledKernel& kernel = *loaded_->kernel;
  Rank& rank = ranks_[index];
  rank.binding.bind(arguments, rank.stream.is_capturing);
  for (const Scratch& scratch : rank.scratch) {
    rank.binding.bind_scratch(scratch.operand, *scratch.memory);
  }
  if (!kernel.launch.dynamic_semaphores.empty()) bind_semaphores(rank);
  for (TensorMapSlot& map : rank.tensor_maps) {
    map.update(rank.binding, rank.binding.operand(map.operand()).bits);
  }
  if (rank.formulas_generation != rank.binding.generation()) {
    std::ranges::transform(kernel.launch.formulas, rank.formulas.begin(),
                           [&](const Expr& formula) { return rank.binding.evaluate(formula); });
    rank.formulas_generation = rank.binding.generation();
  }
  blocks_by_rank_[index] =
      loaded_->fixed_blocks ? *loaded_->fixed_blocks : rank.binding.evaluate(kernel.launch.blocks);
}

void InstanceState::bind_semaphores(Rank& rank) const {
  const LaunchRecipe& launch = loaded_->kernel->launch;
  int64_t longest = 0;
  for (const DynamicSemaphoreArray& array : launch.dynamic_semaphores) {
    longest = std::max(longest, length_of(array, rank.binding));
    if (longest <= rank.semaphore_room) continue;
    throw ArgumentError(
        fmt::format("{}: '{}' needs more than {} semaphores{}; {}", rank.binding.label(),
                    array.name, rank.semaphore_room, rank.binding.spell_extents(),
                    longest > max_semaphores
                        ? fmt::format("an array has at most {}", max_semaphores)
                        : "raise PrepareOptions::largest_extents"),
        array.declared_at);
  }
  rank.used_counters = launch.bank_size(longest);
}

void InstanceState::bind_among_processes(const Stream& stream,
                                         std::span<const Argument> arguments) {
  const Rank& rank = ranks_.front();
  processes_->check_call([&](size_t) {
    check_stream(0, state_of(stream), nullptr);
    bind_rank(0, arguments);
    const std::string places =
        peers_ ? peers_->bind(rank.binding, rank.control_block ? rank.control_block->address() : 0)
               : "";
    call_digest_ = digest_call(places);
    return fmt::format("launches {} (instance {}){}{}", loaded_->kernel->name, number_,
                       rank.binding.spell_extents(/*only_shared=*/true), places);
  });
}

void InstanceState::check_ranks_agree() const {
  const std::span<const int64_t> first = ranks_.front().binding.extents();
  for (size_t at = 0; at < first.size(); ++at) {
    const ExtentSpec& extent = loaded_->kernel->signature.extents[at];
    for (size_t index = 1; index < ranks_.size() && !extent.by_rank; ++index) {
      const int64_t theirs = ranks_[index].binding.extents()[at];
      if (theirs == first[at]) continue;
      throw ArgumentError(
          fmt::format(
              "{}: the ranks must agree on extent '{}', but rank 0 has {} and rank {} has {}",
              loaded_->kernel->name, extent.name, first[at], index, theirs),
          extent.declared_at);
    }
  }
}

// Hosts do not compare the replays of graphs, so the kernels compare this.
uint32_t InstanceState::digest_call(std::string_view places) const {
  uint64_t digest = 0;
  const auto mix = [&](uint64_t word) {
    digest = (std::rotl(digest, 29) ^ word) * 0x9e3779b97f4a7c15;
  };
  const std::vector<ExtentSpec>& extents = loaded_->kernel->signature.extents;
  for (size_t at = 0; at < extents.size(); ++at) {
    if (!extents[at].by_rank) mix(ranks_.front().binding.extents()[at]);
  }
  for (const char letter : places) mix(letter);
  if (processes_ == nullptr) {
    for (const Rank& rank : ranks_) rank.binding.visit_remote_addresses(mix);
  }
  return digest >> 32;
}

DeviceAddress InstanceState::finished_ticket_address(size_t index) const {
  const Allocation& block = *ranks_[index].control_block;
  return block.address() + (loaded_->kernel->launch.protocol == 1
                                ? block.bytes() - sizeof(int64_t)
                                : offsetof(ControlBlock, finished_ticket));
}

size_t InstanceState::lay_out(ParameterBlock& block, size_t offset, const Parameter& parameter,
                              size_t source) const {
  const Rank& rank = ranks_[source];
  switch (parameter.kind) {
    case Kind::tensor_map:
      return block.follow(offset, rank.tensor_maps[parameter.index].map());
    case Kind::address:
    case Kind::scalar:
      return block.follow(offset,
                          rank.binding.operand(rank.binding.origin_of(parameter.index)).bits);
    case Kind::table:
      for (int entry = 0; entry < parameter.count; ++entry)
        offset = block.follow(offset, rank.binding.operand(parameter.index + entry).bits);
      return offset;
    case Kind::extent:
      return block.follow(offset, rank.binding.extents()[parameter.index]);
    case Kind::formula:
      return block.follow(offset, rank.formulas[parameter.index]);
    case Kind::traps:
      return block.follow(offset, rank.traps);
    case Kind::ticket:
      return block.follow(offset, rank.ticket);
    case Kind::used_counters:
      return block.follow(offset, rank.used_counters);
    case Kind::call_digest:
      return block.follow(offset, call_digest_);
    case Kind::sm_count:
      return block.fix(offset, loaded_->sm_count);
    case Kind::rank:
      return block.fix(offset, loaded_->is_collective() ? first_rank_ + source : 0);
    case Kind::deadline:
      return block.fix(offset, loaded_->deadline_ns);
    case Kind::control_block:
      return block.fix(offset, rank.control_block->address());
    case Kind::fault_report:
      return block.fix(offset, rank.mailbox->address);
    case Kind::fault_flags:
      return block.fix(offset, loaded_->ranks[source].device->faults().flags_address());
    case Kind::fault_count: {
      Backend& device = *loaded_->ranks[source].device;
      return block.fix(offset, device.faults().count_address(device));
    }
    case Kind::bank_size:
      return block.fix(offset, loaded_->kernel->launch.bank_size(rank.semaphore_room));
    case Kind::print_log:
      return block.fix(offset, rank.print_log->address());
    case Kind::profile_log:
      return block.fix(offset, rank.profile_log->address());
    case Kind::profile_end:
      return block.fix(offset, rank.profile_log->end());
  }
  throw InternalError("a kernel parameter is of no known kind");
}

void InstanceState::lay_out_parameters(size_t index) {
  const std::span<const Parameter> parameters = loaded_->kernel->launch.parameters;
  ParameterBlock& block = ranks_[index].parameters;
  for (size_t position = 0; position < parameters.size(); ++position) {
    const Parameter& parameter = parameters[position];
    size_t offset = loaded_->parameter_offsets[position];
    if (!parameter.of_every_rank || !loaded_->is_collective()) {
      lay_out(block, offset, parameter, index);
      continue;
    }
    for (int source = 0; source < loaded_->kernel->signature.ranks; ++source) {
      offset = peers_ ? peers_->lay_out(block, offset, position, source)
                      : lay_out(block, offset, parameter, source);
    }
  }
}

void InstanceState::watch(size_t index, StreamState& stream) {
  Rank& rank = ranks_[index];
  const StreamKey key{stream.id(), rank.stream.generation};
  if (rank.watched_by == key) return;
  if (rank.faults) stream.watch(rank.faults, rank.stream);
  if (rank.print_log) stream.watch(rank.print_log);
  rank.watched_by = key;
}

void InstanceState::enqueue(size_t index, StreamState& stream,
                            std::span<const Argument> arguments) {
  Rank& rank = ranks_[index];
  const LoadedKernel::Rank& loaded = loaded_->ranks[index];
  const int64_t blocks = blocks_by_rank_[index];
  const bool takes_turn = rank.control_block && blocks > 0 && !rank.stream.is_capturing;
  rank.ticket = rank.stream.is_capturing ? -launches_ : launches_;
  rank.parameters.pack();
  std::unique_lock<std::mutex> log_lock;
  if (rank.print_log) log_lock = rank.print_log->claim(stream.id());
  try {
    // The other stream may be gone, so this waits for its launch by a counter, not by an event.
    if (takes_turn && rank.ticket_stream != rank.watched_by && rank.faults->last_ticket != 0) {
      stream.queue().wait_until(finished_ticket_address(index), rank.faults->last_ticket);
    }
    stream.queue().launch(*loaded.module, {blocks, first_rank_ + static_cast<int>(index),
                                           rank.parameters.bytes(), &rank.binding});
    if (loaded.follower && blocks > 0) enqueue_follower(index, stream);
  } catch (const Error&) {
    // Other ranks are now a launch ahead of this one until a reset.
    const bool is_behind = index > 0 || processes_ != nullptr;
    if (is_behind && rank.faults && loaded_->is_collective()) rank.faults->distrust_semaphores();
    loaded.device->faults().check();
    throw;
  }
  if (takes_turn) {
    rank.ticket_stream = rank.watched_by;
    rank.faults->last_ticket.store(launches_, std::memory_order_relaxed);
  }
  if (rank.stream.is_capturing) {
    ++graph_nodes_;
    const auto leave_graph = [self = shared_from_this()](const void*) { --self->graph_nodes_; };
    stream.keep_if_capturing(arguments, std::shared_ptr<const void>(nullptr, leave_graph));
  }
}

void InstanceState::enqueue_follower(size_t index, StreamState& stream) {
  const Rank& rank = ranks_[index];
  const DeviceAddress own = rank.control_block->address();
  std::array<uint64_t, format_1::own_words + max_ranks> words{rank.mailbox->address, rank.traps,
                                                              static_cast<uint64_t>(rank.ticket),
                                                              finished_ticket_address(index), own};
  const size_t count = loaded_->reaches_peers() ? loaded_->kernel->signature.ranks : 1;
  for (size_t other = 0; other < count; ++other) {
    words.at(format_1::own_words + other) =
        peers_ ? processes_->heap->find(own).value().on(other)
               : ranks_[count > 1 ? other : index].control_block->address();
  }
  enqueue_tiny(stream.queue(), *loaded_->ranks[index].follower,
               std::span(words).first(format_1::own_words + count));
}

}  // namespace inlay::detail
