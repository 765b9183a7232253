// Catch2, version 2 or 3.
#pragma once

#ifdef INLAY_CATCH2_V2
#include <catch2/catch.hpp>
#else
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_all.hpp>
#endif

#include <string>

namespace inlay::test {

/// The message of the `E` that `action` throws. Any other outcome fails the test.
template <typename E>
std::string message_of(const auto& action) {
  try {
    action();
  } catch (const E& error) {
    return error.what();
  }
  FAIL("nothing was thrown");
  return {};
}

/// A message without its last line, which says what kernel it is about.
inline std::string without_footer(const std::string& message) {
  return message.substr(0, message.rfind("\n  in "));
}

inline std::string text_of(std::string_view text) { return std::string(text); }

}  // namespace inlay::test

/// Checks that `text` contains `part`, and shows both when it does not.
#define CHECK_CONTAINS(text, part)                                    \
  do {                                                                \
    const std::string whole_text = ::inlay::test::text_of(text);      \
    const std::string wanted_part = ::inlay::test::text_of(part);     \
    INFO("looking for \"" << wanted_part << "\" in: " << whole_text); \
    CHECK(whole_text.find(wanted_part) != std::string::npos);         \
  } while (false)
