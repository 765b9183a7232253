// The passes that every kernel needs. driver/pipeline.cpp puts them in order.
#pragma once

#include "inlay/compiler/ir/dialect.h"
#include "inlay/compiler/kernel.h"

namespace inlay::ir {

/// Marks a loop that the assembler must not unroll.
inline constexpr StringLiteral stays_rolled = "rolled";
/// Marks an arrival that only hands a stage back, and so may be put off.
inline constexpr StringLiteral frees_stage = "frees_stage";
/// Marks the slice that cuts a padded product down to its size, and can keep its layout.
inline constexpr StringLiteral drops_padding = "drops_padding";

/// Removes the spans of named scopes, or for a profile keeps them out of the other passes' way.
LogicalResult settle_spans(KernelOp kernel, const CompileOptions& options);

/// Leaves a copy of gathered rows one column of each tile of indices, where that pays.
LogicalResult narrow_picks(KernelOp kernel);

/// Gives every tile a register layout, or rejects a tile that would need two.
LogicalResult infer_layouts(KernelOp kernel);

/// Rejects a kernel that would take too long to compile.
LogicalResult limit_size(KernelOp kernel);

/// Gives a buffer of shared memory to the ops that move elements between threads.
LogicalResult reserve_exchange(KernelOp kernel);

/// Places each scope's buffers on a stack, aligned as their uses need, and records the peak.
LogicalResult plan_shared_memory(KernelOp kernel);

/// Shares the CTA's registers out among its warpgroups, and checks that each has enough.
LogicalResult budget_registers(KernelOp kernel);

/// Replaces each scope by its body, between the set-up and the tear-down of its allocations.
LogicalResult guard_scopes(KernelOp kernel);

/// Replaces roles by branches. When warpgroups trade registers, each set of them gets its own copy
/// of the kernel from the first role on, because ptxas allocates registers branch by branch.
LogicalResult specialize_warpgroups(KernelOp kernel);

/// Checks the run-time indices that are not proved to be in bounds.
LogicalResult guard_indices(KernelOp kernel, const CompileOptions& options);

/// Of checks in a row whose indices differ by constants, keeps the lowest and the highest.
LogicalResult merge_checks(KernelOp kernel);

/// Gives the copies that TMA cannot do to the warpgroup's threads, with a remark that says why.
LogicalResult route_copies(KernelOp kernel);

/// Inserts the barriers, fences and waits that make a warpgroup behave as one sequential thread.
LogicalResult order_accesses(KernelOp kernel);

/// Turns TMA's copies into tensor maps and boxes.
LogicalResult lower_copies(KernelOp kernel);

/// Turns the threads' copies into loops of loads and stores.
LogicalResult lower_thread_copies(KernelOp kernel);

/// Deals each long run of TMA boxes out to the warps of its warpgroup.
LogicalResult share_boxes(KernelOp kernel);

/// If launches are to overlap, makes each warpgroup wait after its prologue.
LogicalResult overlap_launches(KernelOp kernel, const CompileOptions& options);

/// Replaces the kernel by an LLVM function for one thread, and describes how to launch that.
LogicalResult lower_to_threads(KernelOp kernel, const CompileOptions& options,
                               inlay::detail::LaunchRecipe& launch);

/// Keeps one of each of that function's constants, at its start, and of each term of an address.
LogicalResult merge_constants(ModuleOp module);

/// Turns that function's loops and branches into blocks.
LogicalResult flatten_control_flow(ModuleOp module);

/// These turn the rest of its ops into the LLVM dialect's.
LogicalResult convert_arithmetic(ModuleOp module);
LogicalResult convert_branches(ModuleOp module);

/// Adds to each op's location the body that it stands in.
LogicalResult note_bodies(KernelOp kernel);

}  // namespace inlay::ir
