// The `inlay` dialect. The .td files beside this one are its specification.
#pragma once

#include "inlay/compiler/ir/mlir.h"
#include "inlay/compiler/layout/lines.h"
#include "inlay/compiler/layout/movement.h"
#include "inlay/compiler/layout/register_layout.h"
#include "inlay/compiler/layout/row_gather.h"
#include "inlay/compiler/layout/shared_layout.h"
#include "inlay/runtime/core/dtype.h"

namespace inlay::layout {

inline llvm::hash_code hash_value(const Digit& digit) {
  return llvm::hash_combine(digit.extent, digit.dim, digit.stride);
}

}  // namespace inlay::layout

namespace inlay::ir {

using namespace mlir;

/// The version of stored IR that this release writes.
inline constexpr int64_t format_version = 1;

inline constexpr int64_t max_rank = 8;
inline constexpr int64_t max_tile_elements = int64_t{1} << 17;
inline constexpr int64_t max_operations = 100'000;
inline constexpr int64_t max_program_width = 4;
inline constexpr int64_t max_stages = 16;
inline constexpr int64_t max_table_size = 1024;

/// Marks a loop whose trips could be different CTAs, and so share nothing in global memory.
inline constexpr StringLiteral independent_trips = "independent";

bool is_element_type(Type type);
/// A scalar or a tile.
bool is_data_type(Type type);

/// tf32, or a float of 8 bits or fewer: a type that has no arithmetic of its own.
bool is_storage_float(Type element);
/// Whether the tensor cores multiply matrices of it.
bool is_wgmma_type(Type element);
/// One of the `arith` ops that stored IR may have.
bool is_plain_arithmetic(Operation* op);

/// The op's refs are defined before it, and not carried by a region.
LogicalResult verify_traceable(Operation* op);
LogicalResult verify_declaration(Operation* op);

// What an op declares of memory and ordering. effects.td says what the fields mean.
enum class Space : uint32_t;
enum class Agent { threads, tma, wgmma };
enum class Who { nobody, warps, leader };
enum class Work { none, barrier, copies, wgmma, semaphore, warps };

struct Use {
  Agent agent = Agent::threads;
  bool reads = false, writes = false, combines = false;
  bool syncs = false, is_view = false, is_opaque = false;
  OpOperand* operand = nullptr;

  Value ref() const { return operand->get(); }
  bool is_async_proxy() const { return agent != Agent::threads; }
  bool modifies() const { return writes || syncs; }
};

struct Effects {
  SmallVector<Use, 3> uses;  // Of refs and tensor maps.
  Who acquires = Who::nobody, releases = Who::nobody;
  Work in_flight = Work::none, waits_for = Work::none;
  uint64_t pending = 0;
  bool reads_only = false;      // The wait ends once the sources have been read.
  std::optional<Space> fences;  // Between the proxies.
  bool reaches_cluster = false;
  bool is_opaque = false;  // It may do anything, and no pass orders that.

  bool any(bool (Use::*test)() const) const { return llvm::any_of(uses, std::mem_fn(test)); }
  void add(OperandRange operands, const Use& use) {
    for (OpOperand& operand : llvm::MutableArrayRef(operands.getBase(), operands.size()))
      if (!is_data_type(operand.get().getType())) uses.emplace_back(use).operand = &operand;
  }
};

/// Empty for an op of another dialect, and for a scalar or a tile.
Effects effects_of(Operation* op);
Use use_of(OpOperand* operand);

// The traits that dialect.td describes. MLIR needs to construct them.
// NOLINTBEGIN(bugprone-crtp-constructor-accessibility)
template <typename Op>
struct Derived : OpTrait::TraitBase<Op, Derived> {};

template <typename Op>
struct Declaration : OpTrait::TraitBase<Op, Declaration> {
  static LogicalResult verifyTrait(Operation* op) { return verify_declaration(op); }
};
// NOLINTEND(bugprone-crtp-constructor-accessibility)

}  // namespace inlay::ir

// clang-format off
#include "dialect.h.inc"
#include "enum.h.inc"
#define GET_ATTRDEF_CLASSES
#include "attrdef.h.inc"
#define GET_TYPEDEF_CLASSES
#include "typedef.h.inc"
#include "op-interface.h.inc"
#define GET_OP_CLASSES
#include "op.h.inc"
// clang-format on

namespace inlay::ir {

/// Integer types are signless; the ops and the signature carry the sign.
Type element_type(MLIRContext* context, DType dtype);
DType dtype_of(Type element, bool is_unsigned = false);
/// The bits that an element, barrier or semaphore takes in memory.
int storage_bits(Type element);
/// A float constant's bits in memory, and back.
uint64_t bits_of(FloatAttr number);
FloatAttr float_from_bits(Type element, uint64_t bits);
/// What a product of matrices of these is summed in; null if there is no such product.
Type product_type(Type a, Type b);

/// A scalar for an empty shape, and otherwise a tile.
Type data_type(ArrayRef<int64_t> shape, Type element);
ArrayRef<int64_t> shape_of(Type type);
/// The layout that inference gave a tile.
layout::RegisterLayout layout_of(Type tile);
/// The shape and that layout, for a scalar too.
layout::Tile tile_of(Type type);
/// How many elements each thread holds of a scalar, or of a tile with a layout.
int64_t elements_per_thread(Type type);
/// The fewest registers a thread that hold a tile, if it is spread over `width` warpgroups.
int64_t registers_for(ArrayRef<int64_t> shape, Type element, int64_t width = 1);

/// The branch between a plain kernel's producer and its program, if `op` is that.
scf::IfOp as_producer_branch(Operation* op);
bool is_in_producer(Operation* op);
/// The warpgroups that run `op` as one.
int64_t width_at(Operation* op);

/// Whether `root`, or an op inside it, passes the test.
inline bool has_op(Operation* root, function_ref<bool(Operation*)> test) {
  const auto look = [&](Operation* op) {
    return test(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return root->walk(look).wasInterrupted();
}

inline RefType ref_type(Value ref) { return cast<RefType>(ref.getType()); }

/// A scalar integer constant, sign-extended.
std::optional<int64_t> constant_of(Value value);

/// Rejects `op`, which writes `ref`, if that is a view of an input.
LogicalResult verify_writable(Operation* op, Value ref);

/// Rejects a read of an output or a buffer that certainly comes before any write.
LogicalResult verify_reads_follow_writes(KernelOp kernel);
/// Rejects a load and an atomic of the same memory whose order the C++ compiler may have picked.
LogicalResult verify_atomics_stand_alone(KernelOp kernel);

/// Rejects all but a thread's own access to another block's shared memory.
LogicalResult verify_cluster_accesses(KernelOp kernel);

/// A type as authors write it: "bf16[128, 64]".
std::string describe(Type type, bool is_unsigned = false);
/// The same for a ref, with the sign that its memory was declared with.
std::string describe_ref(Value ref);
/// The type of a ref's data, with that sign.
DType dtype_of_ref(Value ref);

}  // namespace inlay::ir
