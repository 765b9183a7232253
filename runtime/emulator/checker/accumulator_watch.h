// The registers that a warp lends to its wgmma. They are off limits until it has waited, and after
// any other use a wgmma needs a wgmma.fence.
#pragma once

#include <algorithm>
#include <vector>

#include "inlay/runtime/emulator/checker/event.h"

namespace inlay::emulator {

class WarpWatch;

class AccumulatorWatch {
 public:
  explicit AccumulatorWatch(const WarpWatch& warp) : warp_(warp) {}

  /// An instruction other than a wgmma that has such registers.
  void touch(const Instruction& instruction);
  void fence() { ++fences_; }
  void issue(const Instruction& wgmma, uint64_t number);
  void wait(uint64_t count) { awaited_ = std::max(awaited_, count); }

 private:
  struct Register {
    const Instruction* wgmma = nullptr;
    uint64_t wgmma_number = 0;
    bool wgmma_writes = false;
    const Instruction* toucher = nullptr;
    uint64_t fences_before_touch = 0;
  };

  Register& at(const Instruction::Use& use);

  const WarpWatch& warp_;
  std::vector<Register> registers_;  ///< By row.
  uint64_t fences_ = 0;
  uint64_t awaited_ = 0;
};

}  // namespace inlay::emulator
