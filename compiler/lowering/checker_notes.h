// The comments in the PTX that the checker reads.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

/// Gives a note its buffer's address and size.
void lower_note(Emitter& b, RunPtxOp note);

/// Starts a block by naming the recorded bodies that it stands for.
void announce_bodies(Emitter& b, Block& block);

}  // namespace inlay::ir
