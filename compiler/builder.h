// The interface through which the DSL records a kernel. It shows no MLIR, only opaque handles.
// Each op is verified as it is recorded, and a mistake throws KernelError at the author's line.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <source_location>
#include <span>
#include <string_view>
#include <vector>

#include "inlay/compiler/kernel.h"

namespace inlay::detail {
class Recording;
}  // namespace inlay::detail

#pragma GCC visibility push(default)
namespace inlay::detail {

/// A value or a ref of one recording. The default one is neither.
struct Handle {
  uint64_t recording = 0;
  size_t index = 0;
};

using Handles = std::vector<Handle>;
/// Names the body of a kernel, loop, branch, role or scope, uniquely in the process. 0 is none.
using RegionId = uint64_t;

/// Stands in a shape for a size that is not a constant.
inline constexpr int64_t open_size = INT64_MIN;

enum class AxisLevel : uint8_t { warpgroup, cluster, grid, rank };
enum class Storage : uint8_t { shared, accumulator, variable };
enum class SyncTeam : uint8_t { warpgroup, block, cluster };

enum class BinaryOp : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  ceil_divide,
  remainder,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
};

enum class Update : uint8_t { add, min, max, exchange, bit_and, bit_or, bit_xor, compare_exchange };
enum class Ordering : uint8_t { relaxed, acquire, release, acquire_release };
enum class Sweep : uint8_t { reduce, reduce_in_any_order, scan, reverse_scan };
enum class Eviction : uint8_t { normal, first, last };
enum class Reduction : uint8_t { sum, min, max };
enum class Comparison : uint8_t { equal, not_equal, less, less_equal, greater, greater_equal };

struct OperandDeclaration {
  std::string_view name;
  OperandKind kind;
  DType dtype;
  Handles sizes;
  Handles strides;
  int64_t alignment;
  std::optional<int> sharded_dim;
  std::optional<int64_t> table_size{};
  bool is_inbox = false;
};

/// An axis that the kernel has declared.
struct DeclaredAxis {
  Handle index;
  Handle size;
};

/// The groups of one kind of asynchronous work that a region has started so far.
struct StartedGroups {
  int64_t always = 0;     ///< Outside its loops and branches.
  int64_t sometimes = 0;  ///< Inside them; each op counts once.

  bool any() const { return always + sometimes > 0; }
};

/// Runs `body` and returns what it recorded on this thread.
Kernel record_kernel(std::string_view name, const std::function<void()>& body,
                     std::source_location where);

/// The innermost region that is being recorded on this thread.
RegionId current_region();
/// Whether a handle was made in a region around that one.
bool is_from_outer_region(Handle handle);

/// While it lives, what the declaring file records is attributed to `caller` as well, and errors
/// name `caller`. A helper of the DSL opens one, so that authors see their own lines.
class CalledFrom {
 public:
  explicit CalledFrom(std::source_location caller,
                      std::source_location helper = std::source_location::current());
  CalledFrom(const CalledFrom&) = delete;
  CalledFrom& operator=(const CalledFrom&) = delete;
  ~CalledFrom();

 private:
  Recording& recording_;
};

/// Records into this thread's kernel, on behalf of one source line.
class Builder {
 public:
  /// Throws KernelError when no kernel is being recorded.
  explicit Builder(std::source_location where);

  [[noreturn]] void fail(const std::string& message) const;
  /// Throws for an assignment of `value` to a C++ variable that belongs to another region.
  [[noreturn]] static void fail_assignment(Handle value);

  std::vector<int64_t> shape(Handle handle) const;
  std::optional<int64_t> as_constant(Handle value) const;
  bool is_multiple_of(Handle value, int64_t factor) const;
  Handle size(Handle ref, int64_t dim) const;
  /// Of the operand or buffer that a ref shows.
  std::string name(Handle ref) const;
  /// Whether the memory behind a ref is an operand of this kind.
  bool is_operand(Handle ref, OperandKind kind) const;
  /// A line that stores, or copies out, to the memory behind a ref.
  std::optional<SourceLine> find_store(Handle ref) const;
  /// For each of `inputs` i64 scalars, whether any result of `function` may depend on it.
  /// It records nothing, and `function`, which `what` names, must have no effect on memory.
  std::vector<bool> dependence(std::string_view what, size_t inputs,
                               const std::function<Handles(const Handles&)>& function) const;
  /// Whether no loop, branch or role is being recorded.
  bool runs_once() const;
  /// Whether a scalar is sure to be the same in all the warpgroups and CTAs of a rank.
  bool is_uniform(Handle value) const;
  /// The line of a loop, branch or role around here that those may run differently.
  std::optional<SourceLine> find_divergence() const;

  Handle extent(std::string_view name, int64_t multiple_of, int64_t max, bool by_rank) const;
  Handle sm_count() const;
  void hold_next_launch() const;
  /// 0 leaves a number to the compiler.
  void override_plan(int64_t warpgroups, int64_t stages) const;
  Handle operand(const OperandDeclaration& declaration) const;
  /// `size` tensors, each as declared. Only `table_entry` takes the result.
  Handle table(OperandDeclaration declaration, int64_t size) const;
  Handle table_entry(Handle table, Handle position) const;
  /// Whether a ref is a part of what was declared, or shows it in another order.
  bool is_view(Handle ref) const;
  /// Whether the kernel so far takes a position of an input or an output that is not a constant.
  bool has_run_time_positions() const;
  void allow_in_place(Handle written, Handle other) const;
  Handle scalar(std::string_view name, DType dtype) const;
  Handle semaphores(std::string_view name, const Handles& sizes) const;
  Handle axis(AxisLevel level, std::string_view name, Handle size) const;
  std::vector<DeclaredAxis> axes(AxisLevel level) const;
  /// Makes it an error, which names `user`, to declare another axis of the level.
  void close_axes(AxisLevel level, std::string_view user) const;
  /// Records `body` as the kernel's first statements, from wherever the recording is.
  void at_start(const std::function<void()>& body) const;
  /// Declares one semaphore, with a number after its name that makes it unique.
  Handle counter(std::string_view name) const;

  Handle constant(DType dtype, uint64_t bits) const;
  Handle splat(Handle scalar, std::span<const int64_t> shape) const;
  /// The operands of these have one type and shape.
  Handle binary(BinaryOp op, DType dtype, Handle a, Handle b) const;
  Handle compare(Comparison comparison, DType dtype, Handle a, Handle b) const;
  Handle select(Handle condition, Handle if_true, Handle if_false) const;
  Handle negate_float(Handle value) const;
  Handle cast(Handle value, DType from, DType to) const;
  Handle require_layout(Handle tile, bool of_accumulator) const;
  Handle bitcast(Handle value, DType to) const;
  Handles inline_ptx(std::string_view text, std::span<const DType> results,
                     std::span<const int64_t> shape, const Handles& inputs) const;

  Handle iota(std::span<const int64_t> shape, int64_t dim) const;
  /// Takes each element from the row-major position `offset` plus its coordinates times `strides`.
  Handle rearrange(Handle tile, std::span<const int64_t> shape, std::span<const int64_t> strides,
                   int64_t offset) const;
  Handle reduce(Reduction reduction, DType dtype, Handle tile, std::span<const int64_t> dims) const;
  Handle dot(Handle a, DType a_type, Handle b, DType b_type) const;
  // In these the tiles have `dim`.
  using CombinerBody = std::function<Handles(const Handles& first, const Handles& next)>;
  Handles combine(Sweep sweep, const Handles& tiles, int64_t dim, const CombinerBody& body) const;
  /// The least `count` keys, each of which has a signed integer of every tile.
  Handles sort(const Handles& keys, int64_t dim, int64_t count) const;
  Handle concatenate(const Handles& tiles, int64_t dim) const;
  /// The elements at row-major positions.
  Handle take(Handle tile, Handle positions) const;
  Handle philox(Handle key, Handle high, Handle low, Handle word) const;

  using LoopBody = std::function<Handles(Handle index, const Handles& carries)>;
  Handles loop(Handle begin, Handle end, Handle step, const Handles& carries,
               const LoopBody& body) const;
  /// The body returns whether to run it again.
  void repeat(const std::function<Handle()>& body) const;
  /// Either body may be empty.
  void branch(Handle condition, const std::function<void()>& then,
              const std::function<void()>& otherwise) const;
  void role(int64_t begin, int64_t end, std::optional<int64_t> registers,
            const std::function<void()>& body) const;
  void scope(const std::function<void()>& body) const;
  /// Names what the body records, for the profiler. It opens no region.
  void named_scope(std::string_view name, const std::function<void()>& body) const;

  Handle allocate(Storage storage, std::string_view name, DType dtype,
                  std::span<const int64_t> shape, int64_t swizzle) const;
  Handle allocate_barriers(std::string_view name, std::span<const int64_t> shape,
                           int64_t arrivals) const;
  /// Promises that the CTA waits, within the scope, for all that other CTAs do to `allocation`.
  void mark_drained(Handle allocation) const;
  Handle slice(Handle ref, int64_t dim, Handle start, Handle size) const;
  Handle index(Handle ref, int64_t dim, Handle position) const;
  Handle transpose(Handle ref, std::span<const int64_t> permutation) const;
  Handle remote(Handle ref, Handle rank) const;
  Handle in_block(Handle ref, Handle block) const;
  /// One of the sizes may be -1.
  Handle reshape(Handle ref, const Handles& sizes) const;
  /// Which elements of a load or a gather lie inside their arrays. Nothing for a whole view of a
  /// buffer, unless that is a block of an array.
  std::optional<Handle> edge_mask(Handle ref, const Handles& indices,
                                  std::span<const int64_t> shape) const;
  /// Tells the guards that a select, if it has not folded away, only fills a load in.
  void mark_as_fill(Handle selected, Handle loaded) const;
  Handle load(Handle ref, Eviction eviction = Eviction::normal) const;
  void store(Handle value, Handle ref, Eviction eviction = Eviction::normal) const;
  void prefetch(Handle ref) const;
  Handle gather(Handle ref, const Handles& indices, std::span<const int64_t> shape,
                Eviction eviction) const;
  void scatter(Handle value, Handle ref, const Handles& indices, std::optional<Handle> mask,
               Eviction eviction) const;
  Handle atomic(Update kind, Ordering ordering, DType dtype, Handle value,
                std::optional<Handle> expected, Handle ref, const Handles& indices,
                Handle mask) const;

  void copy_in(Handle source, Handle target, Handle barrier, bool multicast, bool raw,
               Eviction eviction) const;
  void gather_in(Handle source, const Handles& indices, Handle target, Handle barrier) const;
  void copy_out(Handle source, Handle target, std::optional<Update> update,
                Eviction eviction) const;
  void copy_out_commit() const;
  void copy_out_wait(int64_t pending, bool reads_only) const;
  void wgmma(Handle accumulator, Handle a, DType a_type, Handle b, DType b_type) const;
  void wgmma_wait(int64_t pending) const;
  StartedGroups started_wgmmas() const;
  StartedGroups started_copies_out() const;
  /// Whether any of those copies reads the memory behind `ref`.
  bool has_started_copy_from(Handle ref) const;

  void arrive(Handle barrier, std::optional<Handle> cta) const;
  void expect(Handle barrier, Handle bytes) const;
  void wait(Handle barrier, Handle parity) const;
  Handle test(Handle barrier, Handle parity) const;
  void sync(SyncTeam team) const;
  void proxy_fence(bool of_global_memory) const;
  void signal(Handle semaphore, Handle amount, bool everywhere = false) const;
  void await(Handle semaphore, Handle value, bool decrement) const;
  Handle claim(Handle semaphore, Handle value) const;
  Handle peek(Handle semaphore, Handle value) const;
  void draw(Handle semaphore, Handle slot, Handle barrier, bool is_local = false) const;
  void await_ranks() const;
  void send(Handle value, Handle ref) const;
  Handle receive(Handle ref) const;
  void run_ptx(std::string_view text, const Handles& inputs, bool leader_only) const;
  void check(Handle condition, std::string_view message, const Handles& shown) const;
  void print(const std::vector<std::string>& texts, const Handles& values,
             const std::vector<DType>& types) const;

 private:
  /// The recording, with its location set to this builder's line.
  Recording& at() const;

  std::source_location where_;
};

}  // namespace inlay::detail
#pragma GCC visibility pop
