// A copy becomes a tensor map, shared by all copies that cut the same boxes from an operand, and
// one transfer for each box.
//
// TMA clips at the map's edge only, and a copy has to clip at its view's, which is known only at
// run time. So such a dimension is mapped twice over the same bytes: a window one box long, and a
// position that slides it. To copy `valid` rows from `start`, the box begins `box - valid` into the
// window, which cuts off the rest, and the position `start + valid` puts the window's end there.
//
// That puts the map's base one box before the operand, which only a store can bear: a load that
// overhangs its map touches the base, and crashes if nothing is there. So a load's position is the
// window's start, and the plan leaves the boxes that would make it negative to the threads.
#include <map>

#include "inlay/compiler/analysis/signature.h"
#include "inlay/compiler/analysis/tma_plan.h"
#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/passes/copy_arrival.h"
#include "inlay/compiler/passes/passes.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

// What tells two maps apart: the operand, and the swizzle, reach and cut of its dimensions.
using TensorMaps = std::map<std::pair<Operation*, std::vector<int64_t>>, Value>;

class CopyLowering {
 public:
  CopyLowering(Operation* copy, const CopyEnds& ends, TmaPlan plan, Facts& facts)
      : b_(copy->getLoc(), copy),
        copy_(copy),
        global_(ends.global),
        operand_(cast<OperandOp>(global_.root)),
        shared_(ends.shared),
        layout_(View(shared_).shared_layout()),
        plan_(std::move(plan)),
        facts_(facts) {}

  void run(TensorMaps& maps, Value cta_index) {
    map_ = find_map(maps);
    cta_index_ = cta_index;
    auto load = dyn_cast<CopyInOp>(copy_);
    const bool first_sends_all =
        cta_index && llvm::none_of(plan_.dims, std::mem_fn(&TmaPlan::Dim::is_shared_out));
    if (load && !load.getRaw()) {
      const int64_t elements = ShapedType::getNumElements(ref_type(shared_).getShape());
      arrive_for_copy(b_, load, layout_.bytes_of(elements), first_sends_all);
    }
    if (first_sends_all) {
      auto first_cta = scf::IfOp::create(b_, b_.eq(cta_index, 0), /*withElseRegion=*/false);
      b_.setInsertionPointToStart(first_cta.thenBlock());
    }
    emit_boxes(std::ssize(plan_.dims), shared_, {}, {});
    if (!load) CopyOutCommitOp::create(b_);
  }

 private:
  // The position of a clipped innermost dimension moves in TMA's units of 16 bytes.
  int64_t position_step(const TmaPlan::Dim& dim) const {
    return &dim == plan_.dims.data() ? layout_.elements_in(Target::tma_unit) : 1;
  }

  // How far the window is before the position.
  int64_t lead(const TmaPlan::Dim& dim) const {
    return dim.clips.empty() || isa<CopyInOp>(copy_) ? 0 : dim.box;
  }

  // To TMA, a row of 4-bit elements is half as many bytes.
  int64_t packing(const TmaPlan::Dim& dim) const {
    return &dim == plan_.dims.data() && layout_.element_bits() < 8 ? 2 : 1;
  }

  static Value quotient(IntegerBuilder& b, Value size, int64_t divisor) {
    return b.createOrFold<DivideOp>(Division::quotient, size, b.int64(divisor), false);
  }

  Value in_bytes(IntegerBuilder& b, Value elements) const {
    return layout_.element_bits() < 8 ? quotient(b, elements, 2)
                                      : b.mul(elements, layout_.bytes_of(1));
  }

  Value find_map(TensorMaps& maps) {
    const int64_t swizzle = ref_type(shared_).getSwizzle();
    std::vector<int64_t> key{swizzle, global_.peer ? 1 : 0};
    for (const TmaPlan::Dim& dim : plan_.dims) {
      llvm::append_values(key, dim.root_dim, dim.box, dim.clips.empty() ? 0 : 1, lead(dim));
    }
    if (!global_.reshapes.empty()) {
      for (const Value measure : llvm::concat<Value>(global_.root_sizes, global_.root_strides))
        key.push_back(reinterpret_cast<intptr_t>(measure.getAsOpaquePointer()));
    }
    Value& map = maps[{operand_, key}];
    if (!map) map = declare_map(swizzle == Target::tma_unit ? 0 : swizzle);
    return map;
  }

  // Threads copy from an operand that is larger, and its map only has to be legal.
  Value mapped_size(IntegerBuilder& b, const TmaPlan::Dim& dim) {
    const Value size = global_.root_sizes[dim.root_dim];
    return facts_.of(size).max > Target::max_map_size ? b.min(size, Target::max_map_size) : size;
  }

  // A map stands outside all loops, where a reshape's sizes have to be computed again.
  Value declare_map(int64_t swizzle) {
    IntegerBuilder b(b_.getLoc(), b_.getContext());
    b.setInsertionPointAfter(operand_);
    if (!global_.reshapes.empty()) {
      b.setInsertionPoint(operand_->getBlock()->findAncestorOpInBlock(*copy_));
      for (Value& measure : llvm::concat<Value>(global_.root_sizes, global_.root_strides))
        measure = remake_host_expression(b, measure);
    }
    Value offset = b.int64(0);
    SmallVector<Value> sizes;
    SmallVector<Value> strides;
    SmallVector<int64_t> box;
    for (const TmaPlan::Dim& dim : plan_.dims) {
      const Value size = dim.clips.empty() ? mapped_size(b, dim) : b.int64(dim.box);
      sizes.push_back(quotient(b, size, packing(dim)));
      strides.push_back(in_bytes(b, global_.root_strides[dim.root_dim]));
      box.push_back(dim.box / packing(dim));
    }
    for (const TmaPlan::Dim& dim : plan_.dims) {
      if (dim.clips.empty()) continue;
      const Value stride = global_.root_strides[dim.root_dim];
      offset = b.sub(offset, in_bytes(b, b.mul(stride, lead(dim))));
      sizes.push_back(b.add(quotient(b, mapped_size(b, dim), position_step(dim)), 1));
      strides.push_back(in_bytes(b, b.mul(stride, position_step(dim))));
      box.push_back(1);
    }
    return TensorMapOp::create(b, operand_, offset, sizes, ArrayRef(strides).drop_front(), box,
                               swizzle, /*of_every_rank=*/static_cast<bool>(global_.peer));
  }

  // Whatever lies past 32 bits is outside the tensor, and has to stay outside and aligned.
  Value coordinate(Value wide) {
    if (!facts_.of(wide).is_between(INT32_MIN, INT32_MAX)) {
      const Value fits = b_.within(b_.sub(wide, INT32_MIN), int64_t{1} << 32);
      wide = b_.select(fits, wide, -Target::max_box_size);
    }
    return b_.resize(wide, 32);
  }

  // A map cannot be empty, so an empty dimension is given one element, which no box may touch.
  Value plain_coordinate(const TmaPlan::Dim& dim, Value start) {
    const Value size = global_.root_sizes[dim.root_dim];
    if (facts_.of(size).min < 1) {
      start = b_.select(b_.ne(size, 0), start, Target::max_box_size);
    }
    return coordinate(b_.apply<arith::ShRSIOp>(start, packing(dim) - 1));
  }

  // Loops over the boxes of the innermost `count` dimensions; the outer ones' are chosen.
  void emit_boxes(int64_t count, Value shared, const SmallVector<Value>& outer_coordinates,
                  const SmallVector<Value>& outer_positions) {
    if (count == 0) {
      return emit_transfer(
          shared, llvm::to_vector(llvm::concat<const Value>(outer_coordinates, outer_positions)));
    }
    const TmaPlan::Dim& dim = plan_.dims[count - 1];
    for (int64_t first = 0; first < dim.size; first += dim.box) {
      Value offset = b_.int64(first);
      if (dim.is_shared_out) offset = b_.add(b_.mul(cta_index_, dim.size), offset);
      const Value start = b_.add_all(global_.starts(dim.root_dim), offset);
      SmallVector<Value> coordinates = outer_coordinates;
      SmallVector<Value> positions = outer_positions;
      if (dim.clips.empty()) {
        coordinates.insert(coordinates.begin(), plain_coordinate(dim, start));
      } else {
        const Value valid = valid_count(dim, offset);
        const Value position = b_.max(b_.add(b_.add(start, valid), lead(dim) - dim.box), 0);
        const Value skipped = b_.udiv(b_.sub(b_.int64(dim.box), valid), packing(dim));
        coordinates.insert(coordinates.begin(), b_.resize(skipped, 32));
        positions.insert(positions.begin(), coordinate(b_.udiv(position, position_step(dim))));
      }
      emit_boxes(count - 1, slice(shared, dim, offset), coordinates, positions);
    }
  }

  // The plan sees to it that a box which starts before its view is wholly outside it.
  Value valid_count(const TmaPlan::Dim& dim, Value offset) {
    Value valid = b_.int64(dim.box);
    for (const View::Bound& bound : dim.clips) {
      const Value start = b_.add_all(bound.starts, offset);
      valid = b_.min(b_.sub(bound.size, start), valid);
      if (facts_.of(start).min < 0) valid = b_.select(b_.ge(start, 0), valid, 0);
    }
    return b_.max(valid, 0);
  }

  Value slice(Value shared, const TmaPlan::Dim& dim, Value offset) {
    if (!dim.view_dim || ref_type(shared).getShape()[*dim.view_dim] == dim.box) return shared;
    return b_.slice(shared, *dim.view_dim, offset, dim.box);
  }

  void emit_transfer(Value shared, ValueRange coordinates) {
    if (auto load = dyn_cast<CopyInOp>(copy_)) {
      TmaLoadOp::create(b_, map_, coordinates, global_.peer, shared, load.getBarrier(),
                        /*multicast=*/static_cast<bool>(cta_index_), load.getCache(),
                        IntegerAttr());
    } else {
      TmaStoreOp::create(b_, shared, map_, coordinates, global_.peer, CopyEnds(copy_).update,
                         cast<CopyOutOp>(copy_).getCache());
    }
  }

  IntegerBuilder b_;
  Operation* copy_;
  View global_;
  OperandOp operand_;
  Value shared_;
  layout::SharedLayout layout_;
  TmaPlan plan_;
  Facts& facts_;
  Value map_;
  Value cta_index_;  // Null unless the copy is multicast.
};

}  // namespace

LogicalResult lower_copies(KernelOp kernel) {
  Facts facts;
  TensorMaps maps;
  const int64_t ctas = kernel.axis_size(Level::cluster);
  const Value cta_index = ctas > 1 ? kernel.axis(Level::cluster).getIndex() : Value();
  const WalkResult result = kernel.walk([&](Operation* copy) -> WalkResult {
    if (!isa<CopyInOp, CopyOutOp>(copy)) return success();
    TmaPlan plan = plan_tma(copy, ctas, facts);
    if (!plan.obstacle.empty()) {
      return reject(copy, "TMA cannot do this copy: {}", plan.obstacle);
    }
    CopyEnds ends(copy);
    CopyLowering(copy, ends, std::move(plan), facts)
        .run(maps, ends.load && ends.load.getMulticast() ? cta_index : Value());
    copy->erase();
    return success();
  });
  return failure(result.wasInterrupted());
}

}  // namespace inlay::ir
