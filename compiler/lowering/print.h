// debug_print writes raw values to a log that the host formats. A call to the driver's printf would
// make ptxas serialise every wgmma of the kernel.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

void lower(Emitter& b, PrintOp op);

}  // namespace inlay::ir
