// A kernel's declarations, as the host sees them.
#pragma once

#include "inlay/compiler/ir/dialect.h"
#include "inlay/runtime/kernel/signature.h"

namespace inlay::ir {

/// Whether the host could compute the value, given its operands.
bool is_host_operation(Value value);
bool is_host_expression(Value value);
/// A copy of such an expression, at a place that follows its extents.
Value remake_host_expression(OpBuilder& b, Value value);
/// Rejects `user` unless the host can compute `value` from the extents and the SM count.
LogicalResult verify_host_expression(Operation* user, Value value);
/// Rejects `user`, which reaches it on another rank, if ranks may lay out a declaration
/// differently.
LogicalResult verify_same_on_all_ranks(Operation* user, Operation* declaration);
/// `value` has passed `verify_host_expression`.
Expr host_expression(Value value);

/// Moves the declarations, and what they are computed from, to before `first`, an op of the kernel.
void hoist_declarations(KernelOp kernel, Operation* first);
/// The same for one op.
void hoist(Operation* op, Operation* first);

/// The position of an extent among the extents, or of an operand or scalar among those.
int signature_index(Operation* declaration);

Signature signature_of(KernelOp kernel);

/// Whether it has scratch or semaphores, which one launch at a time may use.
bool has_workspace(KernelOp kernel);

}  // namespace inlay::ir
