#include "inlay/compiler/passes/promote_sums.h"

#include "llvm/ADT/MapVector.h"

#include "inlay/compiler/ir/checker_notes.h"
#include "inlay/compiler/passes/product.h"
#include "inlay/runtime/core/target.h"

namespace inlay::ir {
namespace {

// Of a thread's 255, what accumulators may take if buffers are to move into registers.
constexpr int64_t max_accumulator_registers = 208;

// What went through shared memory could have any layout, and still can.
void free_layout(Operation* access, const DenseSet<Value>& sums) {
  OpBuilder b(access);
  const auto copy_of = [&](Value tile) {
    const SmallVector<int64_t, 2> strides{shape_of(tile.getType())[1], 1};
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

// An op, its users, and in turn the users of those that pass `follows`.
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

// Gives the `room` that is left to buffers that are updated otherwise, as by `x + dot() * scale`.
void add_updated_buffers(ArrayRef<DotOp> dots, int64_t room, llvm::MapVector<Value, Space>& homes) {
  for (const DotOp dot : dots) {
    for (StoreOp store : stores_of(dot)) {
      const Value ref = store.getRef();
      const RefType type = ref_type(ref);
      if (type.getSpace() != Space::shared || !Target::fits_accumulator(type.getShape())) continue;
      const int64_t need = ShapedType::getNumElements(type.getShape()) / layout::warpgroup_size;
      if (need > room || !is_only_used_whole(ref) || is_multiplied(ref) || !is_update(store))
        continue;
      if (homes.insert({ref, Space::variable}).second) room -= need;
    }
  }
}

}  // namespace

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
  // A change of layout would take as much shared memory again, and for the whole kernel.
  if (!has_op(kernel, needs_coalesced_layout))
    add_updated_buffers(dots, max_accumulator_registers - registers, homes);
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

}  // namespace inlay::ir
