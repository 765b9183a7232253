// How a kernel tells the host and the other ranks of a fault.
//
// The first reporter writes it to the instance's FaultReport, in host memory. Then the kernel
// either drains, which keeps the context, or ends the context at once, so that a host that never
// asks Inlay still finds out. The launch says which.
#pragma once

#include "inlay/compiler/lowering/emitter.h"
#include "inlay/runtime/kernel/control_block.h"

namespace inlay::ir {

class FaultReporter {
 public:
  struct Fault {
    inlay::detail::FaultKind kind;
    Value subject;
    Value expected;
  };

  explicit FaultReporter(Emitter& emitter) : b_(emitter) {}

  /// From now on a fault also marks the ControlBlock of every rank.
  void use_control_block() { has_control_block_ = true; }
  bool has_control_block() const { return has_control_block_; }

  /// The first lane of each warp that gets here reports.
  void report(const Fault& fault, Value seen);
  /// ControlBlock::failed.
  Value failed_rank();

  /// Says that a barrier's wait has passed its deadline.
  void set_stalled();
  /// Whether one has. It crosses PCIe, and so is read only where `looks` holds.
  Value is_stalled(Value looks);

 private:
  Value mailbox() { return b_.parameter(Emitter::ParameterKind::fault_report); }
  void store_if(Value condition, const char* order, Value address, size_t offset, Value value);
  void write(Value is_first, const Fault& fault, Value seen, Value failed);
  void mark_ranks(Value leads);

  Emitter& b_;
  bool has_control_block_ = false;
};

}  // namespace inlay::ir
