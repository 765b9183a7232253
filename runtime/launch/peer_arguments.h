// What a launch passes of the ranks in other processes.
#pragma once

#include <string>
#include <vector>

#include "inlay/runtime/launch/parameter_block.h"
#include "inlay/runtime/launch/tensor_map.h"
#include "inlay/runtime/mesh/processes/symmetric_heap.h"

namespace inlay::detail {

/// The ranks have the same extents and keep what peers reach at the same places of symmetric
/// memory, so this rank's arguments tell all the others'.
class PeerArguments {
 public:
  /// Both have to outlive it.
  PeerArguments(const LoadedKernel& loaded, const SymmetricHeap& heap);

  /// Throws ArgumentError for an operand that peers cannot reach. Returns the places of the
  /// caller's operands, in words, for the ranks to compare.
  std::string bind(const Binding& binding, DeviceAddress control_block);

  /// Has `block` follow a rank's value of the parameter at `position`, which is of every rank.
  size_t lay_out(ParameterBlock& block, size_t offset, size_t position, size_t rank) const {
    const auto& [words, maps] = arrays_[position];
    return maps.empty() ? block.follow(offset, words[rank])
                        : block.follow(offset, maps[rank].map());
  }

 private:
  struct Array {
    std::vector<uint64_t> words;
    std::vector<TensorMapSlot> maps;
  };

  const CompiledKernel* kernel_;
  const SymmetricHeap* heap_;
  std::vector<Array> arrays_;
};

}  // namespace inlay::detail
