// Loads and stores between registers and global or shared memory.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

/// `rank` is the checked rank of a remote view, and null otherwise.
void lower_memory_load(Emitter& b, LoadOp load, Value rank);
void lower_memory_store(Emitter& b, StoreOp store, Value rank);

}  // namespace inlay::ir
