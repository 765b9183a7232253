// Accumulators and wgmma.
//
// An accumulator is a range of PTX registers with a name of its own, which LLVM never sees. LLVM
// therefore cannot move or copy one while a wgmma is in flight, which would make ptxas serialise
// the tensor cores, and it has no 128 values to carry round each loop.
#pragma once

#include "inlay/compiler/lowering/emitter.h"

namespace inlay::ir {

class TensorCores {
 public:
  explicit TensorCores(Emitter& emitter) : b_(emitter) {}

  /// At the start of the kernel.
  void enter();
  void load(LoadOp load);
  void store(StoreOp store);
  LogicalResult multiply(WgmmaOp wgmma);
  void wait(WgmmaWaitOp wait);
  /// The names of the registers behind a view, in the order of its layout.
  SmallVector<std::string> registers_of(Value accumulator);

 private:
  layout::AccumulatorSplit split_of(Value accumulator) const;
  /// The rows and columns that one warpgroup has of the accumulator or its root, of this type.
  std::array<int64_t, 2> own_part(Value accumulator, RefType type) const;
  /// Moves a tile into named registers, packed.
  SmallVector<std::string> hold(Value tile);

  Emitter& b_;
  size_t held_tiles_ = 0;
  DenseMap<Operation*, size_t> numbers_;
  DenseMap<Operation*, int64_t> uses_;  // Of each buffer, so far.
  DenseSet<Operation*> overwriting_;    // The wgmma that stand in for a store of zeros.
};

}  // namespace inlay::ir
