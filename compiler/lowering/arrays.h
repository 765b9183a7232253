// The ops whose elements depend on their places.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

void lower(Emitter& b, IotaOp op);
void lower(Emitter& b, RearrangeOp op);
void lower(Emitter& b, ReduceOp op);

}  // namespace inlay::ir
