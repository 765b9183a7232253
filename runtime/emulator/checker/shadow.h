// A history for each byte of an address space.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <unordered_map>

#include "inlay/runtime/emulator/checker/history.h"

namespace inlay::emulator {

class Shadow {
 public:
  /// Replaces each history in the range by `next(history, address)`.
  void update(uint64_t address, uint64_t bytes, const auto& next) {
    for (const uint64_t end = address + bytes; address < end;) {
      Page& page = page_at(address);
      const uint64_t page_end = std::min(end, (address / page_bytes + 1) * page_bytes);
      while (address < page_end) {
        const uint64_t count = std::min(page_end - address, line_bytes - address % line_bytes);
        page[address % page_bytes / line_bytes].update(address, count, next);
        address += count;
      }
    }
  }

  /// The same for whole lines of 16 bytes.
  void update_lines(std::span<const uint32_t> addresses, const auto& next) {
    for (const uint64_t address : addresses) {
      page_at(address)[address % page_bytes / line_bytes].update(address, line_bytes, next);
    }
  }

 private:
  static constexpr uint64_t line_bytes = 16;
  static constexpr uint64_t page_bytes = 4096;

  /// Most are only ever accessed whole, and have one history for all their bytes.
  class Line {
   public:
    void update(uint64_t address, uint64_t count, const auto& next) {
      if (bytes_ || count != line_bytes) return update_bytes(address, count, next);
      whole_ = next(whole_, address);
    }

   private:
    using Bytes = std::array<History, line_bytes>;

    [[gnu::noinline]] void update_bytes(uint64_t address, uint64_t count, const auto& next) {
      if (!bytes_) {
        if (next(whole_, address) == whole_) return;
        bytes_ = std::make_unique<Bytes>();
        bytes_->fill(std::exchange(whole_, {}));
      }
      for (const uint64_t end = address + count; address < end; ++address) {
        History& history = (*bytes_)[address % line_bytes];
        history = next(history, address);
      }
      if (!std::equal(bytes_->rbegin() + 1, bytes_->rend(), bytes_->rbegin())) return;
      whole_ = bytes_->front();
      bytes_.reset();
    }

    History whole_;
    std::unique_ptr<Bytes> bytes_;
  };

  using Page = std::array<Line, page_bytes / line_bytes>;

  Page& page_at(uint64_t address) {
    const uint64_t number = address / page_bytes;
    if (recent_ == nullptr || number != recent_number_) recent_ = &pages_[recent_number_ = number];
    return *recent_;
  }

  std::unordered_map<uint64_t, Page> pages_;
  Page* recent_ = nullptr;
  uint64_t recent_number_ = 0;
};

}  // namespace inlay::emulator
