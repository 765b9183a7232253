// Lanes that a branch splits run as separate paths and meet again at its post-dominator, as they
// do on the hardware. A path that spins is parked, which is how a deadlock comes to be seen.
#include "inlay/runtime/emulator/machine/warp.h"

#include <algorithm>

#include "inlay/runtime/emulator/machine/machine.h"
#include "inlay/runtime/emulator/machine/report.h"
#include "inlay/runtime/emulator/ptx/decoder.h"

namespace inlay::emulator {
namespace {

constexpr LaneMask all_lanes = ~LaneMask{0};
/// After this many trips round loops a path yields to the others.
constexpr uint64_t trips_per_turn = 1024;

}  // namespace

Warp::Warp(Cta& cta, int index)
    : early_lanes(cta.launch().overlaps ? all_lanes : 0),
      cta_(cta),
      program_(cta.program()),
      index_(index),
      registers_(program_.register_rows, 0x0101'0101U * static_cast<uint32_t>(poison)),
      local_memory_(program_.local_bytes * warp_size, poison),
      live_(static_cast<LaneMask>(low_bits(cta.launch().threads - index * warp_size))),
      paths_{{0, live_}} {}

Origin Warp::origin(int lane, Agent agent) const {
  return {&cta_, index_ * warp_size + lane, instruction_, agent};
}

Values Warp::read(const Operand& operand) const {
  Values values;
  if (is_uniform(operand)) {
    values.fill(read_lane(operand));
    return values;
  }
  if (operand.kind == Operand::Kind::reg) {
    const Row low = registers_.words(operand.value);
    std::copy(low.begin(), low.end(), values.begin());
    if (operand.register_bits == 64) {
      const Row high = registers_.words(operand.value + 1);
      for (int lane = 0; lane < warp_size; ++lane) values[lane] |= uint64_t{high[lane]} << 32;
    }
  } else {
    for (int lane = 0; lane < warp_size; ++lane) values[lane] = operand.special(*this, lane);
  }
  const Type type = operand.type;
  const uint64_t flip = operand.negated ? 1 : 0;
  for (uint64_t& value : values) value = type.extend(value ^ flip);
  return values;
}

Values Warp::read(const Address& address) const {
  Values values = read(address.base);
  const Type type = address.base.type;
  for (uint64_t& value : values) value = type.extend(value + address.offset);
  return values;
}

uint64_t Warp::read_lane(const Address& address, int lane) const {
  return address.base.type.extend(read_lane(address.base, lane) + address.offset);
}

uint64_t Warp::read_uniform(const Operand& operand) const {
  if (is_uniform(operand)) return read_lane(operand);
  const Values values = read(operand);
  const uint64_t first = values[first_active()];
  for_each_lane(active_, [&](int lane) {
    if (values[lane] == first) return;
    fault(origin(lane),
          fmt::format("an operand has to be the same across the warp, but is {:#x} and {:#x}",
                      first, values[lane]));
  });
  return first;
}

LaneMask Warp::read_predicate(const Operand& operand) const {
  if (is_uniform(operand)) return read_lane(operand) != 0 ? all_lanes : 0;
  LaneMask lanes = 0;
  for (int lane = 0; lane < warp_size; ++lane) {
    lanes |= static_cast<LaneMask>(read_lane(operand, lane)) << lane;
  }
  return lanes;
}

void Warp::write_row(size_t index, const Values& values, int shift) {
  spin_detector_.note_write(index, registers_);
  Row& row = registers_.spread(index);
  const auto copy = [&](int lane) { row[lane] = static_cast<uint32_t>(values[lane] >> shift); };
  if (active_ != all_lanes) {
    for_each_lane(active_, copy);
  } else {
    for (int lane = 0; lane < warp_size; ++lane) copy(lane);
  }
  registers_.gather(index);
}

void Warp::fill_row(size_t index, uint32_t value) {
  spin_detector_.note_write(index, registers_);
  registers_.fill(index, value);
}

void Warp::write(const Operand& operand, const Values& values) {
  if (operand.kind == Operand::Kind::sink) return;
  const Type type = operand.type;
  Values extended;
  for (int lane = 0; lane < warp_size; ++lane) extended[lane] = type.extend(values[lane]);
  write_row(operand.value, extended, 0);
  if (operand.register_bits == 64) write_row(operand.value + 1, extended, 32);
}

void Warp::write_uniform(const Operand& operand, uint64_t value) {
  if (operand.kind == Operand::Kind::sink) return;
  if (active_ != all_lanes) {
    Values values;
    values.fill(value);
    return write(operand, values);
  }
  value = operand.type.extend(value);
  fill_row(operand.value, static_cast<uint32_t>(value));
  if (operand.register_bits == 64) fill_row(operand.value + 1, value >> 32);
}

std::byte* Warp::local_memory(int lane) {
  return local_memory_.data() + lane * program_.local_bytes;
}

void Warp::wait(std::function<bool()> try_finish, std::function<std::string()> describe) {
  paths_.front().wait = Wait{instruction_, std::move(try_finish), std::move(describe)};
}

void Warp::note_effect() {
  spin_detector_.note_effect();
  spun_on_.reset();
  voted_at_.reset();
  ++cta_.machine().effects;
}

void Warp::note_vote(size_t barrier) {
  if (!spin_detector_.has_tested() && !voted_at_) return note_effect();
  voted_at_ = barrier;
  ++cta_.machine().effects;
}

int Warp::run(int budget) {
  int64_t& total = cta_.machine().instructions;
  int executed = 0;
  for (; executed < budget && pick_path(); ++executed, ++total) step();
  return executed;
}

bool Warp::polls_beyond_cluster() const {
  return std::ranges::any_of(paths_,
                             [](const Path& path) { return path.wait && path.wait->is_parked; });
}

bool Warp::abandon_joins() {
  const bool any = !joins_.empty();
  joins_.clear();
  return any;
}

/// Moves a path that can run to the front.
bool Warp::pick_path() {
  if (paths_.size() == 1 && !paths_.front().wait && joins_.empty()) return true;
  for (Path& path : paths_) {
    if (path.wait && path.wait->try_finish()) path.wait.reset();
  }
  if (paths_.size() > 1) merge_paths();
  if (paths_.size() <= 1) {
    joins_.clear();
    return !paths_.empty() && !paths_.front().wait;
  }
  bool gathering = false;
  for (Path& path : paths_) {
    if (path.wait || is_held(path)) continue;
    if (missing_lanes(path) == 0) {
      if (&path != &paths_.front()) std::swap(path, paths_.front());
      return true;
    }
    gathering = true;
  }
  // The lanes that an instruction waits for may be the very ones that are held at a join.
  return gathering && abandon_joins() && pick_path();
}

void Warp::merge_paths() {
  for (auto path = paths_.begin(); path != paths_.end(); ++path) {
    if (path->wait) continue;
    for (auto other = path + 1; other != paths_.end(); ++other) {
      if (other->pc == path->pc && !other->wait) path->lanes |= std::exchange(other->lanes, 0);
    }
    std::erase_if(joins_, [&](const Join& join) {
      return join.pc == path->pc && (join.lanes & live_ & ~path->lanes) == 0;
    });
  }
  std::erase_if(paths_, [](const Path& path) { return path.lanes == 0; });
}

bool Warp::is_held(const Path& path) const {
  return std::ranges::any_of(joins_, [&](const Join& join) {
    return join.pc == path.pc && (join.lanes & path.lanes) != 0;
  });
}

LaneMask Warp::executing_lanes(const Path& path) const {
  const std::optional<Operand>& guard = program_.instructions[path.pc].guard;
  return guard ? path.lanes & read_predicate(*guard) : path.lanes;
}

/// The lanes that have yet to reach the path's next instruction before it can execute.
LaneMask Warp::missing_lanes(const Path& path) const {
  const Instruction& next = program_.instructions[path.pc];
  if (next.gather == Instruction::Gather::none || path.lanes == live_) return 0;
  const bool whole_warp = next.gather == Instruction::Gather::warp;
  const Values members = read(next.members);
  LaneMask needed = 0;
  for_each_lane(executing_lanes(path), [&](int lane) {
    needed |= whole_warp ? all_lanes : static_cast<LaneMask>(members[lane]);
  });
  return needed & live_ & ~path.lanes;
}

void Warp::step() {
  Path& path = paths_.front();
  active_ = executing_lanes(path);
  instruction_ = &program_.instructions[path.pc++];
  if (active_ == 0) return;
  if (instruction_->gather == Instruction::Gather::warp && active_ != live_) {
    fault(origin(),
          fmt::format("the whole warp has to execute it, but only lanes {:#010x} do", active_));
  }
  if (instruction_->touches_wgmma_registers && observer) observer->touch_wgmma_registers();
  switch (instruction_->flow) {
    case Instruction::Flow::next:
      return instruction_->action(*this);
    case Instruction::Flow::branch:
      return branch();
    case Instruction::Flow::exit:
      return exit_lanes();
  }
}

void Warp::branch() {
  const std::vector<size_t>& targets = instruction_->targets;
  const size_t next = paths_.front().pc;
  const LaneMask lanes = paths_.front().lanes;

  LaneMask first_taken = active_;
  size_t first_target = targets[0];
  if (instruction_->selector) {
    const Values selected = read(*instruction_->selector);
    for_each_lane(active_, [&](int lane) {
      if (selected[lane] >= targets.size()) {
        fault(origin(lane),
              fmt::format("index {} is past its {} targets", selected[lane], targets.size()));
      }
      if (lane == first_active()) first_target = targets[selected[lane]];
      if (targets[selected[lane]] == first_target) return;
      first_taken &= ~(LaneMask{1} << lane);
      paths_.push_back({targets[selected[lane]], LaneMask{1} << lane});
    });
  }
  if (lanes != active_) paths_.push_back({next, lanes & ~active_});
  if (lanes != first_taken) joins_.push_back({instruction_->join, lanes});
  paths_.front().pc = first_target;
  paths_.front().lanes = first_taken;
  if (first_target < next) close_loop();
}

void Warp::exit_lanes() {
  if ((early_lanes & active_) != 0) {
    fault(origin(), "it exits before `griddepcontrol.wait`, so its launch could end out of turn");
  }
  note_effect();
  cta_.machine().note_progress();
  live_ &= ~active_;
  paths_.front().lanes &= ~active_;
  if (paths_.front().lanes == 0) paths_.erase(paths_.begin());
  if (exited()) release_barriers(cta_);
}

/// The running path has just branched backwards.
void Warp::close_loop() {
  if (auto polls = spin_detector_.close_loop(*instruction_, paths_.front().lanes, registers_)) {
    park(std::move(*polls));
  } else if (++loop_trips_ % trips_per_turn == 0) {
    joins_.clear();
    std::rotate(paths_.begin(), paths_.begin() + 1, paths_.end());
  }
}

void Warp::park_before_retry(Poll poll) {
  poll.seen = poll.current();
  wait([poll] { return poll.has_changed(); }, [poll] { return describe_spin({&poll, 1}); });
  --paths_.front().pc;
}

void Warp::count_poll(const Poll& poll) {
  if (poll.kind != Poll::Kind::memory || poll.origin.thread % warp_size != first_active()) return;
  if (!instruction_->has_used_result) return;
  cta_.instructions_since_poll[warpgroup()] = 0;
  Machine& machine = cta_.machine();
  if (std::exchange(progress_seen_, machine.progress) != machine.progress) idle_polls_ = 0;
  if (idle_polls_++ == 0) first_idle_poll_ = poll;
  machine.longest_spin = std::max(machine.longest_spin, idle_polls_);
}

bool Warp::is_settled() const {
  return spun_on_ && std::ranges::none_of(*spun_on_, &Poll::has_changed);
}

void Warp::park(std::vector<Poll> polls) {
  const auto shared = std::make_shared<const std::vector<Poll>>(std::move(polls));
  if (voted_at_) spun_on_ = shared;
  // A warp that it votes with may poll other words, and cannot go on without it.
  const auto has_news = [this](const Warp& other) {
    return other.live_ != 0 && other.voted_at_ == voted_at_ && !other.is_settled();
  };
  const auto wakes = [=, this] {
    if (std::ranges::none_of(*shared, &Poll::has_changed))
      return voted_at_ && std::ranges::any_of(cta_.warps, has_news);
    spun_on_.reset();
    return true;
  };
  paths_.front().wait =
      Wait{.instruction = shared->empty() ? instruction_ : shared->front().origin.instruction,
           .try_finish = wakes,
           .describe = [=] { return describe_spin(*shared); },
           .polls_memory = std::ranges::count(*shared, Poll::Kind::memory, &Poll::kind) > 0,
           .is_parked = true};
}

std::vector<Waiter> Warp::waiters() const {
  std::vector<Waiter> waiters;
  for (const Path& path : paths_) {
    if (!path.wait) continue;
    waiters.push_back({path.wait->instruction, path.wait->describe(), path.wait->polls_memory});
  }
  const bool polls = std::ranges::any_of(waiters, &Waiter::polls_memory);
  if (!polls && !exited() && progress_seen_ == cta_.machine().progress && idle_polls_ > 1) {
    return {{first_idle_poll_.origin.instruction, describe_spin({&first_idle_poll_, 1}), true}};
  }
  if (!waiters.empty()) return waiters;  // Any other lanes only wait for these.
  for (const Path& path : paths_) {
    if (missing_lanes(path) == 0) continue;
    const Instruction& next = program_.instructions[path.pc];
    waiters.push_back({&next, fmt::format("lanes {:#010x} of its warp to reach `{}`",
                                          missing_lanes(path), next.name)});
  }
  return waiters;
}

}  // namespace inlay::emulator
