#include "inlay/runtime/emulator/checker/history.h"

#include <algorithm>
#include <tuple>

namespace inlay::emulator {
namespace {

constexpr uint32_t fewest_worth_tidying = 32;

bool is_plain_write(const Event& event) { return event.writes() && !event.is_atomic(); }

// Of two events that agree in this, whatever follows the later also follows the earlier.
auto role_of(const Event& event) { return std::tuple(event.end.actor, event.kind, event.scope); }

}  // namespace

// A loop, because a long list would overflow the stack.
void History::release() {
  for (Entry* entry = newest_; entry != nullptr;) {
    Entry* earlier = std::exchange(entry->earlier.newest_, nullptr);
    delete entry;
    entry = earlier != nullptr && --earlier->references == 0 ? earlier : nullptr;
  }
}

History History::then(const Event& event, std::shared_ptr<const Releases> releases) const {
  if (is_plain_write(event) || newest_ == nullptr)
    return History().pushed(event, std::move(releases));
  if (role_of(newest_->event) == role_of(event)) {
    return newest_->earlier.pushed(event, std::move(releases));
  }
  const bool is_long = newest_->count >= 2 * newest_->count_when_tidied + fewest_worth_tidying;
  return (is_long ? without_repeats() : *this).pushed(event, std::move(releases));
}

bool History::may_conflict(const Event& event) const {
  if (newest_ == nullptr || newest_->count == 0) return false;
  if (!event.writes() && newest_->last_write == newest_->plain_write) return false;
  return std::min(event.scope, newest_->narrowest) <
         std::max(newest_->spread, distance(*event.block, *newest_->event.block));
}

History History::pushed(const Event& event, std::shared_ptr<const Releases> releases) const {
  History result;
  Entry& entry = *(result.newest_ = new Entry{event, std::move(releases), *this});
  entry.last_write = event.writes() ? &entry : last_write();
  if (is_plain_write(event)) {
    entry.plain_write = &entry;
    return result;
  }
  entry.narrowest = event.scope;
  entry.count = 1;
  if (newest_ == nullptr) return result;
  entry.plain_write = newest_->plain_write;
  if (newest_->count == 0) return result;
  entry.narrowest = std::min(event.scope, newest_->narrowest);
  entry.spread = std::max(newest_->spread, distance(*event.block, *newest_->event.block));
  entry.count += newest_->count;
  entry.count_when_tidied = newest_->count_when_tidied;
  return result;
}

History History::without_repeats() const {
  std::vector<const Entry*> entries;
  History result = *this;
  for (; result.newest_ != nullptr && result.newest_->count > 0; result = result.newest_->earlier) {
    entries.push_back(result.newest_);
  }
  const auto role = [](const Entry* entry) { return role_of(entry->event); };
  std::ranges::stable_sort(entries, {}, role);
  entries.erase(std::ranges::unique(entries, {}, role).begin(), entries.end());
  std::ranges::sort(entries, {}, &Entry::count);
  for (const Entry* entry : entries) result = result.pushed(entry->event, entry->releases);
  result.newest_->count_when_tidied = result.newest_->count;
  return result;
}

}  // namespace inlay::emulator
