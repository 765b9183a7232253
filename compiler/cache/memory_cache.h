// The most recently used entries, encoded. Its caller does the locking.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <string>

namespace inlay::detail {

class MemoryCache {
 public:
  using Entry = std::shared_ptr<const std::string>;

  /// Null if there is none.
  Entry find(const std::string& key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
    return found->second->second;
  }

  void keep(const std::string& key, Entry entry) {
    if (const auto old = places_.find(key); old != places_.end()) {
      bytes_ -= std::ssize(*old->second->second);
      newest_first_.erase(old->second);
    }
    bytes_ += std::ssize(*entry);
    places_[key] = newest_first_.emplace(newest_first_.begin(), key, std::move(entry));
  }

  void shrink_to(int64_t bytes) {
    for (; bytes_ > bytes; newest_first_.pop_back()) {
      bytes_ -= std::ssize(*newest_first_.back().second);
      places_.erase(newest_first_.back().first);
    }
  }

 private:
  using Order = std::list<std::pair<std::string, Entry>>;

  Order newest_first_;
  std::map<std::string, Order::iterator> places_;
  int64_t bytes_ = 0;
};

}  // namespace inlay::detail
