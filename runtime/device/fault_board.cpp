#include "inlay/runtime/device/fault_board.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace inlay::detail {
namespace {

constexpr size_t slab_bytes = 16 << 10;

}  // namespace

std::shared_ptr<const FaultBoard::Mailbox> FaultBoard::open(
    Backend& device, std::shared_ptr<FaultRecord> record,
    std::shared_ptr<const CompiledKernel> kernel) {
  const std::unique_lock lock = reserve_slot(device);
  const size_t index = free_slots_.back();
  free_slots_.pop_back();
  Slot& slot = slots_[index];
  *slot.report = {.flags = flags_address_};
  slot.record = std::move(record);
  slot.kernel = std::move(kernel);
  return {new Mailbox{slot.address}, [board = shared_from_this(), index](const Mailbox* mailbox) {
            board->close(index);
            delete mailbox;
          }};
}

void FaultBoard::prepare(Backend& device) { reserve_slot(device).unlock(); }

DeviceAddress FaultBoard::count_address(Backend& device) {
  std::call_once(has_count_, [&] {
    prepare(device);
    const DeviceAddress count = device.allocate(sizeof(FaultCount));
    device.zero_fresh(count, sizeof(FaultCount));
    std::atomic_ref(flags_.load()->count) = count;
  });
  return flags_.load()->count;
}

std::unique_lock<std::mutex> FaultBoard::reserve_slot(Backend& device) {
  std::unique_lock lock(mutex_);
  if (!free_slots_.empty()) return lock;
  // The device's own lock may be held where a mailbox is closed.
  lock.unlock();
  const MappedMemory memory = device.allocate_mapped(slab_bytes);
  lock.lock();
  size_t offset = 0;
  if (flags_address_ == 0) {
    flags_address_ = memory.address;
    flags_ = reinterpret_cast<FaultFlags*>(memory.host);
    offset = sizeof(FaultReport);
  }
  for (; offset + sizeof(FaultReport) <= slab_bytes; offset += sizeof(FaultReport)) {
    free_slots_.push_back(slots_.size());
    slots_.push_back(
        {reinterpret_cast<FaultReport*>(memory.host + offset), memory.address + offset});
  }
  return lock;
}

void FaultBoard::post(const std::exception_ptr& error) {
  const std::scoped_lock lock(mutex_);
  posted_ = error;
  std::atomic_ref(flags_.load()->raised) = 1;
}

void FaultBoard::withdraw(const std::exception_ptr& error) {
  const std::scoped_lock lock(mutex_);
  if (posted_ == error) posted_ = nullptr;
  read_reports();
}

void FaultBoard::close(size_t slot) {
  const std::scoped_lock lock(mutex_);
  read_reports();
  std::exchange(slots_[slot].record, nullptr)->is_closed = true;
  slots_[slot].kernel.reset();
  free_slots_.push_back(slot);
}

// A report that is posted between the first scan and the lowering is found by the second.
void FaultBoard::read_reports() {
  const std::atomic_ref raised(flags_.load()->raised);
  if (raised == 0) return;
  scan_slots();
  if (!unheard_.empty() || posted_) return;
  is_lowering_ = true;
  raised = 0;
  scan_slots();
  if (!unheard_.empty()) raised = 1;
  is_lowering_ = false;
}

void FaultBoard::scan_slots() {
  for (const Slot& slot : slots_) {
    if (!slot.record || read(slot.report->state) != FaultReport::raised) continue;
    slot.record->add(slot.report->fault);
    std::atomic_ref(slot.report->state) = FaultReport::empty;
    if (std::ranges::count(unheard_, slot.record) == 0) unheard_.push_back(slot.record);
  }
}

void FaultBoard::note_heard(const std::shared_ptr<FaultRecord>& record) {
  last_heard_ = record;
  hearers_ = {std::this_thread::get_id()};
  has_heard_ = true;
}

void FaultBoard::check_for_this_thread() {
  check();
  if (!has_heard_) return;
  const std::scoped_lock lock(mutex_);
  const std::optional<FaultNotice> notice = last_heard_->latest().notice;
  has_heard_ = notice.has_value();
  if (notice && hearers_.insert(std::this_thread::get_id()).second) notice->raise();
}

void FaultBoard::collect() {
  const std::scoped_lock lock(mutex_);
  read_reports();
}

std::optional<FaultNotice> FaultBoard::likeliest_cause() const {
  std::vector<FaultNotice> notices;
  for (const std::shared_ptr<FaultRecord>& record : unheard_) {
    if (std::optional<FaultNotice> notice = record->latest().notice) notices.push_back(*notice);
  }
  if (notices.empty()) return std::nullopt;
  const auto first = std::ranges::min_element(notices, {}, &FaultNotice::kind);
  std::rotate(notices.begin(), first, first + 1);
  return FaultNotice::joined(notices);
}

void FaultBoard::throw_unheard() {
  const std::scoped_lock lock(mutex_);
  read_reports();
  const std::optional<FaultNotice> cause = likeliest_cause();
  const std::exception_ptr posted = cause ? nullptr : std::exchange(posted_, nullptr);
  if (cause) note_heard(unheard_.back());
  unheard_.clear();
  read_reports();
  if (posted) std::rethrow_exception(posted);
  if (cause) last_thrown_ = cause;
  if (read(flags_.load()->trapped) != 0 && last_thrown_) {
    last_thrown_->raise(
        "\n  it trapped, as FaultPolicy::trap asks, so this process cannot use the GPU again");
  }
  if (cause) cause->raise();
}

void FaultBoard::dismiss(std::span<const std::shared_ptr<FaultRecord>> records) {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<FaultRecord>& record : records) {
    if (std::erase(unheard_, record) > 0) note_heard(record);
  }
  read_reports();
}

void FaultBoard::clear(std::span<const std::shared_ptr<FaultRecord>> records) {
  for (const std::shared_ptr<FaultRecord>& record : records) record->zero_workspace();
  collect();
  dismiss(records);
  for (const std::shared_ptr<FaultRecord>& record : records) record->clear();
  const std::scoped_lock lock(mutex_);
  for (const Slot& slot : slots_) {
    if (slot.record && std::ranges::count(records, slot.record) > 0) {
      *slot.report = {.flags = flags_address_};
    }
  }
}

// A healthy instance may be in another thread's hands, or in step with other ranks.
void FaultBoard::clear_failed() {
  std::unique_lock lock(mutex_);
  posted_ = nullptr;
  read_reports();
  std::vector<std::shared_ptr<FaultRecord>> records = unheard_;
  if (last_heard_) records.push_back(last_heard_);
  for (const Slot& slot : slots_) {
    if (slot.record) records.push_back(slot.record);
  }
  lock.unlock();
  std::vector<std::shared_ptr<FaultRecord>> failed;
  std::ranges::copy_if(records, std::back_inserter(failed), &FaultRecord::has_failed);
  clear(failed);
  for (const std::shared_ptr<FaultRecord>& record : records) record->forget();
}

std::string FaultBoard::unheard_message() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return {};
  read_reports();
  const std::optional<FaultNotice> cause = likeliest_cause();
  return cause ? cause->text() : "";
}

}  // namespace inlay::detail
