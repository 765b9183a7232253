// Programmatic dependent launch. passes/overlap_launches.cpp decides whether, and where.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

/// If the kernel overlaps, says so in its recipe and lets the stream's next launch start.
void start_overlap(Emitter& b);
/// Has TMA fetch a lowered map during the prologue, if there is one.
void prefetch(Emitter& b, TensorMapOp map);
/// If the kernel holds the next launch and this wait is the last thing it does, lets that start.
void release_held_launch(Emitter& b, CopyOutWaitOp wait);
void lower(Emitter& b, FollowOp op);

}  // namespace inlay::ir
