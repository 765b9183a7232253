// LLVM's back end, without those of its passes whose time would be quadratic in a large kernel.
// They only tidy, and ptxas does the same work again.
#pragma once

#include "llvm/IR/Function.h"
#include "llvm/IR/LegacyPassManager.h"

namespace inlay::ir {

/// Whether such passes would take longer than all the others.
bool is_large(const llvm::Function& entry);

/// Instructions are selected a block at a time, in a graph that a long block makes slow.
void split_long_blocks(llvm::Function& entry);

class BackEndPasses final : public llvm::legacy::PassManager {
 public:
  /// Call it before any pass is added.
  void suit(const llvm::Function& entry, bool is_collective);

  void add(llvm::Pass* pass) override;

 private:
  llvm::SmallVector<llvm::StringRef> left_out_;
};

}  // namespace inlay::ir
