// The state of lowering one kernel from the warpgroup's program to one thread's.
//
// It writes a new function beside the kernel rather than rewriting ops in place: a tile becomes
// many scalars and a ref becomes nothing, and the analyses keep seeing the kernel as it was.
#pragma once

#include "inlay/compiler/analysis/view.h"
#include "inlay/compiler/kernel.h"
#include "inlay/compiler/lowering/llvm_dialect.h"

namespace inlay::ir {

class Emitter : public FunctionBuilder {
 public:
  using ParameterKind = inlay::detail::Parameter::Kind;

  /// Where a thread is. All are i32 but the predicates.
  struct Thread {
    Value index;  ///< In its CTA.
    Value lane;
    Value warp;       ///< In its team.
    Value warpgroup;  ///< Along the kernel's axis.
    Value leads_warp;
    Value leads_warpgroup;
    Value is_in_step;  ///< False once it has given up on a barrier, and must leave them alone.
  };

  /// The warpgroups that act as one, and their named barrier.
  struct Team {
    int64_t width = 1;
    Value barrier;
    /// Whether it is the producer or the program of a kernel that has both.
    bool is_apart = false;

    int64_t threads() const { return width * layout::warpgroup_size; }
  };

  Emitter(KernelOp kernel, const CompileOptions& options, inlay::detail::LaunchRecipe& launch);

  /// Lowers `body` for the producer, or for the program beside it.
  void as_team(bool is_producer, function_ref<void()> body);

  /// Lowers a role with the thread's place read again. What several roles share has to fit the few
  /// registers that lie below both the accumulators and the least budget.
  void as_role(function_ref<void()> body);

  /// Attributes the following instructions to an op of the kernel.
  void locate_at(Operation* op);

  /// What a thread holds of a value of the kernel.
  SmallVector<Value> elements(Value value) const { return values_.lookup(value); }
  Value element(Value value, int64_t number) const { return values_.at(value)[number]; }
  Value scalar(Value value) const { return values_.at(value).front(); }
  void define(Value value, ValueRange elements) { values_[value] = elements; }

  /// The sum of the kernel's scalars `terms`, as an integer of `bits` bits.
  Value sum(ArrayRef<Value> terms, unsigned bits);
  /// Of an operand's first element, on a rank or on this one.
  Value global_address(OperandOp operand, Value rank);
  /// The same place in the shared memory of a block of the cluster.
  Value in_block(Value address, Value block) {
    return ptx_value("mapa.shared::cluster.u32 $0, $1, $2;", {address, block}, getI32Type());
  }
  /// The operand that goes with `.L2::cache_hint`.
  Value cache_policy(CachePolicy policy);
  /// The address of an element of a shared view's root, before any swizzle permutes it.
  Value shared_address(const View& view, ArrayRef<Value> root_coordinates);
  /// That address for the first element of a view.
  Value shared_address(Value ref);
  /// This warpgroup's part of the exchange buffer.
  Value exchange_address(Value buffer) {
    return shared_address(View(buffer), {thread.warpgroup, int32(0)});
  }
  /// A shared view's first coordinates in its root. With bounds checks, they are inside it.
  SmallVector<Value> shared_origin(const View& view);

  /// The scope at which the ControlBlock and the semaphores are accessed.
  std::string scope() const { return launch.waits_for_peers ? "sys" : "gpu"; }

  /// How a thread holds an element: one of a float type that LLVM lacks is an integer.
  Type held_type(Type type);
  /// The register that carries this many bits to or from memory. PTX has none of 8 bits.
  Type word_type(int64_t bits) { return getIntegerType(std::max<int64_t>(bits, 16)); }
  Value to_word(ValueRange elements);
  /// `element` is a held type.
  SmallVector<Value> from_word(Value word, Type element, int64_t count);

  /// Runs `body` in the threads where `condition` holds.
  void when(Value condition, function_ref<void()> body);
  void repeat(Value begin, Term end, int64_t step, function_ref<void(Value index)> body);

  CompileOptions options;
  Facts facts = Facts::with_variables();
  Thread thread;
  Team team;
  /// The allocations of barriers that `inlay.arrive` arrives on, with the warps that do it.
  DenseMap<Operation*, int64_t> arrived_on;
  /// Those that `inlay.draw` arrives on.
  DenseSet<Operation*> drawn_to;
  /// Threads access other blocks' shared memory, so barriers and fences have to cover that.
  bool shares_memory = false;

 private:
  void place_thread(Value index);

  DenseMap<Value, SmallVector<Value>> values_;
  DenseMap<Operation*, int> shared_buffers_;
  DenseMap<Operation*, int> operands_;
};

}  // namespace inlay::ir
