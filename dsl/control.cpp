#include "inlay/dsl/control.h"

#include <fmt/format.h>

#include "inlay/dsl/terms.h"

namespace inlay {
namespace {

using detail::Builder;

Values typed_like(const Values& models, const detail::Handles& handles) {
  Values values;
  for (size_t at = 0; at < handles.size(); ++at)
    values.emplace_back(handles[at], models[at].dtype());
  return values;
}

}  // namespace

void detail::check_carries(const Values& initial, const Values& next, Here here) {
  if (next.size() != initial.size()) {
    Builder(here).fail(fmt::format("the loop has {} carries and its body returns {}",
                                   initial.size(), next.size()));
  }
  for (size_t at = 0; at < next.size(); ++at) {
    const std::string before = detail::describe(initial[at], here);
    const std::string after = detail::describe(next[at], here);
    if (before != after) {
      Builder(here).fail(
          fmt::format("carry {} starts as {} and the body returns {}", at, before, after));
    }
  }
}

void when(const Term& condition, const Body& then, const Body& otherwise) {
  const Builder builder(condition.here());
  const Value test = condition.value();
  if (const std::string type = detail::describe(test, condition.here()); type != "bool") {
    builder.fail(fmt::format("a condition must be a bool scalar, not {}", type));
  }
  builder.branch(handle_of(test), then, otherwise);
}

void loop(const Range& range, const std::function<void(Value)>& body) {
  loop(range, Values(), [&](const Value& index, const Values&) {
    body(index);
    return Values();
  });
}

Value loop(const Range& range, const Term& initial,
           const std::function<Value(Value, Value)>& body) {
  return loop(range, Values{initial.value()},
              [&](const Value& index, const Values& carries) {
                return Values{body(index, carries.front())};
              })
      .front();
}

Values loop(const Range& range, const Values& initial,
            const std::function<Values(Value, Values)>& body) {
  const Here here = range.end.here();
  const Value begin = range.begin.integer("a loop's bound");
  const Value end = range.end.integer("a loop's bound");
  const Value step = range.step.integer("a loop's step");
  const auto record_body = [&](detail::Handle index, const detail::Handles& carries) {
    const Values next = body({index, i64}, typed_like(initial, carries));
    detail::check_carries(initial, next, here);
    return detail::handles_of(next);
  };
  return typed_like(initial, Builder(here).loop(handle_of(begin), handle_of(end), handle_of(step),
                                                detail::handles_of(initial), record_body));
}

void while_loop(const std::function<Value()>& condition, const Body& body, Here here) {
  Builder(here).repeat([&] {
    const Value goes_on = condition();
    when({goes_on, here}, body);
    return handle_of(goes_on);
  });
}

void on_warpgroups(const Role& role, const Body& body, Here here) {
  // A sum that wraps ends before the role begins, and is refused.
  const auto end = static_cast<int64_t>(static_cast<uint64_t>(role.first) + role.count);
  Builder(here).role(role.first, end, role.registers, body);
}

}  // namespace inlay
