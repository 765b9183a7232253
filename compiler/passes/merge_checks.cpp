// An unrolled loop checks many indices that differ only by constants. If the lowest and the highest
// are in bounds then all are, so the others go. A wrong access is harmless, and its fault may wait
// for the next few, but not past anything that another warpgroup, a peer or the host could notice.
#include <map>

#include "inlay/compiler/analysis/offset.h"
#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

// Offsets that are further apart could wrap round, and land in bounds again.
constexpr int64_t farthest_offset = int64_t{1} << 60;

// A value as some other, which is null for a constant, plus an offset.
std::pair<const void*, int64_t> base_and_offset(Value value) {
  const std::optional<int64_t> known = constant_of(value);
  const auto [base, offset] = known ? std::pair(Value(), Wide{*known}) : split_offset(value);
  if (offset <= -farthest_offset || farthest_offset <= offset)
    return {value.getAsOpaquePointer(), 0};
  return {base.getAsOpaquePointer(), static_cast<int64_t>(offset)};
}

bool is_unnoticed(Operation* op) {
  return isa<LoadOp, StoreOp, GatherOp, ScatterOp, AllocOp>(op) ||
         (op->getNumRegions() == 0 && isMemoryEffectFree(op));
}

class CheckMerger {
 public:
  void add(CheckIndexOp check) {
    const auto [base, offset] = base_and_offset(check.getIndex());
    const Key key{base, base_and_offset(check.getLast()), check.getSubject()};
    const auto [found, is_new] = ends_.try_emplace(key, Ends{{check, offset}, {check, offset}});
    if (is_new) return;
    auto& [lowest, highest] = found->second;
    if (lowest.offset <= offset && offset <= highest.offset) return check.erase();
    End& moved = offset < lowest.offset ? lowest : highest;
    if (lowest.check != highest.check) moved.check.erase();
    moved = {check, offset};
  }

  void end_run() { ends_.clear(); }

 private:
  // The index's base, the limit, and the message.
  using Key = std::tuple<const void*, std::pair<const void*, int64_t>, StringRef>;
  struct End {
    CheckIndexOp check;
    int64_t offset;
  };
  using Ends = std::pair<End, End>;

  std::map<Key, Ends> ends_;
};

}  // namespace

LogicalResult merge_checks(KernelOp kernel) {
  kernel.walk([](Block* block) {
    CheckMerger merger;
    for (Operation& op : llvm::make_early_inc_range(*block)) {
      if (auto check = dyn_cast<CheckIndexOp>(op)) {
        merger.add(check);
      } else if (!is_unnoticed(&op)) {
        merger.end_run();
      }
    }
  });
  return success();
}

}  // namespace inlay::ir
