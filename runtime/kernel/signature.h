// What a kernel asks of its caller. Each launch is checked against it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "inlay/runtime/core/dtype.h"
#include "inlay/runtime/core/error.h"
#include "inlay/runtime/core/expr.h"

namespace inlay {

/// A dynamic size or stride, known only at launch. It takes its value from the first tensor
/// argument that has it, alone, as a size or a stride. It is never negative.
struct ExtentSpec {
  std::string name{};
  int64_t multiple_of = 1;
  int64_t max = INT32_MAX;
  SourceLine declared_at{};
  bool by_rank = false;  ///< The ranks of a launch need not agree on it.
};

/// What a kernel does with an operand.
enum class OperandKind : uint8_t {
  input,
  output,
  in_out,
  scalar,   ///< Passed by value; it has no shape.
  scratch,  ///< Global memory that the instance owns; the caller passes nothing for it.
};

/// One operand, as it was declared.
struct OperandSpec {
  std::string name{};
  OperandKind kind = OperandKind::input;
  DType dtype = f32;
  std::vector<Expr> shape{};
  std::vector<Expr> strides{};  ///< In elements, one for each dimension.
  int64_t alignment = 16;       ///< Of the first element, in bytes.
  /// The dimension along which the ranks' tensors, in order, make up one whole array. Without it
  /// each rank has the whole.
  std::optional<int> sharded_dim{};
  SourceLine declared_at{};
  /// Of a written operand: those, by index, that may be the very same tensor.
  std::vector<int> in_place_with{};
  bool is_inbox = false;  ///< Scratch that is all zeros between launches.
};

/// The extents and operands of a kernel.
struct Signature {
  std::vector<ExtentSpec> extents{};
  std::vector<OperandSpec> operands{};  ///< A launch passes all but scratch, in this order.
  int ranks = 1;
};

}  // namespace inlay
