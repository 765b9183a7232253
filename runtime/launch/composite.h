// A collective that the host puts together from kernels and transfers.
#pragma once

#include "inlay/runtime/launch/instance.h"

namespace inlay {

/// Checks the whole, and compares it between processes, as one launch. Its kernels go to the
/// streams of the call, and its transfers to a second stream of each rank. Every process makes the
/// same calls.
class CompositeLaunch {
 public:
  /// `whole` declares the operands, with those of scratch last. Its code is only compared.
  CompositeLaunch(CompiledKernel whole, const Mesh& mesh, const PrepareOptions& options,
                  const SourceLine& here = calling_line());

  /// Checks the arguments, and then calls `enqueue`. Calls from several threads take turns.
  void launch(std::span<const std::vector<Argument>> arguments_by_rank,
              const std::function<void()>& enqueue, LocalStreams streams = {}) const;
  /// Within `enqueue`: where its kernels go.
  LocalStreams streams() const;

  /// `number` counts the scratch operands.
  DeviceAddress scratch(size_t local_rank, size_t number = 0) const;
  /// Within `enqueue`: a `ring_shift` of `bytes`, which starts once the kernels so far are done.
  /// `distance` is from 1 to the mesh's size, less one. The views lie within checked operands.
  void transfer(std::span<const TensorView> sources, std::span<const TensorView> targets,
                size_t bytes, int distance) const;
  /// The kernels that follow wait for the transfers so far, as does whatever follows the launch.
  void await_transfers() const;

 private:
  struct State;

  void await_kernels() const;

  Mesh mesh_;
  std::shared_ptr<State> state_;
};

}  // namespace inlay
