#include "inlay/runtime/mesh/nccl/gates.h"

#include <array>
#include <atomic>
#include <fmt/format.h>

#include "inlay/runtime/core/digest.h"
#include "inlay/runtime/core/error.h"
#include "inlay/runtime/cuda/driver.h"
#include "inlay/runtime/cuda/shareable_memory.h"
#include "inlay/runtime/device/fault_board.h"
#include "inlay/runtime/device/sentinel.h"
#include "inlay/runtime/mesh/processes/lifelines.h"

namespace inlay::detail::nccl {
namespace {

constexpr size_t ballots_in_a_page = 4096;

constexpr const char* gate_body = R"(
.reg .pred passes, holds;
.reg .b32 raised;
.reg .b64 hash, complement, order;
ld.volatile.global.u64 hash, [%word0];
ld.volatile.global.u64 complement, [%word0+8];
ld.volatile.global.u32 raised, [%word3];
not.b64 complement, complement;
setp.eq.u64 passes, hash, complement;
setp.eq.and.u32 passes, raised, 0, passes;
@passes ret;
st.volatile.global.u64 [%word1], %word0;
membar.sys;
held:
nanosleep.u32 10000;
ld.volatile.global.u64 order, [%word1+8];
setp.eq.u64 holds, order, 0;
@holds bra held;
setp.ne.u64 passes, order, %word2;
@!passes bra fatal;)";

constexpr const char* counting_body = R"(
.reg .pred has_failed;
.reg .b64 seen, count;
ld.volatile.global.v2.u64 {seen, count}, [%word0+16];
setp.ne.u64 has_failed, seen, 0;
@has_failed red.release.sys.global.add.u32 [count], 1;)";

}  // namespace

std::shared_ptr<const CompiledKernel> Gates::kernel() { return tiny_kernel("gate", 4, gate_body); }

std::shared_ptr<const CompiledKernel> Gates::counting_kernel() {
  return tiny_kernel("count_failure", 1, counting_body);
}

Gates::Gates(Backend& device)
    : device_(device),
      module_(device.load(kernel())),
      counting_module_(device.load(counting_kernel())),
      signals_(cuda::allocate_pinned(device, sizeof(Signals))) {
  add_page();
  signals().fault_count = device.faults().count_address(device);
  device.sentinel();
}

void Gates::add_page() {
  const cuda::BesideCaptures beside_captures;
  pages_.push_back(cuda::allocate_pinned(device_, ballots_in_a_page * sizeof(Ballot)));
}

Gates::Ballot* Gates::ballot_for(std::string_view claim) {
  if (const auto known = ballots_.find(claim); known != ballots_.end()) return known->second;
  if (ballots_.size() == pages_.size() * ballots_in_a_page) add_page();
  const size_t place = ballots_.size() % ballots_in_a_page;
  Ballot* const ballot = reinterpret_cast<Ballot*>(pages_.back().get()) + place;
  const uint64_t hash = std::stoull(digest(claim), nullptr, 16);
  *ballot = {hash, ~hash};
  const std::scoped_lock lock(mutex_);
  ballots_.emplace(claim, ballot);
  return ballot;
}

// Outside a graph, NCCL moves data through buffers of its own, so a collective on which the ranks
// differ spoils only its target. In one it may write straight to a peer's, and must not run.
void Gates::enqueue(const Ballot* ballot, BackendStream& stream, bool is_capturing) const {
  const std::array<uint64_t, 4> parameters{
      reinterpret_cast<uint64_t>(ballot), reinterpret_cast<uint64_t>(&signals()),
      is_capturing ? Signals::stop_graphs : Signals::hold, device_.faults().flags_address()};
  enqueue_tiny(stream, *module_, parameters);
}

void Gates::enqueue_trap_if_failed(BackendStream& stream) const {
  enqueue_sentinel(device_, stream, reinterpret_cast<DeviceAddress>(&signals().has_failed), 0);
}

void Gates::enqueue_count_if_failed(BackendStream& stream) const {
  enqueue_tiny(stream, *counting_module_, std::array{reinterpret_cast<uint64_t>(&signals())});
}

void Gates::check(int rank) const {
  const uint64_t split = std::atomic_ref(signals().split_ballot).load();
  if (split == 0) return;
  const std::scoped_lock lock(mutex_);
  for (const auto& [claim, ballot] : ballots_) {
    if (reinterpret_cast<uint64_t>(ballot) != split) continue;
    if (!ballot->is_split()) {
      throw PeerError(fmt::format("a kernel failed before rank {} {}", rank, claim));
    }
    throw SplitVote(
        fmt::format("the ranks disagree: rank {} {}, but another does not", rank, claim));
  }
}

void Gates::fail() const { std::atomic_ref(signals().has_failed).store(1); }

// A peer may have seen the split vote before this rank's gate has.
void Gates::open(bool is_known_split) const {
  const auto* held =
      reinterpret_cast<const Ballot*>(std::atomic_ref(signals().split_ballot).load());
  const bool is_split = (held != nullptr && held->is_split()) || is_known_split;
  std::atomic_ref(signals().order).store(is_split ? Signals::stop_graphs : Signals::go_on);
}

}  // namespace inlay::detail::nccl
