// A dot becomes wgmma, or for true f32 a loop of fused multiply-adds. A tile that the product is
// added to starts the sum, and in `x.store(c + dot(a, b))` x itself becomes the accumulator if it
// can. So a dot in a loop over staged tiles moves no data at all.
#include "mlir/IR/Iterators.h"

#include "inlay/compiler/analysis/aliasing.h"
#include "inlay/compiler/ir/checker_notes.h"
#include "inlay/compiler/passes/dot_operands.h"
#include "inlay/compiler/passes/passes.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

using Shape = SmallVector<int64_t, 2>;

// Of a thread's 255, what accumulators may take if buffers are to move into registers.
constexpr int64_t max_accumulator_registers = 208;

Operation* only_user(Operation* op) {
  Operation* user = op->hasOneUse() ? *op->user_begin() : nullptr;
  return user != nullptr && user->getBlock() == op->getBlock() ? user : nullptr;
}

// A dot, with the addition and the store that it can take over.
struct Product {
  explicit Product(DotOp op) : dot(op), end(op) {
    const Type element = dot.getA().getType().getElementType();
    const ArrayRef<int64_t> shape = dot.getType().getShape();
    uses_wgmma = !element.isF32();
    padded = Shape(shape);
    if (uses_wgmma) {
      padded = {static_cast<int64_t>(llvm::alignTo(shape[0], Target::wgmma_rows)),
                Target::wgmma_columns(shape[1], element.isInteger())};
    }
    // The tensor cores keep too few bits of a long sum of 8-bit floats.
    const bool is_coarse = isa<FloatType>(element) && storage_bits(element) == 8;
    Operation* sum = only_user(dot);
    if (!isa_and_present<arith::AddFOp, arith::AddIOp>(sum)) return;
    store = dyn_cast_or_null<StoreOp>(only_user(sum));
    if (padded != shape || is_coarse) return;
    end = sum;
    addend = sum->getOperand(sum->getOperand(0) == dot.getResult() ? 1 : 0);
    is_in_place = uses_wgmma && store && is_untouched_between(store.getRef(), end, store);
  }

  int64_t registers() const { return ShapedType::getNumElements(padded) / layout::warpgroup_size; }

  DotOp dot;
  bool uses_wgmma;
  Shape padded;
  Operation* end;  ///< The dot, or the addition.
  Value addend;
  StoreOp store;             ///< Of the addition's result.
  bool is_in_place = false;  ///< Whether wgmma could add where that goes.
};

bool is_alive_at(Value ref, Operation* op) {
  Operation* maker = ref.getDefiningOp();
  return maker->getBlock() != op->getBlock() || maker->isBeforeInBlock(op);
}

// What went through shared memory could have any layout, and still can.
void free_layout(Operation* access, const DenseSet<Value>& sums) {
  OpBuilder b(access);
  const auto copy_of = [&](Value tile) {
    const Shape strides{shape_of(tile.getType())[1], 1};
    return RearrangeOp::create(b, access->getLoc(), tile.getType(), tile, 0, strides, Value());
  };
  if (auto store = dyn_cast<StoreOp>(access)) {
    if (!sums.contains(store.getValue())) store.getValueMutable().assign(copy_of(store.getValue()));
  } else if (Value tile = access->getResult(0); !sums.contains(tile)) {
    b.setInsertionPointAfter(access);
    RearrangeOp copy = copy_of(tile);
    tile.replaceAllUsesExcept(copy, copy);
  }
}

// An op, and those that pass `follows` and use its results or theirs.
SetVector<Operation*> reached_from(Operation* op, function_ref<bool(Operation*)> follows) {
  SetVector<Operation*> reached;
  reached.insert(op);
  for (size_t at = 0; at < reached.size(); ++at) {
    if (at == 0 || follows(reached[at])) reached.insert_range(reached[at]->getUsers());
  }
  return reached;
}

bool is_dead(Operation* load) {
  const auto only_computes = [](Operation* op) {
    return op->getNumResults() > 0 && op->getNumRegions() == 0 && isMemoryEffectFree(op);
  };
  return llvm::all_of(reached_from(load, only_computes).getArrayRef().drop_front(), only_computes);
}

// The checker watches only memory, and still has to find a read that comes before any write.
void note_accesses(Value buffer, int64_t number) {
  OpBuilder b(buffer.getDefiningOp());
  create_register_note(b, buffer.getLoc(), "unset", number);
  for (Operation* access : buffer.getUsers()) {
    if (isa<LoadOp>(access) && is_dead(access)) continue;
    b.setInsertionPoint(access);
    const char* name = isa<LoadOp>(access) ? "get" : isa<StoreOp>(access) ? "set" : "unset";
    create_register_note(b, access->getLoc(), name, number);
  }
}

// The stores of what is computed from a tile element by element, and so has its layout.
SmallVector<StoreOp> stores_of(Operation* source) {
  const auto is_elementwise = [](Operation* op) { return op->hasTrait<OpTrait::Elementwise>(); };
  SmallVector<StoreOp> stores;
  for (Operation* op : reached_from(source, is_elementwise)) {
    if (auto store = dyn_cast<StoreOp>(op)) stores.push_back(store);
  }
  return stores;
}

// A buffer that is only passed through may be there to change a tile's layout.
bool is_update(StoreOp store) {
  return llvm::any_of(store.getRef().getUsers(), [&](Operation* access) {
    return isa<LoadOp>(access) && llvm::is_contained(stores_of(access), store);
  });
}

bool needs_coalesced_layout(Operation* op) {
  auto request = dyn_cast<RequireLayoutOp>(op);
  return isa<AtomicOp>(op) || (request && request.getKind() == LayoutKind::coalesced);
}

// A buffer that a dot reads is best left where wgmma can reach it.
bool is_multiplied(Value ref) {
  const auto is_dot = llvm::IsaPred<DotOp>;
  return llvm::any_of(ref.getUsers(), [&](Operation* access) {
    return llvm::any_of(access->getUsers(), [&](Operation* user) {
      return is_dot(user) || (isa<RearrangeOp>(user) && llvm::any_of(user->getUsers(), is_dot));
    });
  });
}

bool is_only_used_whole(Value ref) {
  return ref.getDefiningOp<AllocOp>() && llvm::all_of(ref.getUsers(), [](Operation* op) {
           return isa<LoadOp, StoreOp>(op) || is_note(op);
         });
}

// Memory that only this warpgroup uses, and only whole, may as well be registers.
void promote_sums(KernelOp kernel, ArrayRef<DotOp> dots) {
  llvm::MapVector<Value, Space> homes;
  DenseSet<Value> sums;
  int64_t registers = 0;
  for (const DotOp dot : dots) {
    Product product(dot);
    if (!product.is_in_place && (product.uses_wgmma || !product.store))
      registers += product.registers();
    if (!product.store) continue;
    const auto [home, is_new] = homes.insert({product.store.getRef(), Space::variable});
    if (is_new) registers += product.registers();
    if (product.is_in_place) home->second = Space::accumulator;
    sums.insert(product.store.getValue());
    sums.insert_range(product.store.getValue().getDefiningOp()->getOperands());
  }
  const bool has_room =
      kernel.axis_size(Level::warpgroup) == 1 && registers <= max_accumulator_registers;
  // What room is left goes to the buffers that are updated in other ways, as by `x + dot() *
  // scale`.
  // A change of layout would take as much shared memory again, and for the whole kernel.
  const bool may_change_layout = has_op(kernel, needs_coalesced_layout);
  for (const DotOp dot : may_change_layout ? ArrayRef<DotOp>() : dots) {
    for (StoreOp store : stores_of(dot)) {
      const Value ref = store.getRef();
      const RefType type = ref_type(ref);
      const int64_t need = ShapedType::getNumElements(type.getShape()) / layout::warpgroup_size;
      if (type.getSpace() == Space::shared && Target::fits_accumulator(type.getShape()) &&
          registers + need <= max_accumulator_registers && is_only_used_whole(ref) &&
          !is_multiplied(ref) && is_update(store) && homes.insert({ref, Space::variable}).second) {
        registers += need;
      }
    }
  }
  int64_t moved = 0;
  for (auto [ref, space] : homes) {
    const RefType type = ref_type(ref);
    if (!is_only_used_whole(ref) || type.getSpace() == Space::accumulator) continue;
    if (type.getSpace() == Space::shared) {
      if (!has_room) continue;
      note_accesses(ref, moved++);
      for (Operation* access : llvm::make_early_inc_range(ref.getUsers())) {
        is_note(access) ? access->erase() : free_layout(access, sums);
      }
    }
    ref.setType(RefType::get(ref.getContext(), space, type.getShape(), type.getElementType(), 0));
  }
}

// Whether wgmma can take a left operand from registers as it is: in 16 bits, and computed element
// by element from an accumulator, whose layout it then has.
bool is_ready_for_wgmma(Value tile) {
  const ArrayRef<int64_t> shape = shape_of(tile.getType());
  if (storage_bits(getElementTypeOrSelf(tile)) != 16 || shape[0] % Target::wgmma_rows != 0 ||
      shape[1] % Target::wgmma_depth(16) != 0) {
    return false;
  }
  SetVector<Value> sources;
  sources.insert(tile);
  for (size_t at = 0; at < sources.size(); ++at) {
    Operation* op = sources[at].getDefiningOp();
    if (auto load = dyn_cast_or_null<LoadOp>(op);
        load && load.getRef().getType().getSpace() == Space::accumulator)
      return true;
    if (op != nullptr && op->hasTrait<OpTrait::Elementwise>())
      sources.insert_range(op->getOperands());
  }
  return false;
}

class DotLowering : Product {
 public:
  DotLowering(DotOp op, DotOperands& operands)
      : Product(op), b_(op.getLoc(), end), operands_(operands), type_(op.getType()) {}

  void run() {
    const Value result = uses_wgmma ? multiply_on_tensor_cores() : multiply_in_loop();
    if (result) end->getResult(0).replaceAllUsesWith(result);
    if (end != dot) end->erase();
    dot.erase();
  }

 private:
  Value first_term() { return addend ? addend : b_.zeros(padded, type_.getElementType()); }

  Value multiply_in_loop() {
    const Value a = operands_.for_threads(b_, dot.getA(), 1);
    const Value b = operands_.for_threads(b_, dot.getB(), 0);
    const Value initial = first_term();
    const Value zero = b_.int64(0);
    const Value depth = b_.int64(ref_type(a).getShape()[1]);
    auto loop = scf::ForOp::create(b_, zero, depth, b_.int64(1), initial);
    b_.setInsertionPointToStart(loop.getBody());
    const auto spread_line = [&](Value matrix, int64_t k_dim) -> Value {
      const RefType type = ref_type(matrix).with_shape({padded[1 - k_dim]});
      const Value line = b_.load(IndexOp::create(b_, type, matrix, k_dim, loop.getInductionVar()));
      return RearrangeOp::create(b_, type_, line, 0, Shape{k_dim, 1 - k_dim}, Value());
    };
    const SmallVector<Value> terms{spread_line(a, 1), spread_line(b, 0), loop.getRegionIterArg(0)};
    const Value sum = InlinePtxOp::create(b_, type_, "fma.rn.f32 $0, $1, $2, $3;", terms);
    scf::YieldOp::create(b_, sum);
    return loop.getResult(0);
  }

  // Null if the sum is left in the accumulator that it was to be stored to.
  Value multiply_on_tensor_cores() {
    const Value a = is_ready_for_wgmma(dot.getA())
                        ? dot.getA()
                        : operands_.for_wgmma(b_, dot.getA(), 1, padded[0], dot.getAIsUnsigned());
    const Value b = operands_.for_wgmma(b_, dot.getB(), 0, padded[1], dot.getBIsUnsigned());
    if (is_in_place && store.getRef().getType().getSpace() == Space::accumulator &&
        is_alive_at(store.getRef(), end)) {
      accumulate(store.getRef(), a, b);
      store.erase();
      return {};
    }
    const Value accumulator = b_.allocate("dot", RefType::get(b_.getContext(), Space::accumulator,
                                                              padded, type_.getElementType(), 0));
    accumulate(accumulator, a, b);
    const Value result = b_.load(accumulator);
    ReleaseOp::create(b_, accumulator);
    if (result.getType() == type_) return result;
    return RearrangeOp::create(b_, type_, result, 0, Shape{padded[1], 1}, Value());
  }

  // The wait keeps the promise that a dot is done with its operands once it has its value.
  void accumulate(Value accumulator, Value a, Value b) {
    auto earlier = addend ? addend.getDefiningOp<LoadOp>() : LoadOp();
    if (!earlier || earlier.getRef() != accumulator ||
        !is_untouched_between(accumulator, earlier, end)) {
      StoreOp::create(b_, first_term(), accumulator);
    }
    for (int64_t first = 0; first < padded[1]; first += Target::max_wgmma_columns) {
      const int64_t count = std::min(padded[1] - first, Target::max_wgmma_columns);
      const Value part = b_.slice(accumulator, 1, b_.int64(first), count);
      WgmmaOp::create(b_, part, a, b_.slice(b, 1, b_.int64(first), count), dot.getAIsUnsigned(),
                      dot.getBIsUnsigned());
    }
    WgmmaWaitOp::create(b_, 0);
  }

  IntegerBuilder b_;
  DotOperands& operands_;
  RankedTensorType type_;
};

}  // namespace

LogicalResult lower_dots(KernelOp kernel) {
  SmallVector<DotOp> dots;
  kernel.walk([&](DotOp dot) { dots.push_back(dot); });
  if (dots.empty()) return success();
  promote_sums(kernel, dots);
  DotOperands operands(kernel);
  for (const DotOp dot : dots) DotLowering(dot, operands).run();
  // Tiles that are no longer read must not have a say in the layouts of others.
  kernel.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation* op) {
    if (isa<LoadOp, RearrangeOp>(op) && op->use_empty()) op->erase();
  });
  return success();
}

}  // namespace inlay::ir
