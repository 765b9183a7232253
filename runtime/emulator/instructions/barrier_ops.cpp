// Named barriers, the cluster barrier, and the register pool of setmaxnreg.
#include <algorithm>

#include "inlay/runtime/emulator/machine/report.h"
#include "inlay/runtime/emulator/ptx/decoder.h"

namespace inlay::emulator {
namespace {

/// Barriers count whole warps.
int threads_in(const Cta& cta) { return static_cast<int>(cta.warps.size()) * warp_size; }

void release_if_complete(Cta& cta, NamedBarrier& barrier) {
  if (barrier.arrived == 0) return;
  int64_t present = barrier.arrived;
  if (barrier.expected == threads_in(cta)) {
    present += warp_size * std::ranges::count_if(cta.warps, &Warp::exited);
  }
  if (present >= barrier.expected) barrier = {.completions = barrier.completions + 1};
}

int warps_yet_to_arrive(const Cluster& cluster) {
  int missing = 0;
  for (const Cta& cta : cluster.ctas) {
    for (const Warp& warp : cta.warps) {
      if (!warp.exited() && warp.cluster_arrivals <= cluster.barrier_completions) ++missing;
    }
  }
  return missing;
}

void release_if_complete(Cluster& cluster) {
  if (warps_yet_to_arrive(cluster) == 0) ++cluster.barrier_completions;
}

/// The operands of `bar.red`.
struct Vote {
  enum class Kind : uint8_t { any, all, count };

  Kind kind;
  Operand result;
  Operand predicate{};

  /// "All" counts those against, so that threads which have exited have no say.
  int tally_of(const Warp& warp) const {
    const LaneMask votes = warp.read_predicate(predicate);
    return std::popcount((kind == Kind::all ? ~votes : votes) & warp.active());
  }
  uint32_t outcome(int tally) const {
    if (kind == Kind::count) return tally;
    return (tally > 0) == (kind == Kind::any) ? 1 : 0;
  }
};

void arrive_at_named_barrier(Warp& warp, uint64_t id, uint64_t threads, bool waits,
                             const std::optional<Vote>& vote) {
  Cta& cta = warp.cta();
  if (id >= cta.barriers.size())
    fault(warp.origin(), fmt::format("barrier ids are 0 to 15, not {}", id));
  if (threads == 0 || threads % warp_size != 0 || std::cmp_greater(threads, threads_in(cta))) {
    fault(warp.origin(),
          fmt::format("a barrier's thread count has to be a multiple of 32 up to {}, not {}",
                      threads_in(cta), threads));
  }
  NamedBarrier& barrier = cta.barriers[id];
  if (barrier.arrived != 0 && std::cmp_not_equal(barrier.expected, threads)) {
    fault(warp.origin(),
          fmt::format("barrier {} is in use for {} threads, and this arrival says {}", id,
                      barrier.expected, threads),
          Failure::barrier_misuse);
  }
  const uint32_t own = 1U << warp.index();
  if ((barrier.warps & own) != 0) {
    fault(warp.origin(),
          fmt::format("this warp arrives at barrier {} again before the others have come", id),
          Failure::barrier_misuse);
  }
  barrier.warps |= own;
  if (warp.observer) warp.observer->arrive(id, barrier.arrived == 0);
  barrier.expected = static_cast<int>(threads);
  barrier.arrived += warp_size;
  if (vote) {
    if (!barrier.tally) barrier.tally = std::make_shared<int>(0);
    *barrier.tally += vote->tally_of(warp);
  }
  if (waits) {
    warp.wait(
        [&warp, &barrier, vote, lanes = warp.active(), before = barrier] {
          if (barrier.completions == before.completions) return false;
          if (vote && vote->result.kind != Operand::Kind::sink) {
            for_each_lane(lanes, [&](int lane) {
              warp.row(vote->result)[lane] = vote->outcome(*before.tally);
            });
          }
          if (warp.observer) warp.observer->pass();
          return true;
        },
        [&barrier, id] {
          return fmt::format("barrier {}, at which {} of {} threads have arrived", id,
                             barrier.arrived, barrier.expected);
        });
  }
  release_if_complete(cta, barrier);
  vote ? warp.note_vote(id) : warp.note_effect();
}

Action decode_named_barrier(Decoder& d) {
  d.accept("cta");
  enum class Form : uint8_t { sync, arrive, reduce };
  const auto form = static_cast<Form>(d.require_one_of({"sync", "arrive", "red"}));
  const bool waits = form != Form::arrive;
  d.ordering(Order::acq_rel, Scope::cta);
  std::optional<Vote> vote;
  if (form == Form::reduce) {
    const auto kind = static_cast<Vote::Kind>(d.require_one_of({"or", "and", "popc"}));
    const bool counts = kind == Vote::Kind::count;
    d.require(counts ? "u32" : "pred");
    vote = {kind, d.destination(counts ? word_type : predicate_type)};
  }
  const Operand id = d.source(word_type);
  std::optional<Operand> count;
  if (d.operands_left() > (vote ? 1 : 0) || !waits) count = d.source(word_type);
  if (vote) vote->predicate = d.source(predicate_type);
  return [=](Warp& warp) {
    const uint64_t threads = count ? warp.read_uniform(*count) : threads_in(warp.cta());
    arrive_at_named_barrier(warp, warp.read_uniform(id), threads, waits, vote);
  };
}

void arrive_at_cluster_barrier(Warp& warp) {
  if (warp.cluster_arrivals++ != warp.cluster_waits) {
    fault(warp.origin(), "it arrives at the cluster barrier again without having waited",
          Failure::barrier_misuse);
  }
  if (warp.observer) warp.observer->arrive_at_cluster();
  release_if_complete(warp.cta().cluster);
  warp.note_effect();
}

void wait_at_cluster_barrier(Warp& warp) {
  const Cluster& cluster = warp.cta().cluster;
  warp.wait(
      [&warp, &cluster, turn = warp.cluster_waits++] {
        if (cluster.barrier_completions <= turn) return false;
        if (warp.observer) warp.observer->pass_cluster();
        return true;
      },
      [&cluster] {
        return fmt::format("the cluster barrier, at which {} warps have yet to arrive",
                           warps_yet_to_arrive(cluster));
      });
  warp.note_effect();
}

Action decode_barrier(Decoder& d) {
  if (d.accept("warp")) {
    d.require("sync");
    d.gather_members();
    return do_nothing;
  }
  d.accept("aligned");
  d.gather_warp();
  if (!d.accept("cluster")) return decode_named_barrier(d);
  const bool waits = d.require_one_of({"wait", "arrive"}) == 0;
  d.ordering(waits ? Order::acquire : Order::release, Scope::cluster);
  return waits ? wait_at_cluster_barrier : arrive_at_cluster_barrier;
}

/// The registers that each thread starts with, or 0 where the assembler ignores setmaxnreg.
int registers_at_entry(const Program& program) {
  // An SM deals its warps to four schedulers, each with this many registers for a lane.
  constexpr int registers_of_scheduler = 512;
  const int asked = (program.max_registers + 7) / 8 * 8;
  const int threads = std::max(program.required_threads, program.max_threads);
  if (threads == 0 || program.min_ctas_per_sm == 0) return asked;
  const int64_t warps = (int64_t{threads} + warp_size - 1) / warp_size * program.min_ctas_per_sm;
  const auto room = static_cast<int>(registers_of_scheduler / ((warps + 3) / 4) / 8 * 8);
  return std::min(room, asked != 0 ? asked : 256);
}

Action decode_set_registers(Decoder& d) {
  d.require("sync", "aligned", "u32");
  d.gather_warp();
  const bool grows = d.require_one_of({"inc", "dec"}) == 0;
  const auto wanted = static_cast<int>(d.immediate(24, 256));
  if (wanted % 8 != 0) d.refuse(fmt::format("the count has to be a multiple of 8, not {}", wanted));
  return [=](Warp& warp) {
    Cta& cta = warp.cta();
    const int held =
        warp.register_budget != 0 ? warp.register_budget : registers_at_entry(cta.program());
    if (held == 0) return;
    if (grows ? wanted < held : wanted > held) {
      fault(warp.origin(), fmt::format("it cannot {} its registers from {} to {}",
                                       grows ? "raise" : "lower", held, wanted));
    }
    warp.register_budget = wanted;
    warp.note_effect();
    const int extra = wanted - held;
    warp.wait(
        [&cta, extra] {
          if (extra > cta.spare_registers) return false;
          cta.spare_registers -= extra;
          return true;
        },
        [&cta, held, wanted] {
          return fmt::format("registers, to go from {} to {}: the block's pool has {} for one warp",
                             held, wanted, cta.spare_registers);
        });
  };
}

}  // namespace

void release_barriers(Cta& cta) {
  for (NamedBarrier& barrier : cta.barriers) release_if_complete(cta, barrier);
  release_if_complete(cta.cluster);
}

Action decode_barrier_op(Decoder& d) {
  if (d.opcode() == "bar" || d.opcode() == "barrier") return decode_barrier(d);
  if (d.opcode() == "setmaxnreg") return decode_set_registers(d);
  return {};
}

}  // namespace inlay::emulator
