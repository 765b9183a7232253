#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

void lower(Emitter& b, ConvertOp op);

}  // namespace inlay::ir
