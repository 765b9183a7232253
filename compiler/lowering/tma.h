// Tensor maps and TMA transfers. A warpgroup's leader issues all of them, and does the waiting,
// because the hardware keeps groups of stores for each thread.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

void lower(Emitter& b, TensorMapOp op);
/// `rank` is the checked rank of a remote tensor, and null otherwise.
void lower(Emitter& b, TmaLoadOp op, Value rank);
void lower(Emitter& b, TmaStoreOp op, Value rank);
void lower(Emitter& b, CopyOutCommitOp op);
void lower(Emitter& b, CopyOutWaitOp op);

}  // namespace inlay::ir
