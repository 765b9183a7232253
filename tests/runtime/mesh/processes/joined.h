#pragma once

#include "inlay/tests/dsl/kernels/collective/soak.h"
#include "inlay/tests/support/processes.h"

namespace inlay::test {

inline Mesh join_test_processes(const JoinOptions& options = {}) {
  return Mesh::from_environment(on_gpu() ? std::nullopt : std::optional(Device::emulator()),
                                options);
}

/// Emulated processes have only transfers.
inline std::vector<CollectivePath> paths_of(const Mesh& mesh) {
  if (!mesh.maps_peers()) return {CollectivePath::transfers};
  return {CollectivePath::mapped, CollectivePath::transfers};
}

/// What all ranks' `value`s add up to.
inline double sum_over(const Mesh& mesh, double value) {
  const Buffer buffer = mesh.allocate_symmetric(f32, {1}).front();
  buffer.write({&value, 1});
  all_reduce(mesh, buffer, buffer);
  mesh.synchronize();
  return buffer.read().front();
}

}  // namespace inlay::test
