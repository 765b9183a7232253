// Tiles that meet in an op or a carry form a class with one layout. Accumulators and explicit
// requests anchor it; a class without an anchor is laid out for coalesced access. Nothing is ever
// converted behind the author's back.
#include "llvm/ADT/EquivalenceClasses.h"

#include "inlay/compiler/ir/diagnostics.h"
#include "inlay/compiler/passes/passes.h"

namespace inlay::ir {
namespace {

bool is_tile(Value value) { return isa<RankedTensorType>(value.getType()); }

// A filled tile is free to make, so each use gets its own and none ties two classes together.
void copy_filled_tiles(KernelOp kernel) {
  kernel.walk([](Operation* op) {
    if (!isa<SplatOp, arith::ConstantOp>(op) || !is_tile(op->getResult(0))) return;
    OpBuilder builder(op);
    Value scalar;
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      const auto element = cast<SplatElementsAttr>(constant.getValue()).getSplatValue<TypedAttr>();
      scalar = arith::ConstantOp::create(builder, op->getLoc(), element);
    } else {
      scalar = op->getOperand(0);
    }
    for (OpOperand& use : llvm::make_early_inc_range(op->getUses())) {
      use.set(SplatOp::create(builder, op->getLoc(), use.get().getType(), scalar));
    }
    op->erase();
  });
}

class Inference {
 public:
  LogicalResult run(KernelOp kernel) {
    kernel.walk([this](Operation* op) { connect(op); });
    for (auto [tile, request] : requests_) {
      if (failed(anchor(class_of(tile), request))) return failure();
    }
    for (const Value tile : accessed_) {
      int& bits = class_of(tile).access_bits;
      bits = std::max(bits, storage_bits(getElementTypeOrSelf(tile)));
    }
    for (const Value tile : tiles_) assign(tile);
    return success();
  }

 private:
  struct Request {
    LayoutKind kind;
    Operation* op;
  };

  struct Class {
    std::optional<Request> anchor;
    int access_bits = 0;  // Of the widest element that is loaded or stored.
  };

  Class& class_of(Value tile) { return classes_[members_.getOrInsertLeaderValue(tile)]; }

  void join(ValueRange values) {
    auto tiles = llvm::make_filter_range(values, is_tile);
    for (const Value tile : tiles) members_.unionSets(*tiles.begin(), tile);
  }

  void connect_access(Operation* op, Value value, Value ref) {
    if (!is_tile(value)) return;
    const Space space = ref_type(ref).getSpace();
    if (space == Space::variable) {
      members_.unionSets(value, ref);
    } else if (space == Space::accumulator) {
      requests_.emplace_back(value, Request{LayoutKind::accumulator, op});
    } else {
      accessed_.push_back(value);
    }
  }

  void connect(Operation* op) {
    llvm::copy_if(op->getResults(), std::back_inserter(tiles_), is_tile);
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      llvm::copy_if(loop.getRegionIterArgs(), std::back_inserter(tiles_), is_tile);
      for (auto [initial, carried, result] :
           llvm::zip(loop.getInitArgs(), loop.getRegionIterArgs(), loop.getResults())) {
        join({initial, carried, result});
      }
    } else if (isa<scf::YieldOp>(op)) {
      for (auto [value, result] : llvm::zip(op->getOperands(), op->getParentOp()->getResults())) {
        join({value, result});
      }
    } else if (auto load = dyn_cast<LoadOp>(op)) {
      connect_access(op, load, load.getRef());
    } else if (auto store = dyn_cast<StoreOp>(op)) {
      connect_access(op, store.getValue(), store.getRef());
    } else if (op->getNumResults() == 1) {
      for (const Value operand : op->getOperands()) join({operand, op->getResult(0)});
    }
    if (auto request = dyn_cast<RequireLayoutOp>(op)) {
      requests_.emplace_back(request, Request{request.getKind(), op});
    }
  }

  static LogicalResult anchor(Class& tiles, Request request) {
    if (!tiles.anchor) tiles.anchor = request;
    if (tiles.anchor->kind == request.kind) return success();
    return reject(request.op,
                  "this tile needs the {} layout, but it meets one that has the {} layout from {}; "
                  "store one of them to shared memory and load it again",
                  stringifyLayoutKind(request.kind).str(),
                  stringifyLayoutKind(tiles.anchor->kind).str(),
                  line_of(tiles.anchor->op->getLoc()));
  }

  void assign(Value tile) {
    auto type = cast<RankedTensorType>(tile.getType());
    const Class& tiles = class_of(tile);
    const auto layout =
        tiles.anchor && tiles.anchor->kind == LayoutKind::accumulator
            ? layout::RegisterLayout::accumulator(type.getDimSize(0), type.getDimSize(1))
            : layout::RegisterLayout::coalesced(type.getShape(), std::max(tiles.access_bits, 8));
    tile.setType(type.cloneWithEncoding(LayoutAttr::get(type.getContext(), layout)));
  }

  llvm::EquivalenceClasses<Value> members_;
  DenseMap<Value, Class> classes_;
  SmallVector<Value> tiles_;
  SmallVector<Value> accessed_;
  SmallVector<std::pair<Value, Request>> requests_;
};

}  // namespace

LogicalResult infer_layouts(KernelOp kernel) {
  copy_filled_tiles(kernel);
  if (failed(Inference().run(kernel))) return failure();
  kernel.walk([](RequireLayoutOp request) {
    request.replaceAllUsesWith(request.getSource());
    request.erase();
  });
  return success();
}

}  // namespace inlay::ir
