// Synchronisation within a block or a cluster.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

void lower(Emitter& b, InitBarriersOp op);
void lower(Emitter& b, InvalidateBarriersOp op);
void lower(Emitter& b, ArriveOp op);
void lower(Emitter& b, ExpectOp op);
void lower(Emitter& b, WaitOp op);
void lower(Emitter& b, SyncOp op);
void lower(Emitter& b, ProxyFenceOp op);

void sync_warpgroup(Emitter& b);
void sync_block(Emitter& b);

}  // namespace inlay::ir
