// Each warp of a warpgroup arrives by itself, so that none has to wait for the others. A barrier
// with such arrivals therefore counts four for each of the author's, and a copy stands for four.
#include "inlay/compiler/lowering/barriers.h"

namespace inlay::ir {
namespace {

int64_t hardware_arrivals(const Emitter& b, Value barrier) {
  return b.arrived_on.lookup_or(View(barrier).root, 1);
}

// Runs `instruction` in one thread with the address of each barrier. Arrays that are set up
// together go to different warps, since a short kernel feels this.
void for_each_barrier(Emitter& b, Operation* op, const std::string& instruction) {
  const Value barriers = op->getOperand(0);
  const Value first = b.shared_address(barriers);
  const int64_t bytes = barriers.getDefiningOp<AllocOp>().shared_layout().bytes();
  const auto before = llvm::make_range(op->getBlock()->begin(), op->getIterator());
  const int64_t warp =
      llvm::count_if(before, llvm::IsaPred<InitBarriersOp>) % (layout::warps_per_warpgroup - 1);
  b.when(b.eq(b.thread.index, 32 * warp), [&] {
    for (int64_t offset = 0; offset < bytes; offset += sizeof(uint64_t)) {
      b.ptx(instruction, b.add(first, offset));
    }
  });
}

std::string wait_instruction(const Emitter& b, Value barrier, const char* how = "try_wait") {
  const bool is_for_peer =
      b.launch.cluster_size > 1 && (b.shares_memory || b.drawn_to.contains(View(barrier).root));
  return fmt::format("mbarrier.{}.parity{}.shared::cta.b64", how,
                     is_for_peer ? ".acquire.cluster" : "");
}

Value place_in_team(Emitter& b) { return b.udiv(b.thread.warp, layout::warps_per_warpgroup); }

// A warpgroup and the one before it meet at a named barrier. The CTA and the teams have the first
// three.
void meet_for_turn(Emitter& b, const char* how, Value condition, Value taker) {
  b.ptx_if(condition, fmt::format("bar.{} $0, {};", how, 2 * layout::warpgroup_size),
           b.add(taker, 3));
}

}  // namespace

// The barrier of the CTA or cluster that follows publishes them, to TMA too.
void lower(Emitter& b, InitBarriersOp op) {
  auto alloc = op.getBarriers().getDefiningOp<AllocOp>();
  const int64_t count = alloc.getArrivalsAttr().getInt() * hardware_arrivals(b, alloc);
  for_each_barrier(b, op, fmt::format("mbarrier.init.shared::cta.b64 [$0], {};", count));
}

void lower(Emitter& b, InvalidateBarriersOp op) {
  for_each_barrier(b, op, "mbarrier.inval.shared::cta.b64 [$0];");
}

void lower(Emitter& b, ArriveOp op) {
  const Value barrier = b.shared_address(op.getBarrier());
  b.ptx("bar.warp.sync -1;");
  if (!op.getBlock()) {
    b.ptx_if(b.thread.leads_warp, "mbarrier.arrive.shared::cta.b64 _, [$0];", barrier);
    return;
  }
  const Value remote = b.in_block(barrier, b.resize(b.scalar(op.getBlock()), 32));
  b.ptx_if(b.thread.leads_warp,
           fmt::format("mbarrier.arrive{}.shared::cluster.b64 _, [$0];",
                       b.shares_memory ? ".release.cluster" : ""),
           remote);
}

void lower(Emitter& b, ExpectOp op) {
  const Value barrier = b.shared_address(op.getBarrier());
  b.ptx_if(b.thread.leads_warpgroup, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;",
           {barrier, b.scalar(op.getBytes())});
  if (const int64_t rest = hardware_arrivals(b, op.getBarrier()) - 1; rest > 0) {
    b.ptx_if(b.thread.leads_warpgroup,
             fmt::format("mbarrier.arrive.shared::cta.b64 _, [$0], {};", rest), barrier);
  }
}

// Counting bytes releases nothing by itself.
void lower(Emitter& b, DeliverOp op) {
  b.ptx_if(b.thread.leads_warpgroup, "fence.acq_rel.cta;");
  const auto count = [&](const char* level, Value barrier) {
    b.ptx_if(b.thread.leads_warpgroup,
             fmt::format("mbarrier.complete_tx.relaxed.{0}.shared::{0}.b64 [$0], {1};", level,
                         op.getBytes()),
             barrier);
  };
  const Value barrier = b.shared_address(op.getBarrier());
  if (!op.getToOthers()) return count("cta", barrier);
  const int ctas = b.launch.cluster_size;
  for (const int step : llvm::seq(1, ctas)) {
    const Value other = b.urem(b.add(b.special_register("ctaid.x"), step), ctas);
    count("cluster", b.in_block(barrier, other));
  }
}

void hand_to_cluster(Emitter& b, Value word, Value slot, Value barrier, bool is_local) {
  const bool is_alone = is_local || b.launch.cluster_size == 1;
  const char* level = is_alone ? "cta" : "cluster";
  for (const int cta : llvm::seq(is_alone ? 1 : b.launch.cluster_size)) {
    const auto address = [&](Value ref) {
      const Value own = b.shared_address(ref);
      return is_alone ? own : b.in_block(own, b.int32(cta));
    };
    b.ptx_if(b.thread.leads_warpgroup, fmt::format("st.shared::{}.b32 [$0], $1;", level),
             {address(slot), word});
    b.ptx_if(b.thread.leads_warpgroup,
             fmt::format("mbarrier.arrive.release.{0}.shared::{0}.b64 _, [$0], {1};", level,
                         hardware_arrivals(b, barrier)),
             address(barrier));
  }
}

void lower(Emitter& b, WaitOp op) {
  b.ptx(fmt::format("{{ .reg .pred done; retry: {} done, [$0], $1; @!done bra retry; }}",
                    wait_instruction(b, op.getBarrier())),
        {b.shared_address(op.getBarrier()), b.scalar(op.getParity())});
}

Value try_wait(Emitter& b, WaitOp op, Value suspend_ns) {
  SmallVector<Value> operands{b.shared_address(op.getBarrier()), b.scalar(op.getParity())};
  if (suspend_ns) operands.push_back(suspend_ns);
  return b.ptx_value(fmt::format("{} $0, [$1], $2{};", wait_instruction(b, op.getBarrier()),
                                 suspend_ns ? ", $3" : ""),
                     operands, b.getI1Type());
}

// The warps look at different times, and have to agree.
void lower(Emitter& b, TestOp op) {
  const Value has_ended =
      b.ptx_value(wait_instruction(b, op.getBarrier(), "test_wait") + " $0, [$1], $2;",
                  {b.shared_address(op.getBarrier()), b.scalar(op.getParity())}, b.getI1Type());
  b.define(op, b.negate(any_in_warpgroup(b, b.negate(has_ended))));
}

// A barrier's number that is not a constant makes ptxas reserve all 16, which limits the CTAs on
// an SM.
void sync_warpgroup(Emitter& b) {
  if (b.launch.threads == b.team.threads()) return sync_cta(b);
  b.ptx(fmt::format("bar.sync $0, {};", b.team.threads()), b.team.barrier);
}

void sync_cta(Emitter& b) { b.ptx("bar.sync 0;"); }

Value any_in_warpgroup(Emitter& b, Value condition) {
  const Value any = b.ptx_value(fmt::format("bar.red.or.pred $0, $1, {}, $2;", b.team.threads()),
                                {b.team.barrier, condition}, b.getI1Type());
  // The vote shows ptxas that a warp agrees. A branch on the barrier's own result can cost the
  // whole kernel its uniform registers.
  return b.ptx_value("vote.sync.any.pred $0, $1, -1;", any, b.getI1Type());
}

void lower(Emitter& b, SyncOp op) {
  if (op.getTeam() == Team::warpgroup || b.team.is_apart) {
    sync_warpgroup(b);
  } else if (op.getTeam() == Team::cluster && b.launch.cluster_size > 1) {
    b.ptx("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;");
  } else {
    sync_cta(b);
  }
}

void lower(Emitter& b, TakeTurnOp op) {
  const Value own = place_in_team(b);
  meet_for_turn(b, "sync", op.getOnlyFirst() ? b.eq(own, 0) : b.truth(true), own);
}

void lower(Emitter& b, PassTurnOp op) {
  const Value own = place_in_team(b);
  const Value is_last = b.eq(own, b.team.width - 1);
  meet_for_turn(b, "arrive", op.getOnlyLast() ? is_last : b.truth(true),
                b.select(is_last, b.int32(0), b.add(own, 1)));
}

void lower(Emitter& b, ProxyFenceOp op) {
  const char* shared = b.shares_memory ? "shared::cluster" : "shared::cta";
  b.ptx(fmt::format("fence.proxy.async.{};", op.getSpace() == Space::shared ? shared : "global"));
}

}  // namespace inlay::ir
