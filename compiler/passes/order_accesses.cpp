// The language promises that a warpgroup is one sequential thread. In truth it is four warps that
// drift apart, one leader thread that talks to TMA and the semaphores, and tensor cores that run
// behind. A forward dataflow tracks, buffer by buffer, what has not yet been ordered, and this pass
// inserts a barrier, a proxy fence or a wait just where the next op depends on it.
#include "llvm/ADT/SmallBitVector.h"

#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/analysis/wgmma_operand.h"
#include "inlay/compiler/passes/passes.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

using Roots = llvm::SmallBitVector;

constexpr int64_t retired = INT64_MAX;

struct Pending {
  explicit Pending(unsigned roots)
      : read(roots),
        written(roots),
        unfenced(roots),
        copying_out(roots),
        wgmma_age(roots, retired) {}

  void merge(const Pending& other) {
    read |= other.read;
    written |= other.written;
    unfenced |= other.unfenced;
    copying_out |= other.copying_out;
    for (auto [age, other_age] : llvm::zip(wgmma_age, other.wgmma_age))
      age = std::min(age, other_age);
    saw_phase |= other.saw_phase;
    leader_freed_shared |= other.leader_freed_shared;
    leader_acquired_global |= other.leader_acquired_global;
  }

  bool operator==(const Pending&) const = default;

  // Since the last barrier of the warpgroup:
  Roots read;
  Roots written;
  // A slow warp would miss a barrier's phase for good if the leader let the next two pass.
  bool saw_phase = false;
  bool leader_freed_shared = false;
  bool leader_acquired_global = false;

  // Accessed by threads, in conflict with TMA or wgmma, since the last proxy fence.
  Roots unfenced;
  Roots copying_out;
  SmallVector<int64_t> wgmma_age;  // How many groups are newer than the last that used the root.
};

class Orderer {
 public:
  explicit Orderer(KernelOp kernel) : builder_(kernel.getLoc(), kernel.getContext()) {
    kernel.walk([this](Operation* op) {
      if (!isa<OperandOp, AllocOp>(op) || ref_type(op->getResult(0)).getSpace() == Space::variable)
        return;
      roots_.insert({op, root_count_++});
    });
    // A wgmma that reads registers has its own, which it must be done with when it runs again.
    kernel.walk([this](WgmmaOp wgmma) {
      if (!wgmma.has_a_in_registers()) return;
      roots_.insert({wgmma, root_count_++});
      from_registers_.push_back(wgmma);
    });
    share_roots(kernel);
    global_ = shared_ = async_read_ = async_written_ = Roots(root_count_);
    for (auto [op, root] : roots_) {
      if (!isa<WgmmaOp>(op)) describe_root(op->getResult(0), root);
    }
  }

  void run(KernelOp kernel) {
    kernel.walk([this](Operation* op) {
      if (effects_of(op).acquires == Who::leader) follow(op);
    });
    fence_after_gathers(kernel);
    Pending pending(root_count_);
    visit(*kernel.getBody(), pending);
  }

 private:
  // Operands that may be one tensor are ordered as one.
  void share_roots(KernelOp kernel) {
    for (OperandOp written : kernel.getOps<OperandOp>()) {
      for (const OperandOp other : written.in_place_operands()) {
        const unsigned kept = roots_.lookup(written);
        const unsigned merged = roots_.lookup(other);
        for (auto& [op, root] : roots_) root = root == merged ? kept : root;
      }
    }
  }

  void describe_root(Value ref, unsigned root) {
    global_[root] = ref_type(ref).getSpace() == Space::global;
    shared_[root] = ref_type(ref).getSpace() == Space::shared;
    for (OpOperand* access : accesses_of(ref)) {
      const Use use = use_of(access);
      if (use.is_async_proxy()) (use.writes ? async_written_ : async_read_).set(root);
    }
  }

  // Only the leader waits, so the others wait for it. Another SM's writes reach TMA only through
  // a fence after the acquire.
  void follow(Operation* acquire) {
    builder_.setInsertionPointAfter(acquire);
    builder_.setLoc(acquire->getLoc());
    if (global_.anyCommon(async_read_ | async_written_))
      ProxyFenceOp::create(builder_, Space::global);
    SyncOp::create(builder_, Team::warpgroup);
  }

  // `cp.async` lands by the generic proxy, after its threads have moved on. So whoever waits for it
  // has to fence: at once if a wgmma or a copy may read it, and else before it releases anything.
  void fence_after_gathers(KernelOp kernel) {
    DenseSet<Operation*> barriers;
    kernel.walk([&](GatherInOp copy) {
      const unsigned root = roots_.lookup(View(copy.getTarget()).root);
      Operation* barrier = View(copy.getBarrier()).root;
      if (async_read_[root]) barriers.insert(barrier);
      if (async_written_[root]) gathered_.try_emplace(barrier, root_count_).first->second.set(root);
    });
    kernel.walk([&](Operation* wait) {
      if (!isa<WaitOp, TestOp>(wait) || !barriers.contains(View(wait->getOperand(0)).root)) return;
      builder_.setInsertionPointAfter(wait);
      ProxyFenceOp::create(builder_, wait->getLoc(), Space::shared);
    });
  }

  unsigned root_of(const Use& use) const { return roots_.lookup(View(use.ref()).root); }

  void visit(Block& block, Pending& pending) {
    for (Operation& op : llvm::make_early_inc_range(block)) {
      if (isa<scf::ForOp, RepeatOp>(op)) {
        visit_loop(&op, pending);
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
        fence_before_release(branch, pending);
        Pending otherwise = pending;
        visit(*branch.thenBlock(), pending);
        if (Block* block = branch.elseBlock()) visit(*block, otherwise);
        pending.merge(otherwise);
      } else {
        builder_.setInsertionPoint(&op);
        builder_.setLoc(op.getLoc());
        prepare(&op, pending);
        apply(&op, pending);
      }
    }
  }

  // A fence inside the branch would leave the other path unfenced, and the next release to repeat
  // it.
  void fence_before_release(scf::IfOp branch, Pending& pending) {
    Operation* last = branch.thenYield()->getPrevNode();
    if (last == nullptr || !last->hasAttr(frees_stage)) return;
    builder_.setInsertionPoint(branch);
    builder_.setLoc(last->getLoc());
    fence(pending);
  }

  // Remembering each loop's fixed point keeps nested loops from costing exponential time.
  void visit_loop(Operation* loop, Pending& pending) {
    std::optional<Pending> settled;
    if (const auto found = loop_states_.find(loop); found != loop_states_.end()) {
      settled = found->second;
      pending.merge(*settled);
    }
    Pending last_trip = last_trips_.try_emplace(loop, root_count_).first->second;
    while (settled != pending) {
      settled = pending;
      visit(loop->getRegion(0).front(), pending);
      end_trip(loop, pending);
      if (loop->hasAttr(independent_trips)) {
        last_trips_.insert_or_assign(loop, last_trip = pending);
        for (Roots* roots : {&pending.read, &pending.written}) roots->reset(global_);
      }
      pending.merge(*settled);
    }
    loop_states_.insert_or_assign(loop, pending);
    pending.merge(last_trip);
  }

  void end_trip(Operation* loop, Pending& pending) {
    builder_.setInsertionPoint(loop->getRegion(0).front().getTerminator());
    for (WgmmaOp wgmma : llvm::reverse(from_registers_)) {
      if (!loop->isAncestor(wgmma) || (wgmma->getParentOp() == loop && may_outlast_trip(wgmma)))
        continue;
      builder_.setLoc(wgmma.getLoc());
      retire_wgmma(roots_.lookup(wgmma), pending);
    }
  }

  template <typename Op, typename... Args>
  void insert(Pending& pending, Args... args) {
    apply(Op::create(builder_, args...), pending);
  }

  void fence(Pending& pending) {
    if (pending.unfenced.anyCommon(shared_)) insert<ProxyFenceOp>(pending, Space::shared);
    if (pending.unfenced.anyCommon(global_)) insert<ProxyFenceOp>(pending, Space::global);
  }

  void sync_if(bool is_needed, Pending& pending) {
    if (!is_needed) return;
    fence(pending);
    insert<SyncOp>(pending, Team::warpgroup);
  }

  void retire_wgmma(unsigned root, Pending& pending) {
    if (pending.wgmma_age[root] != retired) insert<WgmmaWaitOp>(pending, pending.wgmma_age[root]);
  }

  void prepare_access(const Use& use, Work in_flight, Pending& pending) {
    if (!use.reads && !use.writes) return;
    const unsigned root = root_of(use);
    const bool conflicts = pending.written[root] || (use.writes && pending.read[root]);
    if (in_flight != Work::none) return sync_if(conflicts, pending);
    if (!global_[root] && !shared_[root]) return retire_wgmma(root, pending);
    sync_if(conflicts || (global_[root] && pending.leader_acquired_global) ||
                (shared_[root] && use.writes && pending.leader_freed_shared),
            pending);
  }

  // Inserts, before `op`, what it needs.
  void prepare(Operation* op, Pending& pending) {
    const Effects effects = effects_of(op);
    if (effects.in_flight == Work::wgmma) retire_wgmma(roots_.lookup(op), pending);
    // The threads start a gather themselves, where the leader starts any other copy.
    const Work started = isa<GatherInOp>(op) ? Work::none : effects.in_flight;
    for (const Use& use : effects.uses) prepare_access(use, started, pending);
    sync_if(started == Work::barrier && pending.saw_phase, pending);
    if (effects.releases == Who::warps) fence(pending);
    if (effects.releases == Who::leader)
      sync_if(pending.read.any() || pending.written.any() || pending.saw_phase, pending);
    // Any thread may do an atomic, and only the leader knows that a copy has finished.
    if (isa<AtomicOp>(op))
      sync_if(effects.releases != Who::nobody && pending.leader_acquired_global, pending);
    if (isa<ReleaseOp>(op)) {
      const unsigned root = root_of(effects.uses.front());
      retire_wgmma(root, pending);
      if (pending.copying_out[root]) insert<CopyOutWaitOp>(pending, 0, /*reads_only=*/true);
    }
  }

  void apply_access(const Use& use, Work in_flight, Pending& pending) const {
    if (!use.reads && !use.writes) return;
    const unsigned root = root_of(use);
    if (in_flight == Work::wgmma) pending.wgmma_age[root] = 0;
    if (in_flight == Work::copies && use.reads) pending.copying_out.set(root);
    if (in_flight != Work::none || (!global_[root] && !shared_[root])) return;
    (use.writes ? pending.written : pending.read).set(root);
    if (async_written_[root] || (use.writes && async_read_[root])) pending.unfenced.set(root);
  }

  // Records what `op` leaves pending, and what it settles.
  void apply(Operation* op, Pending& pending) const {
    const Effects effects = effects_of(op);
    if (effects.in_flight == Work::wgmma) {
      for (int64_t& age : pending.wgmma_age) age += age < Target::max_pending_groups ? 1 : 0;
      if (roots_.contains(op)) pending.wgmma_age[roots_.lookup(op)] = 0;
    }
    for (const Use& use : effects.uses) apply_access(use, effects.in_flight, pending);
    if (effects.fences) pending.unfenced.reset(effects.fences == Space::shared ? shared_ : global_);
    pending.saw_phase |= effects.waits_for == Work::barrier;
    if (isa<WaitOp, TestOp>(op)) {
      const auto landed = gathered_.find(View(op->getOperand(0)).root);
      if (landed != gathered_.end()) pending.unfenced |= landed->second;
    }
    if (effects.waits_for == Work::wgmma) {
      // Each warp waits for its own share, so the reads end like ordinary ones: at a barrier.
      for (auto [root, age] : llvm::enumerate(pending.wgmma_age)) {
        if (age != retired && shared_[root]) pending.read.set(root);
        if (std::cmp_greater_equal(age, effects.pending)) age = retired;
      }
    } else if (effects.waits_for == Work::copies) {
      if (effects.pending == 0) pending.copying_out.reset();
      pending.leader_freed_shared = true;
      pending.leader_acquired_global |= !effects.reads_only;
    } else if (effects.waits_for == Work::warps) {
      pending.read.reset();
      pending.written.reset();
      pending.saw_phase = pending.leader_freed_shared = pending.leader_acquired_global = false;
    }
  }

  ImplicitLocOpBuilder builder_;
  DenseMap<Operation*, unsigned> roots_;
  unsigned root_count_ = 1;  // Variables need no order, and all are root 0.
  SmallVector<WgmmaOp> from_registers_;
  Roots global_;
  Roots shared_;
  Roots async_read_;
  Roots async_written_;
  DenseMap<Operation*, Roots> gathered_;  // By barrier: what lands there, and TMA writes too.
  DenseMap<Operation*, Pending> loop_states_;
  DenseMap<Operation*, Pending> last_trips_;  // What a loop of independent trips leaves behind.
};

}  // namespace

LogicalResult order_accesses(KernelOp kernel) {
  Orderer(kernel).run(kernel);
  kernel.walk([](ReleaseOp release) { release.erase(); });
  // The end of the launch completes the writes, so a CTA has to stay only for the reads.
  Block& body = *kernel.getBody();
  if (auto last = body.empty() ? CopyOutWaitOp() : dyn_cast<CopyOutWaitOp>(body.back())) {
    last.setReadsOnly(true);
  }
  return success();
}

}  // namespace inlay::ir
