#include "inlay/compiler/analysis/wgmma_operand.h"

#include "inlay/compiler/analysis/tiles.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {

std::string WgmmaOperand::broken_form() const {
  const Type element = type.getElementType();
  if (type.getSpace() != Space::shared || type.rank() != 2 || !is_wgmma_type(element)) {
    return fmt::format(
        "must be a matrix of f16, bf16, tf32 or an 8-bit type in shared memory, not {} {}",
        stringifySpace(type.getSpace()).str(), describe_ref(ref));
  }
  if (type.getSwizzle() == 0) return "must be allocated with a swizzle; find_swizzle picks one";
  if (*llvm::min_element(view.root_dims) != columns() - 1) {
    return "must span the last two dimensions of its buffer";
  }
  if (!is_k_major() && !Target::wgmma_transposes(storage_bits(element))) {
    return fmt::format("must have k along the rows of its buffer, since it is {}",
                       describe_ref(ref));
  }
  return {};
}

std::string WgmmaOperand::broken_start(Facts& facts) const {
  const int64_t rows = view.root_type().getShape()[columns() - 1];
  if (!view.start_fact(columns() - 1, facts).is_multiple_of(layout::swizzle_rows) ||
      (view.row_dims > 1 && rows % layout::swizzle_rows != 0)) {
    return "must start at a multiple of 8 rows of its buffer";
  }
  const int64_t panel = view.shared_layout().panel_columns();
  if (fixed_step(facts) || view.start_fact(columns(), facts).is_multiple_of(panel)) return {};
  return fmt::format("must start at a multiple of {} columns of its buffer, whose swizzle is {}",
                     panel, type.getSwizzle());
}

std::optional<int64_t> WgmmaOperand::fixed_step(Facts& facts) const {
  const Fact column = view.start_fact(columns(), facts);
  const int64_t depth = Target::wgmma_depth(storage_bits(type.getElementType()));
  if (is_k_major() && column.min == column.max && column.is_multiple_of(depth)) return column.min;
  return std::nullopt;
}

bool may_outlast_trip(WgmmaOp wgmma) {
  if (!wgmma.has_a_in_registers()) return true;
  auto loop = dyn_cast<scf::ForOp>(wgmma->getParentOp());
  if (!loop) return false;
  const auto waits = loop.getOps<WgmmaWaitOp>();
  const auto full = llvm::find_if(waits, [](WgmmaWaitOp wait) { return wait.getPending() == 0; });
  const auto follows_wait = [&](Value leaf) {
    auto load = leaf.getDefiningOp<LoadOp>();
    return load && load.getRef().getType().getSpace() == Space::accumulator &&
           load->getBlock() == loop.getBody() && (*full)->isBeforeInBlock(load);
  };
  return full != waits.end() && llvm::any_of(leaves_of(wgmma.getA()), follows_wait);
}

}  // namespace inlay::ir
