#include "inlay/dsl/jit.h"

namespace inlay {

Launcher jit(const Kernel& kernel, const Device& device, const PrepareOptions& options,
             const CompileOptions& compiling, const SourceLine& here) {
  return {compile(kernel, device, compiling), device, options, here};
}

MeshInstance jit(const Kernel& kernel, const Mesh& mesh, const PrepareOptions& options,
                 const CompileOptions& compiling, const SourceLine& here) {
  const Device& device = mesh.devices().front();
  if (kernel.signature().ranks == 1)
    return {compile(kernel, device, compiling), mesh, options, here};
  // If it fails in one process, the others hear why.
  CompiledKernel compiled;
  mesh.agree([&] {
    compiled = compile(kernel, device, compiling);
    return "compiles a kernel";
  });
  return {std::move(compiled), mesh, options, here};
}

}  // namespace inlay
