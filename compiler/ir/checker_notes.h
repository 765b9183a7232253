// A note tells the checker what the instructions cannot show. It is PTX that is only a comment, so
// it costs nothing on a GPU. runtime/emulator/instructions/note_ops.cpp says what each one means.
#pragma once

#include "inlay/compiler/ir/dialect.h"

namespace inlay::ir {

inline constexpr StringLiteral note_prefix = "//inlay.";

/// `buffer` is shared memory, whole or at indices of its leading dimensions.
inline void create_note(OpBuilder& builder, Location loc, StringRef name, Value buffer) {
  RunPtxOp::create(builder, loc, (note_prefix + name).str(), ValueRange(buffer),
                   /*leader_only=*/false);
}

/// Stands for an access to a buffer that has moved from shared memory into registers.
inline void create_register_note(OpBuilder& builder, Location loc, StringRef name, int64_t buffer) {
  RunPtxOp::create(builder, loc, (note_prefix + name + " " + Twine(buffer) + ";").str(),
                   ValueRange(), /*leader_only=*/false);
}

inline bool is_register_note(Operation* op) {
  auto ptx = dyn_cast<RunPtxOp>(op);
  return ptx && op->getNumOperands() == 0 && ptx.getText().starts_with(note_prefix) &&
         ptx.getText().find_first_of("\r\n") == StringRef::npos;
}

/// A note accesses nothing, and orders nothing.
inline bool is_note(Operation* op) {
  auto ptx = dyn_cast<RunPtxOp>(op);
  if (!ptx || !ptx.getText().starts_with(note_prefix) || op->getNumOperands() != 1) return false;
  const auto buffer = dyn_cast<RefType>(op->getOperand(0).getType());
  return buffer && buffer.getSpace() == Space::shared && buffer.holds_data();
}

}  // namespace inlay::ir
