#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace inlay::test {

inline int64_t occurrences(std::string_view text, std::string_view part) {
  int64_t count = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace inlay::test
