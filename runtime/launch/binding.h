// Checks one rank's arguments against a kernel's signature, and binds its extents.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inlay/runtime/device/allocation.h"
#include "inlay/runtime/device/argument.h"
#include "inlay/runtime/device/reach.h"
#include "inlay/runtime/kernel/fingerprint.h"

namespace inlay::detail {

inline bool are_constant(std::span<const Expr> exprs) {
  return std::ranges::all_of(exprs,
                             [](const Expr& each) { return each.kind == Expr::Kind::constant; });
}

/// The values of one launch on one rank. It is reused, so that a launch does not touch the heap.
class Binding {
 public:
  struct Operand {
    uint64_t bits = 0;  ///< A tensor's address, or a scalar's encoding.
    bool empty = false;
  };

  /// `label` starts each message, and `footer` ends it. The kernel and the device have to outlive
  /// the binding.
  Binding(const CompiledKernel& kernel, const Backend& device, int64_t sm_count, std::string label,
          std::string footer = {});

  /// The operands that other ranks reach also have to be reachable from `peer`.
  void add_peer(const Backend& peer) { peers_.push_back(&peer); }

  /// Throws ArgumentError at the first broken rule.
  void bind(std::span<const Argument> arguments, bool is_capturing = false);
  /// Throws ArgumentError if this rank writes memory that another on its device is given.
  void check_apart_from(const Binding& other) const;
  /// Binds the extents without arguments, to size what is allocated ahead of them.
  void assume(std::span<const int64_t> extents);
  /// Gives a scratch operand its memory, which has to hold it at the bound extents.
  void bind_scratch(size_t operand, const Allocation& memory);

  /// Memory for a scratch operand at the assumed extents.
  std::shared_ptr<Allocation> allocate_scratch(
      size_t operand, const std::function<std::shared_ptr<Allocation>(size_t bytes)>& allocate);

  int64_t evaluate(const Expr& expr) const {
    return is_leaf(expr) ? leaf_value(expr) : expr.evaluate(extents_, sm_count_);
  }
  std::span<const int64_t> extents() const { return extents_; }
  const Operand& operand(size_t index) const { return operands_[index]; }
  /// The index for `operand` of what a kernel addresses that operand from: itself, or if it starts
  /// a table, the lowest tensor of that.
  size_t origin_of(size_t operand) const;
  /// Visits the address of each argument that other ranks reach.
  void visit_remote_addresses(const auto& visit) const {
    for (const Layout& layout : layouts_) {
      if (layout.is_remote) visit(layout.tensor.address);
    }
  }
  /// It changes whenever the extents may have, so what follows from them can be kept until then.
  uint64_t generation() const { return generation_; }
  const std::string& label() const { return label_; }
  /// As in " with m=128, n=64"; empty if there are none. `only_shared` leaves out those by rank.
  std::string spell_extents(bool only_shared = false) const;

  /// An error that blames the operand's declaration; `complaint` continues "operand 'x' ".
  [[noreturn]] void refuse(const OperandSpec& spec, std::string_view complaint) const;

 private:
  struct Layout {
    TensorView tensor;
    const OperandSpec* spec = nullptr;
    size_t operand = 0;
    // These repeat the spec, which would cost a launch several more cache lines.
    uint64_t misalignment = 0;  ///< The bits that its address must not have.
    bool is_scalar = false;
    bool is_constant = false;  ///< Its declaration uses no extent.
    bool is_written = false;
    bool is_remote = false;  ///< Other ranks reach it.
    int element_bits = 0;
    ByteRange bytes{};

    bool may_meet(const Layout& other) const {
      return tensor.address + bytes.begin < other.tensor.address + other.bytes.end &&
             other.tensor.address + other.bytes.begin < tensor.address + bytes.end;
    }
  };

  /// Two arguments, of which the first is written.
  struct Pair {
    size_t written;
    size_t other;
    bool may_coincide;
    // Where they last passed though their ranges met, as interleaved views do at each launch.
    uint64_t generation = 0;
    uint64_t distance = 0;
  };

  /// Operands of one layout, among which the kernel picks.
  struct Table {
    size_t first;
    size_t count;
    size_t lowest;  ///< An entry of `operands_`, after those of the signature.
  };

  /// A size or a stride of an argument, beside its declaration.
  struct Measure {
    const OperandSpec* spec;
    const Expr* declared;
    const char* what;
    size_t dim;
    int64_t given;
  };

  // Most expressions are leaves, and a launch evaluates dozens.
  static bool is_leaf(const Expr& expr) {
    return expr.kind == Expr::Kind::constant || expr.kind == Expr::Kind::extent;
  }
  int64_t leaf_value(const Expr& leaf) const {
    // In this form it compiles without a branch.
    const bool is_extent = leaf.kind == Expr::Kind::extent;
    return (is_extent ? extents_.data() : &leaf.value)[leaf.value * int64_t{is_extent}];
  }

  int64_t scratch_bytes(size_t operand);
  [[noreturn]] void refuse_count(size_t given) const;
  bool repeats_layouts(std::span<const Argument> arguments) const;
  void bind_layouts(std::span<const Argument> arguments);
  void bind_layout(Layout& layout, const TensorView& tensor);
  void bind_address(Layout& layout, const Argument& argument, bool is_capturing);
  [[noreturn]] void refuse_address(const Layout& layout, const Argument& argument) const;
  void check_reach(const Layout& layout, Footprint footprint, bool is_capturing);
  bool has_written_overlap();
  void check_apart(Pair& pair);
  uint64_t encode_scalar(const OperandSpec& spec, const Argument& argument) const;
  const TensorView& checked_tensor(const OperandSpec& spec, const Argument& argument) const;
  void check_span(const OperandSpec& spec, const TensorView& tensor) const;
  void bind_extent(const OperandSpec& spec, const Expr& declared, int64_t value);
  /// Binds the extent that `measure` is the first to give, or checks it now or later.
  void settle(const Measure& measure);
  void check(const Measure& measure) const;
  int64_t evaluate_for(const OperandSpec& spec, const Expr& expr) const;

  const Signature* signature_;
  const Backend* device_;
  int64_t sm_count_;
  std::string label_;
  std::string footer_;
  std::vector<const Backend*> peers_;
  std::vector<int64_t> extents_;
  std::vector<Operand> operands_;
  KnownMemory known_memory_;
  std::vector<Pair> pairs_;
  std::vector<size_t> by_address_;  ///< The tensor arguments, if there are many pairs.
  std::vector<Table> tables_;
  // Most launches differ from the last only in their addresses and scalars.
  std::vector<Layout> layouts_;  ///< By argument.
  bool has_layouts_ = false;
  uint64_t generation_ = 1;
  std::vector<Measure> postponed_;  ///< Formulas, until every extent is bound.
  Shape shape_;
  Shape strides_;
};

/// `check_apart_from`, between the `binding` members of all.
void check_ranks_apart(const auto& ranks) {
  for (const auto& rank : ranks) {
    for (const auto& other : ranks) rank.binding.check_apart_from(other.binding);
  }
}

}  // namespace inlay::detail
