// The author's own PTX.
#pragma once

#include "inlay/compiler/lowering/launch_protocol.h"
#include "inlay/compiler/lowering/tensor_cores.h"

namespace inlay::ir {

void lower(Emitter& b, RunPtxOp op, LaunchProtocol& protocol, TensorCores& tensor_cores);

}  // namespace inlay::ir
