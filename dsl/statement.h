// In `f(x.load(), x.swap(6))` g++ records the swap first and clang the load, so one source would be
// two kernels. Each such call gets a Statement as a temporary argument. C++ keeps that alive to
// the end of the caller's statement, so two that are alive together belong to the same one.
#pragma once

#include <type_traits>

#include "inlay/dsl/value.h"

namespace inlay::detail {

class Statement {
 public:
  Statement(Here here) : here_(here) {}
  Statement(const Statement&) = delete;
  Statement& operator=(const Statement&) = delete;
  ~Statement();

  Here here() const { return here_; }

  // Each throws KernelError if C++ could as well have made this access before another one of the
  // statement, and the order matters.
  void add_load(Handle ref, Handle result) const;
  void add_update(const char* name, Handle ref, Handle result, Handle stored) const;

 private:
  Here here_;
};

/// The Term that an atomic or a swap takes, which brings the Statement with it.
struct NewValue : Term {
  NewValue(const Term& term, Here here = Here::current()) : Term(term), statement(here) {}
  NewValue(const Value& value, Here here = Here::current()) : Term(value, here), statement(here) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  NewValue(Number number, Here here = Here::current()) : Term(number, here), statement(here) {}

  Statement statement;
};

}  // namespace inlay::detail
