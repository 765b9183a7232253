// The language promises that a warpgroup is one sequential thread. In truth it is four warps that
// drift apart, one leader thread that talks to TMA and the semaphores, and tensor cores that run
// behind. A forward dataflow tracks, buffer by buffer, what has not yet been ordered, and this pass
// inserts a barrier, a proxy fence or a wait just where the next op depends on it.
#include "llvm/ADT/SmallBitVector.h"

#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/ir/hardware.h"
#include "inlay/compiler/passes/passes.h"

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

  Roots
      unfenced;  // Accessed by threads, in conflict with TMA or wgmma, since the last proxy fence.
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
      if (wgmma.has_a_in_registers()) roots_.insert({wgmma, root_count_++});
    });
    share_roots(kernel);
    global_ = shared_ = async_read_ = async_written_ = Roots(root_count_);
    for (auto [op, root] : roots_) {
      if (!isa<WgmmaOp>(op)) describe_root(op->getResult(0), root);
    }
  }

  void run(KernelOp kernel) {
    kernel.walk([this](Operation* op) {
      if (isa<AwaitOp, ClaimOp>(op)) follow(op);
    });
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
      const bool is_copy = isa<CopyInOp, CopyOutOp>(access->getOwner());
      if (is_copy && access->getOperandNumber() == 1) {
        async_written_.set(root);
      } else if (is_copy || isa<WgmmaOp>(access->getOwner())) {
        async_read_.set(root);
      }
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

  unsigned root_of(Value ref) const { return roots_.lookup(View(ref).root); }

  unsigned a_root_of(WgmmaOp wgmma) const {
    return wgmma.has_a_in_registers() ? roots_.lookup(wgmma) : root_of(wgmma.getA());
  }

  void visit(Block& block, Pending& pending) {
    for (Operation& op : llvm::make_early_inc_range(block)) {
      if (isa<scf::ForOp, RepeatOp>(op)) {
        visit_loop(&op, pending);
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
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

  // Remembering each loop's fixed point keeps nested loops from costing exponential time.
  void visit_loop(Operation* loop, Pending& pending) {
    std::optional<Pending> settled;
    if (const auto found = loop_states_.find(loop); found != loop_states_.end()) {
      settled = found->second;
      pending.merge(*settled);
    }
    while (settled != pending) {
      settled = pending;
      visit(loop->getRegion(0).front(), pending);
      pending.merge(*settled);
    }
    loop_states_.insert_or_assign(loop, pending);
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

  static bool is_busy(unsigned root, const Pending& pending) {
    return pending.read[root] || pending.written[root];
  }

  void prepare_access(unsigned root, bool writes, Pending& pending) {
    if (!global_[root] && !shared_[root]) return retire_wgmma(root, pending);
    sync_if((writes ? is_busy(root, pending) : pending.written[root]) ||
                (global_[root] && pending.leader_acquired_global) ||
                (shared_[root] && writes && pending.leader_freed_shared),
            pending);
  }

  // Inserts, before `op`, what it needs.
  void prepare(Operation* op, Pending& pending) {
    TypeSwitch<Operation*>(op)
        .Case<LoadOp, GatherOp>(
            [&](auto load) { prepare_access(root_of(load.getRef()), false, pending); })
        .Case<StoreOp, ScatterOp, AtomicOp>(
            [&](auto store) { prepare_access(root_of(store.getRef()), true, pending); })
        .Case([&](WgmmaOp wgmma) {
          if (wgmma.has_a_in_registers()) retire_wgmma(a_root_of(wgmma), pending);
          sync_if(pending.written[a_root_of(wgmma)] || pending.written[root_of(wgmma.getB())],
                  pending);
        })
        .Case<CopyInOp, CopyOutOp>([&](auto copy) {
          sync_if(pending.written[root_of(copy.getSource())] ||
                      is_busy(root_of(copy.getTarget()), pending) ||
                      (isa<CopyInOp>(op) && pending.saw_phase),
                  pending);
        })
        .Case([&](ThreadCopyOp copy) {
          prepare_access(root_of(copy.getSource()), false, pending);
          prepare_access(root_of(copy.getTarget()), true, pending);
        })
        .Case<ExpectOp, DeliverOp, DrawOp, SignalOp>([&](auto) {
          sync_if(pending.read.any() || pending.written.any() || pending.saw_phase, pending);
        })
        .Case<ArriveOp, SyncOp>([&](auto) { fence(pending); })
        .Case([&](ReleaseOp release) {
          const unsigned root = root_of(release.getRef());
          retire_wgmma(root, pending);
          if (pending.copying_out[root]) insert<CopyOutWaitOp>(pending, 0, /*reads_only=*/true);
        });
  }

  void apply_access(unsigned root, bool writes, Pending& pending) const {
    if (!global_[root] && !shared_[root]) return;
    (writes ? pending.written : pending.read).set(root);
    if (async_written_[root] || (writes && async_read_[root])) pending.unfenced.set(root);
  }

  // Records what `op` leaves pending, and what it settles.
  void apply(Operation* op, Pending& pending) const {
    TypeSwitch<Operation*>(op)
        .Case<LoadOp, GatherOp>(
            [&](auto load) { apply_access(root_of(load.getRef()), false, pending); })
        .Case<StoreOp, ScatterOp, AtomicOp>(
            [&](auto store) { apply_access(root_of(store.getRef()), true, pending); })
        .Case([&](ThreadCopyOp copy) {
          apply_access(root_of(copy.getSource()), false, pending);
          apply_access(root_of(copy.getTarget()), true, pending);
        })
        .Case([&](WgmmaOp wgmma) {
          for (int64_t& age : pending.wgmma_age) {
            if (age < hardware::max_pending_groups) ++age;
          }
          for (const unsigned root :
               {root_of(wgmma.getAccumulator()), a_root_of(wgmma), root_of(wgmma.getB())}) {
            pending.wgmma_age[root] = 0;
          }
        })
        .Case([&](WgmmaWaitOp wait) {
          // Each warp waits for its own share, so the reads end like ordinary ones: at a barrier.
          for (auto [root, age] : llvm::enumerate(pending.wgmma_age)) {
            if (age != retired && shared_[root]) pending.read.set(root);
            if (age >= wait.getPendingAttr().getInt()) age = retired;
          }
        })
        .Case([&](CopyOutOp copy) { pending.copying_out.set(root_of(copy.getSource())); })
        .Case([&](CopyOutWaitOp wait) {
          if (wait.getPending() == 0) pending.copying_out.reset();
          pending.leader_freed_shared = true;
          pending.leader_acquired_global |= !wait.getReadsOnly();
        })
        .Case([&](WaitOp) { pending.saw_phase = true; })
        .Case([&](ProxyFenceOp fence) {
          pending.unfenced.reset(fence.getSpace() == Space::shared ? shared_ : global_);
        })
        .Case([&](SyncOp) {
          pending.read.reset();
          pending.written.reset();
          pending.saw_phase = pending.leader_freed_shared = pending.leader_acquired_global = false;
        });
  }

  ImplicitLocOpBuilder builder_;
  DenseMap<Operation*, unsigned> roots_;
  unsigned root_count_ = 1;  // Variables need no order, and all are root 0.
  Roots global_;
  Roots shared_;
  Roots async_read_;
  Roots async_written_;
  DenseMap<Operation*, Pending> loop_states_;
};

}  // namespace

LogicalResult order_accesses(KernelOp kernel) {
  Orderer(kernel).run(kernel);
  kernel.walk([](ReleaseOp release) { release.erase(); });
  // The end of the launch completes the writes, so a block has to stay only for the reads.
  Block& body = *kernel.getBody();
  if (auto last = body.empty() ? CopyOutWaitOp() : dyn_cast<CopyOutWaitOp>(body.back())) {
    last.setReadsOnly(true);
  }
  return success();
}

}  // namespace inlay::ir
