// Recording a kernel, and what it declares: its operands, its extents and the axes of its launch.
// Declarations stand outside every loop, branch, role and scope.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/ref.h"

namespace inlay {

/// Runs `body` once, and returns the kernel that its calls into the DSL describe.
/// A mistake throws KernelError at the author's line.
Kernel record(std::string_view name, const std::function<void()>& body,
              Here here = Here::current());

/// What each launch is checked for, and what the compiler may then rely on.
struct ExtentOptions {
  int64_t multiple_of = 1;
  int64_t max = INT32_MAX;
  /// Each rank may have another value. It then sizes nothing that other ranks reach.
  bool by_rank = false;
};

/// A dynamic size: an i64 that each launch binds. It takes its value from an operand that has it,
/// by itself, as a size or a stride.
Value extent(std::string_view name, const ExtentOptions& options = {}, Here here = Here::current());

/// The SMs that the launch may use: the size of a persistent grid. It is the same on every rank.
Value sm_count(Here here = Here::current());

/// With `overlap_launches`, the stream's next launch starts only as all of this one's CTAs finish.
/// That is a little later, but its neighbouring CTAs then get neighbouring SMs.
void hold_next_launch(Here here = Here::current());

/// What the compiler chooses for a plain kernel. 0 leaves a number to it.
struct PlanOptions {
  int64_t warpgroups = 0;  ///< That its tiles are spread over: 1 to 4.
  int64_t stages = 0;      ///< The buffers of a pipelined load, up to 16. 1 turns pipelining off.
};

/// Chooses in the compiler's place, for a kernel that has no warpgroup axis. Only the order of sums
/// of floats depends on it.
void override_plan(const PlanOptions& options, Here here = Here::current());

/// Constants, extents, `sm_count()`, and `+ - * / % min max ceil_div` of those.
using Sizes = std::vector<Term>;

/// How an operand lies in memory. Each launch is checked for it.
struct OperandOptions {
  Sizes strides{};         ///< In elements. By default, row-major without gaps.
  int64_t alignment = 16;  ///< Of the first element, in bytes.
  /// The dimension along which the ranks' operands make up one array, for the `inlay` command.
  std::optional<int> sharded_dim{};
};

// A launch passes these in the order of their declarations.
Ref input(std::string_view name, DType dtype, const Sizes& shape,
          const OperandOptions& options = {}, Here here = Here::current());
Ref output(std::string_view name, DType dtype, const Sizes& shape,
           const OperandOptions& options = {}, Here here = Here::current());
Ref in_out(std::string_view name, DType dtype, const Sizes& shape,
           const OperandOptions& options = {}, Here here = Here::current());
Value scalar(std::string_view name, DType dtype, Here here = Here::current());

/// Tensors of one type, shape and strides, each wherever it is in memory: the weights of all the
/// layers, say. A launch passes each, and its signature names them "w[0]", "w[1]" and so on.
class Table {
 public:
  Table(OperandKind kind, std::string_view name, int64_t size, DType dtype, const Sizes& shape,
        const OperandOptions& options, Here here);

  int64_t size() const { return size_; }
  /// One of them. The position may be a run-time value, and is guarded as a ref's is.
  Ref operator[](const Term& position) const;

 private:
  Ref all_;
  int64_t size_;
};

// `size` is from 1 to 1,024.
inline Table input_table(std::string_view name, int64_t size, DType dtype, const Sizes& shape,
                         const OperandOptions& options = {}, Here here = Here::current()) {
  return {OperandKind::input, name, size, dtype, shape, options, here};
}
inline Table output_table(std::string_view name, int64_t size, DType dtype, const Sizes& shape,
                          const OperandOptions& options = {}, Here here = Here::current()) {
  return {OperandKind::output, name, size, dtype, shape, options, here};
}
inline Table in_out_table(std::string_view name, int64_t size, DType dtype, const Sizes& shape,
                          const OperandOptions& options = {}, Here here = Here::current()) {
  return {OperandKind::in_out, name, size, dtype, shape, options, here};
}

/// A launch is refused if an operand that is written overlaps another. This lets `written` be the
/// very same tensor as `other`'s operand. You promise that each element is read before it is
/// written, by the warpgroup that writes it or one that it is ordered after. If `other` is a view,
/// the promise is only of that, and holds if the operand is used through such views alone.
void allow_in_place(const Ref& written, const Ref& other, Here here = Here::current());

/// Global memory that the kernel's instance owns. At the start of a launch it holds anything.
Ref scratch(std::string_view name, DType dtype, const Sizes& shape, Here here = Here::current());

namespace detail {
/// Scratch that holds zeros when a launch starts. The kernel has to leave it so.
Ref declare_inbox(std::string_view name, DType dtype, const Sizes& shape, Here here);
}  // namespace detail

/// An axis of the launch. As a value it is this warpgroup's index along the axis, an i64.
class Axis : public Value {
 public:
  Axis(detail::AxisLevel level, std::string_view name, const Term& size);

  const Value& size() const { return size_; }

 private:
  friend detail::AxisLevel level_of(const Axis& axis) { return axis.level_; }

  Axis(detail::AxisLevel level, std::string_view name, const Value& size, Here here);

  Value size_;
  detail::AxisLevel level_;
};

/// Counts clusters, which are single CTAs unless there is a cluster axis. A kernel may have several
/// grid axes; the last varies fastest.
Axis grid_axis(std::string_view name, const Term& size);
/// The CTAs of a cluster: a constant from 1 to 8.
Axis cluster_axis(std::string_view name, const Term& size);
/// The warpgroups of a CTA: a constant from 1 to 8.
Axis warpgroup_axis(std::string_view name, const Term& size);
/// The ranks of the mesh: a constant from 1 to 16.
Axis rank_axis(std::string_view name, const Term& size);

}  // namespace inlay
