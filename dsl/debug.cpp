#include "inlay/dsl/debug.h"

#include <fmt/format.h>

#include "inlay/dsl/array.h"

namespace inlay {
namespace {

using detail::Builder;

// The texts around the placeholders.
std::vector<std::string> split_format(const Builder& builder, std::string_view format) {
  std::vector<std::string> texts(1);
  while (!format.empty()) {
    const bool is_brace = format.front() == '{' || format.front() == '}';
    if (format.starts_with("{}")) {
      texts.emplace_back();
    } else if (!is_brace || format.starts_with("{{") || format.starts_with("}}")) {
      texts.back() += format.front();
    } else {
      builder.fail("in a format, {} stands for a value, and a brace by itself is written {{ or }}");
    }
    format.remove_prefix(is_brace ? 2 : 1);
  }
  return texts;
}

}  // namespace

void debug_print(std::string_view format, const std::vector<Term>& values, Here here) {
  const Builder builder(here);
  std::vector<std::string> texts = split_format(builder, format);
  if (texts.size() == 1 && !values.empty()) {
    if (!format.empty()) texts.front() += ' ';
    texts.resize(values.size(), " ");
    texts.emplace_back();
  }
  if (texts.size() != values.size() + 1) {
    builder.fail(fmt::format("the format has a {{}} for {} values, and gets {}", texts.size() - 1,
                             values.size()));
  }
  detail::Handles handles;
  std::vector<DType> types;
  for (const Term& term : values) {
    const Value value = term.value();
    handles.push_back(handle_of(value));
    types.push_back(value.dtype());
  }
  builder.print(texts, handles, types);
}

void device_assert(const Term& condition, std::string_view message) {
  const Value all = reduce_min({condition.value(boolean), condition.here()});
  Builder(condition.here()).check(handle_of(all), message, {});
}

void device_assert(const Term& condition, std::string_view message,
                   const std::vector<Term>& values) {
  const Builder builder(condition.here());
  size_t places = 0;
  for (size_t at = message.find("{}"); at != std::string_view::npos;
       at = message.find("{}", at + 2))
    ++places;
  if (places != values.size() || places > 2) {
    builder.fail(
        fmt::format("an assertion shows up to 2 values; its message has a {{}} for {}, and gets {}",
                    places, values.size()));
  }
  detail::Handles shown;
  for (const Term& value : values) shown.push_back(handle_of(value.integer("a value to show")));
  builder.check(handle_of(reduce_min({condition.value(boolean), condition.here()})), message,
                shown);
}

void fail_recording(const std::string& message, Here here) { Builder(here).fail(message); }

void named_scope(std::string_view name, const std::function<void()>& body, Here here) {
  Builder(here).named_scope(name, body);
}

}  // namespace inlay
