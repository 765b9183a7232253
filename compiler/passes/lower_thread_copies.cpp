// A copy by threads becomes loops over subtiles, each of which a warpgroup loads and then stores.
// The subtiles are disjoint, so they need none of the barriers that order-accesses would give them.
#include <bit>
#include <utility>

#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/ir/integer_builder.h"
#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

constexpr int64_t max_access_bits = 128;
constexpr int64_t max_registers_in_flight = 32;
// What a copy takes of a warpgroup whose budget does not say how much it can spare.
constexpr int64_t usual_registers_in_flight = 16;
constexpr int64_t most_overlapped_subtiles = 8;

class SubtileCopy {
 public:
  explicit SubtileCopy(ThreadCopyOp copy)
      : b_(copy.getLoc(), copy),
        is_load_(copy.getSource().getType().getSpace() == Space::global),
        global_(is_load_ ? copy.getSource() : copy.getTarget()),
        shared_(is_load_ ? copy.getTarget() : copy.getSource()),
        update_(copy.getUpdateAttr()),
        width_(width_at(copy)) {}

  void emit(std::optional<int64_t> budget, Facts& facts) {
    const int64_t registers =
        budget ? std::min<int64_t>(std::bit_floor<uint64_t>(*budget / 3), max_registers_in_flight)
               : usual_registers_in_flight;
    const SmallVector<int64_t> order = coalescing_order(global_);
    const Value global = b_.permute(global_, order);
    const int bits = storage_bits(ref_type(global).getElementType());
    // An atomic takes one element.
    run_ = update_ ? 1 : std::min(aligned_run(global, facts), max_access_bits / bits);
    const int64_t accesses = registers / std::max<int64_t>(run_ * bits / 32, 1);
    // Unrolled, a loop has more in flight than a tight budget was counted for.
    may_unroll_ = !budget || registers == max_registers_in_flight;
    subtile_elements_ = accesses * run_ * layout::warpgroup_size * width_;
    // Narrow loads take about as long to issue as to arrive, so a subtile is stored while the next
    // is on its way.
    if (is_load_ && run_ * bits < 32 && registers == max_registers_in_flight &&
        ShapedType::getNumElements(ref_type(shared_).getShape()) <=
            most_overlapped_subtiles * subtile_elements_) {
      subtile_elements_ /= 2;
      overlaps_ = true;
    }
    copy_in_subtiles(global, b_.permute(shared_, order));
    store_loaded();
  }

 private:
  void copy_in_subtiles(Value global, Value shared) {
    const ArrayRef<int64_t> shape = ref_type(shared).getShape();
    const int64_t elements = ShapedType::getNumElements(shape);
    if (elements <= subtile_elements_) return copy_subtile(global, shared);

    const int64_t dim = llvm::find_if(shape, [](int64_t size) { return size > 1; }) - shape.begin();
    const int64_t fitting = std::max<int64_t>(subtile_elements_ / (elements / shape[dim]), 1);
    const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(fitting));
    const auto copy_part = [&](Value start, int64_t size) {
      const Value part = b_.slice(global, dim, start, size);
      copy_in_subtiles(part, b_.slice(shared, dim, start, size));
    };
    if (overlaps_) {
      for (int64_t start = 0; start < shape[dim]; start += step)
        copy_part(b_.int64(start), std::min(step, shape[dim] - start));
      return;
    }
    const Value zero = b_.int64(0);
    const Value trips = b_.int64(shape[dim] / step);
    auto loop = scf::ForOp::create(b_, zero, trips, b_.int64(1));
    if (!may_unroll_) loop->setAttr(stays_rolled, b_.getUnitAttr());
    b_.setInsertionPointToStart(loop.getBody());
    copy_part(b_.mul(loop.getInductionVar(), step), step);
    b_.setInsertionPointAfter(loop);
    if (const int64_t rest = shape[dim] % step; rest > 0) {
      copy_part(b_.int64(shape[dim] - rest), rest);
    }
  }

  void copy_subtile(Value global, Value shared) {
    const RefType ref = ref_type(shared);
    Type type = ref.getElementType();
    if (ref.rank() > 0) {
      const auto spread = layout::RegisterLayout::coalesced(
          ref.getShape(), static_cast<int>(max_access_bits / run_), width_);
      type = RankedTensorType::get(ref.getShape(), type, LayoutAttr::get(b_.getContext(), spread));
    }
    const Value subtile = LoadOp::create(b_, type, is_load_ ? global : shared);
    if (update_) {
      ThreadReduceOp::create(b_, subtile, global, update_);
      return;
    }
    store_loaded();
    loaded_ = {subtile, is_load_ ? shared : global};
    if (!overlaps_) store_loaded();
  }

  void store_loaded() {
    const auto [subtile, target] = std::exchange(loaded_, {});
    if (subtile) StoreOp::create(b_, subtile, target);
  }

  IntegerBuilder b_;
  bool is_load_;
  Value global_;
  Value shared_;
  UpdateAttr update_;
  int64_t width_;
  bool may_unroll_ = true;
  bool overlaps_ = false;
  std::pair<Value, Value> loaded_;  // A subtile, and where it is still to go.
  int64_t run_ = 1;
  int64_t subtile_elements_ = 0;
};

void visit(Block& block, std::optional<int64_t> budget, Facts& facts) {
  for (Operation& op : llvm::make_early_inc_range(block)) {
    if (auto request = dyn_cast<SetRegistersOp>(op)) budget = request.getCount();
    for (Region& region : op.getRegions()) {
      for (Block& nested : region) visit(nested, budget, facts);
    }
    if (auto copy = dyn_cast<ThreadCopyOp>(op)) {
      SubtileCopy(copy).emit(budget, facts);
      copy.erase();
    }
  }
}

}  // namespace

LogicalResult lower_thread_copies(KernelOp kernel) {
  Facts facts;
  visit(*kernel.getBody(), std::nullopt, facts);
  return success();
}

}  // namespace inlay::ir
