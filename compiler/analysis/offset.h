#pragma once

#include <utility>

#include "inlay/compiler/ir/dialect.h"

namespace inlay::ir {

/// Holds any sum or product of two 64-bit integers.
__extension__ using Wide = __int128;

/// A value as some other plus a constant.
inline std::pair<Value, Wide> split_offset(Value value) {
  Operation* op = value.getDefiningOp();
  const auto offset = isa_and_present<arith::AddIOp, arith::SubIOp>(op)
                          ? constant_of(op->getOperand(1))
                          : std::nullopt;
  if (!offset) return {value, 0};
  return {op->getOperand(0), isa<arith::AddIOp>(op) ? Wide{*offset} : -Wide{*offset}};
}

}  // namespace inlay::ir
