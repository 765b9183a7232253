#include "inlay/compiler/analysis/tma_plan.h"

#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/ir/hardware.h"

namespace inlay::ir {
namespace {

constexpr int64_t max_boxes = 256;

class Planner {
 public:
  Planner(Operation* copy, Value global, Value shared, Facts& facts)
      : copy_(copy),
        type_(ref_type(shared)),
        global_(global),
        shared_(shared),
        operand_(cast<OperandOp>(global_.root)),
        layout_(cast<AllocOp>(shared_.root).shared_layout()),
        unit_(hardware::tma_unit / layout_.element_bytes()),
        box_alignment_(std::max(layout::tma_alignment, layout_.alignment())),
        facts_(facts) {}

  FailureOr<TmaPlan> run(int64_t blocks) {
    if (failed(order_dims()) || failed(check_tensor()) || failed(check_row()) ||
        failed(choose_boxes())) {
      return failure();
    }
    if (blocks > 1) share_out(blocks);
    return plan_;
  }

 private:
  template <typename... Args>
  LogicalResult refuse(fmt::format_string<Args...> format, Args&&... args) {
    return reject(copy_, "TMA cannot copy this {} of \"{}\": {}", describe(type_),
                  operand_.getLabel().str(), fmt::format(format, std::forward<Args>(args)...));
  }

  int64_t shared_dim(const TmaPlan::Dim& dim) const { return shared_.root_dims[*dim.view_dim]; }

  // A box fills shared memory in order, so the buffer's dimensions decide the map's.
  LogicalResult order_dims() {
    const int64_t shared_rank = std::ssize(shared_.cuts);
    if (type_.rank() == 0 || !shared_.view_dim(shared_rank - 1)) {
      return refuse("the view must include the last dimension of its shared buffer");
    }
    for (const int64_t dim : llvm::reverse(llvm::seq(shared_rank))) {
      if (const std::optional<int64_t> view_dim = shared_.view_dim(dim)) {
        plan_.dims.push_back({global_.root_dims[*view_dim], view_dim, type_.getShape()[*view_dim]});
      }
    }
    for (const int64_t dim : llvm::reverse(llvm::seq(std::ssize(global_.cuts)))) {
      if (!global_.view_dim(dim)) plan_.dims.push_back({dim, std::nullopt});
    }
    int64_t map_rank = 0;
    for (TmaPlan::Dim& dim : plan_.dims) {
      dim.clips = global_.open_bounds(dim.root_dim, facts_);
      if (llvm::all_of(dim.clips, [](const View::Bound& bound) { return bound.is_root; })) {
        dim.clips.clear();
      }
      map_rank += dim.clips.empty() ? 1 : 2;
    }
    if (map_rank <= hardware::max_tma_rank) return success();
    return refuse(
        "it needs {} dimensions and a tensor map has {}; a slice of a slice that it may "
        "overhang takes two",
        map_rank, hardware::max_tma_rank);
  }

  LogicalResult check_tensor() {
    if (operand_.getAlignmentAttr().getInt() < hardware::tma_unit) {
      return refuse("the operand must be aligned to 16 bytes, not {}", operand_.getAlignment());
    }
    for (auto [position, dim] : llvm::enumerate(plan_.dims)) {
      const Value stride = operand_.getStrides()[dim.root_dim];
      const Fact size = facts_.of(operand_.getSizes()[dim.root_dim]);
      if (position == 0 && constant_of(stride) != 1) {
        return refuse("dimension {} runs along the shared buffer's rows, so its stride must be 1",
                      dim.root_dim);
      }
      if (position > 0 && size.max > 1 && !facts_.of(stride).is_multiple_of(unit_)) {
        return refuse("the stride of dimension {} must be a multiple of 16 bytes, and is {}",
                      dim.root_dim, in_bytes(facts_.of(stride)));
      }
      if (size.max > INT32_MAX) {
        return refuse("dimension {} can have at most {} elements, not {}", dim.root_dim, INT32_MAX,
                      size.max);
      }
    }
    return success();
  }

  std::string in_bytes(const Fact& elements) const {
    return fmt::format("{}{}",
                       elements.min == elements.max ? "" : "known only to be a multiple of ",
                       elements.divisor * layout_.element_bytes());
  }

  LogicalResult require_units(const char* what, const Fact& elements) {
    if (elements.is_multiple_of(unit_)) return success();
    return refuse("{} must be a multiple of 16 bytes, and is {}", what, in_bytes(elements));
  }

  LogicalResult check_row() {
    const TmaPlan::Dim& row = plan_.dims.front();
    if (failed(require_units("the length of a row", Fact::exactly(row.size))) ||
        failed(require_units("the start of a row", global_.start_fact(row.root_dim, facts_)))) {
      return failure();
    }
    // A store runs on to the next 16 bytes past an edge, and a view's edge is moved in such steps.
    if (isa<CopyInOp>(copy_) && row.clips.empty()) return success();
    for (const View::Bound& bound : global_.open_bounds(row.root_dim, facts_)) {
      if (failed(require_units("the width that it may overhang", facts_.of(bound.size)))) {
        return failure();
      }
      for (const Value start : bound.starts) {
        if (failed(require_units("the start of a row", facts_.of(start)))) return failure();
      }
    }
    return success();
  }

  // The largest box along a dimension that divides it and leaves the next box aligned; 0 if none.
  int64_t largest_box(int64_t size, int64_t stride) const {
    if (size <= hardware::max_box_size) return size;
    for (int64_t box = hardware::max_box_size; box > 0; --box) {
      if (size % box == 0 && box * stride % box_alignment_ == 0) return box;
    }
    return 0;
  }

  LogicalResult choose_boxes() {
    if (const int64_t alignment = shared_alignment(shared_, facts_); alignment < box_alignment_) {
      return refuse("it must start at a multiple of {} bytes of shared memory, not just of {}",
                    box_alignment_, alignment);
    }
    const int64_t columns = shared_dim(plan_.dims.front());
    if (layout_.swizzle() != 0 &&
        !shared_.start_fact(columns, facts_).is_multiple_of(layout_.panel_columns())) {
      return refuse("its columns in shared memory must start at a multiple of {}",
                    layout_.panel_columns());
    }
    int64_t dense_bytes = layout_.element_bytes();
    int64_t boxes = 1;
    for (TmaPlan::Dim& dim : plan_.dims) {
      if (!dim.view_dim) break;
      const int64_t stride = layout_.stride(shared_dim(dim));
      if (is_panel(dim)) {
        dim.box = dim.size % layout_.panel_columns() == 0 ? layout_.panel_columns() : 0;
      } else if (stride == dense_bytes) {
        dim.box = largest_box(dim.size, stride);
      } else {
        dim.box = dim.size == 1 || stride % box_alignment_ == 0 ? 1 : 0;
      }
      if (dim.box == 0) {
        return refuse("dimension {} does not split into boxes that start at multiples of {} bytes",
                      *dim.view_dim, box_alignment_);
      }
      const bool continues = stride == dense_bytes && (dim.box == dim.size || is_panel(dim));
      dense_bytes = continues ? stride * dim.box : 0;
      boxes *= dim.size / dim.box;
    }
    if (boxes <= max_boxes) return success();
    return refuse("it takes {} boxes and the limit is {}", boxes, max_boxes);
  }

  bool is_panel(const TmaPlan::Dim& dim) const {
    return &dim == plan_.dims.data() && layout_.swizzle() != 0;
  }

  // Whole boxes are the better shares, since fewer and larger transfers are faster.
  void share_out(int64_t blocks) {
    for (const bool splits_boxes : {false, true}) {
      for (TmaPlan::Dim& dim : llvm::reverse(plan_.dims)) {
        if (dim.size % blocks == 0 && try_share(dim, dim.size / blocks, splits_boxes)) return;
        // A box's inner dimensions cannot shrink without leaving gaps between its rows.
        if (splits_boxes && dim.box > 1) return;
      }
    }
  }

  bool try_share(TmaPlan::Dim& dim, int64_t share, bool splits_boxes) const {
    if (share % dim.box != 0) {
      const int64_t stride = layout_.stride(shared_dim(dim));
      const int64_t box = largest_box(share, stride);
      if (!splits_boxes || is_panel(dim) || box == 0 || share * stride % box_alignment_ != 0) {
        return false;
      }
      dim.box = box;
    }
    dim.size = share;
    dim.is_shared_out = true;
    return true;
  }

  Operation* copy_;
  RefType type_;
  View global_;
  View shared_;
  OperandOp operand_;
  layout::SharedLayout layout_;
  int64_t unit_;
  int64_t box_alignment_;
  Facts& facts_;
  TmaPlan plan_;
};

}  // namespace

FailureOr<TmaPlan> plan_tma(Operation* copy, Value global, Value shared, int64_t blocks,
                            Facts& facts) {
  return Planner(copy, global, shared, facts).run(blocks);
}

}  // namespace inlay::ir
