// Warpgroups start with equal shares of the SM's registers. Those that ask for a count get it, and
// the others split the rest. ptxas checks none of this: a sum that is too large hangs the CTA,
// and an accumulator that does not fit spills.
#include "inlay/compiler/analysis/plainness.h"
#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/passes/passes.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

bool runs_on(Operation* op, int64_t warpgroup) {
  for (auto role = op->getParentOfType<RoleOp>(); role; role = role->getParentOfType<RoleOp>()) {
    if (!role.includes(warpgroup)) return false;
  }
  return true;
}

// The role that asks for each warpgroup's registers, if one does.
FailureOr<SmallVector<RoleOp>> find_requests(KernelOp kernel, int64_t warpgroups) {
  SmallVector<RoleOp> requests(warpgroups);
  const WalkResult result = kernel.walk([&](RoleOp role) -> WalkResult {
    for (auto [warpgroup, request] : llvm::enumerate(requests)) {
      if (!role.getRegisters() || !role.includes(static_cast<int64_t>(warpgroup))) continue;
      if (request && request.getRegisters() != role.getRegisters()) {
        return reject(role, "warpgroup {} asks for {} registers here and for {} at {}", warpgroup,
                      *role.getRegisters(), *request.getRegisters(), line_of(request.getLoc()));
      }
      request = role;
    }
    return success();
  });
  if (result.wasInterrupted()) return failure();
  return requests;
}

FailureOr<SmallVector<int64_t>> share_out(ArrayRef<RoleOp> requests) {
  const int64_t warpgroups = std::ssize(requests);
  const int64_t entry = Target::entry_registers(warpgroups);
  const int64_t free_warpgroups = llvm::count(requests, RoleOp());
  // With one or two warpgroups each already has all that a thread can use.
  if (entry == Target::max_registers || free_warpgroups == warpgroups) {
    return SmallVector<int64_t>(warpgroups, entry);
  }
  SmallVector<int64_t> budgets = llvm::map_to_vector(requests, [](RoleOp request) {
    return request ? request.getRegistersAttr().getInt() : Target::min_registers;
  });
  const int64_t need = llvm::sum_of(budgets);
  const int64_t pool = entry * warpgroups;
  if (need > pool) {
    const RoleOp largest = requests[llvm::max_element(budgets) - budgets.begin()];
    return reject_overflow(
        largest, Resource::registers, need, pool,
        fmt::format("the warpgroups need {} = {} registers a thread, and {} warpgroups share {}",
                    fmt::join(budgets, " + "), need, warpgroups, pool));
  }
  for (auto [budget, request] : llvm::zip(budgets, requests)) {
    if (request) continue;
    const int64_t spare = (pool - need) / free_warpgroups;
    budget = std::min(budget + spare, Target::max_registers) / Target::register_step *
             Target::register_step;
  }
  return budgets;
}

std::string describe_spread(Operation* op) {
  auto kernel = op->getParentOfType<KernelOp>();
  if (!kernel.getWidth()) return "; the kernel is not plain, so each tile is in one warpgroup";
  return fmt::format(
      "; the tiles span {} of up to {} warpgroups, which share a product by bands of 64 rows or "
      "columns, so use smaller tiles{}",
      kernel.program_width(), max_program_width,
      kernel.getOps<OverridePlanOp>().empty() ? "" : " or another override_plan");
}

class PressureCheck {
 public:
  PressureCheck(int64_t warpgroup, int64_t budget, int64_t entry)
      : warpgroup_(warpgroup), budget_(budget), entry_(entry) {}

  // `held` counts the accumulators that are alive around the block.
  LogicalResult run(Block& block, int64_t held) {
    for (Operation& op : block) {
      if (auto role = dyn_cast<RoleOp>(op); role && !role.includes(warpgroup_)) continue;
      if (auto alloc = dyn_cast<AllocOp>(op); alloc && is_accumulator_in_use(alloc)) {
        held += registers_of(alloc);
        if (failed(check(&op, "accumulators and wgmma", held + Target::wgmma_spare_registers,
                         budget_))) {
          return failure();
        }
      }
      if (auto end = dyn_cast<ReleaseOp>(op)) held -= registers_of(end.getRef());
      if (failed(check_op(&op))) return failure();
      for (Region& region : op.getRegions()) {
        if (!region.empty() && failed(run(region.front(), held))) return failure();
      }
    }
    return success();
  }

 private:
  static layout::AccumulatorSplit split_of(Value accumulator) {
    const View view(accumulator);
    const ArrayRef<int64_t> shape = view.root_type().getShape();
    return {shape[0], shape[1], width_at(view.root)};
  }

  static int64_t registers_of(Value accumulator) {
    const RefType type = ref_type(accumulator);
    const auto [down, across] = split_of(accumulator);
    return registers_for(type.getShape(), type.getElementType(), down * across);
  }

  bool is_accumulator_in_use(AllocOp alloc) const {
    return alloc.getType().getSpace() == Space::accumulator &&
           llvm::any_of(accesses_of(alloc), [this](OpOperand* access) {
             return !isa<StoreOp>(access->getOwner()) && runs_on(access->getOwner(), warpgroup_);
           });
  }

  LogicalResult check_op(Operation* op) const {
    if (auto wgmma = dyn_cast<WgmmaOp>(op)) {
      // One instruction's registers have to fit the count at launch, whatever is traded later.
      const int64_t columns =
          wgmma.getAccumulator().getType().getShape()[1] / split_of(wgmma.getAccumulator()).across;
      return check(op, "the operands of one wgmma, at launch,",
                   columns / 2 + Target::wgmma_spare_registers, entry_);
    }
    // An iota is remade where it is used, and a broadcast repeats the registers of its source.
    if (!isa<LoadOp, GatherOp, ReceiveOp, RearrangeOp>(op)) return success();
    const Type type = op->getResult(0).getType();
    if (auto move = dyn_cast<RearrangeOp>(op);
        move &&
        ShapedType::getNumElements(shape_of(type)) > move.getSource().getType().getNumElements())
      return success();
    const int64_t need = registers_for(shape_of(type), getElementTypeOrSelf(type), width_at(op));
    return need <= budget_ ? success()
                           : check(op, "the elements of " + describe(type), need, budget_);
  }

  LogicalResult check(Operation* op, const std::string& what, int64_t need, int64_t limit) const {
    if (need <= limit) return success();
    return reject_overflow(op, Resource::registers, need, limit,
                           fmt::format("{} need {} registers a thread and warpgroup {} has {}{}",
                                       what, need, warpgroup_, limit, describe_spread(op)));
  }

  int64_t warpgroup_;
  int64_t budget_;
  int64_t entry_;
};

}  // namespace

LogicalResult budget_registers(KernelOp kernel) {
  const int64_t warpgroups = kernel.axis_size(Level::warpgroup);
  const int64_t entry = kernel.entry_registers();
  // A plain kernel's plan has shared them out already.
  if (kernel.warpgroups() != warpgroups)
    return PressureCheck(0, program_registers(kernel), entry).run(*kernel.getBody(), 0);
  const FailureOr<SmallVector<RoleOp>> requests = find_requests(kernel, warpgroups);
  if (failed(requests)) return failure();
  const FailureOr<SmallVector<int64_t>> budgets = share_out(*requests);
  if (failed(budgets)) return failure();
  for (const int64_t warpgroup : llvm::seq(warpgroups)) {
    if (failed(PressureCheck(warpgroup, (*budgets)[warpgroup], entry).run(*kernel.getBody(), 0))) {
      return failure();
    }
  }
  if (llvm::count(*budgets, entry) != warpgroups) kernel.setRegisters(*budgets);
  return success();
}

}  // namespace inlay::ir
