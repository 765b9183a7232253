// Checks that a mistake gets a typed error that gives the rule and the author's line.
#pragma once

#include "inlay/tests/dsl/harness.h"

namespace inlay::test {

// The error must blame a line of the caller's file, no more than a few from the call.
template <typename E = KernelError>
E refused(const std::string& expected, const Body& body, Here here = Here::current()) {
  INFO("the case at line " << here.line());
  try {
    compile(record("misuse", body));
  } catch (const E& error) {
    CHECK_CONTAINS(error.what(), expected);
    CHECK(error.where().file == here.file_name());
    CHECK(std::abs(error.where().line - static_cast<int>(here.line())) < 12);
    return error;
  }
  FAIL("nothing was thrown");
  throw InternalError("unreachable");
}

template <typename E = KernelError>
E refused_in_scope(const std::string& expected, const std::function<void(Scope&)>& body,
                   Here here = Here::current()) {
  return refused<E>(expected, [&] { run_scoped(body, here); }, here);
}

}  // namespace inlay::test
