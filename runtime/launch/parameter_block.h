// The bytes that a launch hands to its kernel.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "inlay/runtime/device/backend.h"

namespace inlay::detail {

/// It is told once where each parameter's value is kept, so that a launch only copies.
class ParameterBlock {
 public:
  /// Each of these fills the block from `offset`, and returns where it ends. What it follows has to
  /// outlive the block, and not move.
  size_t fix(size_t offset, uint64_t word) {
    const size_t end = claim(offset, sizeof word);
    std::memcpy(&bytes_[offset], &word, sizeof word);
    return end;
  }
  template <typename Word>
    requires(sizeof(Word) == sizeof(uint64_t))
  size_t follow(size_t offset, const Word& word) {
    words_.push_back({offset, &word});
    return claim(offset, sizeof word);
  }
  size_t follow(size_t offset, const TensorMap& map) {
    maps_.push_back({offset, &map});
    return claim(offset, sizeof map);
  }

  void pack() {
    std::byte* const block = bytes_.data();
    for (const auto [at, word] : words_) std::memcpy(block + at, word, sizeof(uint64_t));
    for (const auto [at, map] : maps_) std::memcpy(block + at, map, sizeof(TensorMap));
  }
  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  struct Source {
    size_t offset;
    const void* value;
  };

  size_t claim(size_t offset, size_t bytes) {
    bytes_.resize(offset + bytes);
    return bytes_.size();
  }

  std::vector<std::byte> bytes_;
  std::vector<Source> words_;
  std::vector<Source> maps_;
};

}  // namespace inlay::detail
