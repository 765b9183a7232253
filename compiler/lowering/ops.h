// The lowerings that keep no state of their own, by source file.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

class LaunchProtocol;
class TensorCores;

// arithmetic.cpp and conversions.cpp
/// Repeats a constant, a splat or an elementwise op for each element that the thread holds.
void lower_arithmetic(Emitter& b, Operation* op);
void lower(Emitter& b, InlinePtxOp op);
void lower(Emitter& b, ConvertOp op);
void lower_integers_to_floats(Emitter& b, Operation* op);

// arrays.cpp
void lower(Emitter& b, IotaOp op);
void lower(Emitter& b, arith::CmpIOp op);
void lower(Emitter& b, RearrangeOp op);
void lower(Emitter& b, ConcatenateOp op);
void lower(Emitter& b, TakeOp op);
void lower(Emitter& b, ReduceOp op);

// algorithms/
/// `lower_op` is for the ops of its body.
void lower(Emitter& b, CombineOp op, function_ref<void(Operation*)> lower_op);
void lower(Emitter& b, SortOp op);
void lower(Emitter& b, PhiloxOp op);

// variables.cpp
void load_variable(Emitter& b, LoadOp load);
void store_variable(Emitter& b, StoreOp store);

// tma.cpp
void lower(Emitter& b, TensorMapOp op);
/// `rank` is the checked rank of a remote tensor, and null otherwise.
void lower(Emitter& b, TmaLoadOp op, Value rank);
void lower(Emitter& b, TmaStoreOp op, Value rank);
void lower(Emitter& b, CopyOutCommitOp op);
void lower(Emitter& b, CopyOutWaitOp op);

// overlap.cpp
void let_next_start(Emitter& b);
bool lets_next_start_early(Emitter& b);
/// If the kernel overlaps, says so in its recipe and, unless it has peers, lets the next one start.
void start_overlap(Emitter& b);
/// Has TMA fetch a lowered map during the prologue, if there is one.
void prefetch(Emitter& b, TensorMapOp map);
/// If the kernel holds the next launch and this wait is the last thing it does, lets that start.
void release_held_launch(Emitter& b, CopyOutWaitOp wait);
void lower(Emitter& b, FollowOp op);

// print.cpp and own_ptx.cpp
void lower(Emitter& b, PrintOp op);
void lower(Emitter& b, RunPtxOp op, LaunchProtocol& protocol, TensorCores& tensor_cores);

// checker_notes.cpp
/// Gives a note its buffer's address and size.
void lower_note(Emitter& b, RunPtxOp note);
/// Starts a block by naming the recorded bodies that it stands for.
void announce_bodies(Emitter& b, Block& block);

}  // namespace inlay::ir
