#include "inlay/runtime/device/fault_record.h"

#include <algorithm>
#include <utility>

namespace inlay::detail {

FaultRecord::FaultRecord(const std::shared_ptr<const CompiledKernel>& kernel, int rank,
                         std::string footer, const std::shared_ptr<Allocation>& control_block,
                         std::vector<std::weak_ptr<Allocation>> inboxes)
    : kernel_(kernel),
      rank_(rank),
      footer_(std::move(footer)),
      control_block_(control_block),
      inboxes_(std::move(inboxes)),
      has_peers_(kernel->signature.ranks > 1) {}

void FaultRecord::add(const Fault& fault) {
  const std::shared_ptr<const CompiledKernel> kernel = kernel_.lock();
  if (!kernel) return;
  FaultNotice notice = FaultNotice::of(fault, *kernel, rank_);
  notice.message += footer_;
  const std::scoped_lock lock(mutex_);
  ++latest_.count;
  // Launches after a failed one can only say that it failed.
  if (!latest_.notice || notice.kind != FaultNotice::Kind::symptom) {
    latest_.notice = std::move(notice);
  }
  has_failed_ = true;
}

void FaultRecord::read_mark(BackendStream& stream) {
  if (!has_peers_ || has_failed_) return;
  const std::shared_ptr<Allocation> memory = control_block_.lock();
  const std::shared_ptr<const CompiledKernel> kernel = kernel_.lock();
  if (!memory || !kernel) return;
  uint32_t failed = 0;
  memory->backend()->read_after(stream, std::as_writable_bytes(std::span(&failed, 1)),
                                memory->address() + offsetof(ControlBlock, failed));
  if (failed == 0) return;
  add({.kind = FaultKind::abandoned, .subject = kernel->launch.protocol == 1 ? 0 : failed});
}

FaultRecord::Latest FaultRecord::latest() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

void FaultRecord::distrust_semaphores() {
  if (!control_block_.expired()) has_failed_ = true;
}

void FaultRecord::zero_workspace() const {
  const auto zero = [](const std::weak_ptr<Allocation>& part) {
    if (const std::shared_ptr<Allocation> memory = part.lock())
      memory->backend()->fill(memory->address(), std::byte{0}, memory->bytes());
  };
  zero(control_block_);
  std::ranges::for_each(inboxes_, zero);
}

void FaultRecord::clear() {
  const std::scoped_lock lock(mutex_);
  if (latest_.notice) latest_.cleared = std::exchange(latest_.notice, std::nullopt);
  last_ticket = 0;
  has_failed_ = false;
}

void FaultRecord::forget() {
  const std::scoped_lock lock(mutex_);
  latest_.cleared.reset();
}

}  // namespace inlay::detail
