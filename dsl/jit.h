// From a recorded kernel to something to call.
#pragma once

#include "inlay/compiler/kernel.h"
#include "inlay/runtime/launch/instance.h"

namespace inlay {

/// Compiles, or finds in the cache, and loads. Call the result with a stream and the kernel's
/// arguments.
Launcher jit(const Kernel& kernel, const Device& device, const PrepareOptions& options = {},
             const CompileOptions& compiling = {}, const SourceLine& here = calling_line());

/// Compiles, and loads on every rank. Call the result with each argument's values by rank.
MeshInstance jit(const Kernel& kernel, const Mesh& mesh, const PrepareOptions& options = {},
                 const CompileOptions& compiling = {}, const SourceLine& here = calling_line());

}  // namespace inlay
