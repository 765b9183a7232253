// Synchronisation within a CTA or a cluster.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

void lower(Emitter& b, InitBarriersOp op);
void lower(Emitter& b, InvalidateBarriersOp op);
void lower(Emitter& b, ArriveOp op);
void lower(Emitter& b, ExpectOp op);
void lower(Emitter& b, DeliverOp op);
void lower(Emitter& b, WaitOp op);
void lower(Emitter& b, TestOp op);
void lower(Emitter& b, SyncOp op);
void lower(Emitter& b, TakeTurnOp op);
void lower(Emitter& b, PassTurnOp op);
void lower(Emitter& b, ProxyFenceOp op);

/// The leader stores its `word` to `slot` in every CTA, and arrives on `barrier` there.
void hand_to_cluster(Emitter& b, Value word, Value slot, Value barrier, bool is_local);

/// One try of a wait. Returns whether the phase has ended.
Value try_wait(Emitter& b, WaitOp op, Value suspend_ns = {});

void sync_warpgroup(Emitter& b);
void sync_cta(Emitter& b);
/// Synchronises the warpgroup, and tells each thread whether `condition` holds in any.
Value any_in_warpgroup(Emitter& b, Value condition);

}  // namespace inlay::ir
