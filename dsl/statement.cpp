#include "inlay/dsl/statement.h"

#include <fmt/format.h>

#include "inlay/compiler/queries.h"

namespace inlay::detail {
namespace {

struct Access {
  const Statement* statement;
  RegionId region;
  const char* update;  // Null for a load.
  Handle ref;
  Handle result;
  Handle stored;
};

thread_local std::vector<Access> open_accesses;

// A function that the statement calls runs after its arguments, and so does a body.
bool share_statement(const Access& a, const Access& b) {
  const Here one = a.statement->here();
  const Here other = b.statement->here();
  return a.region == b.region && std::string_view(one.function_name()) == other.function_name() &&
         std::string_view(one.file_name()) == other.file_name();
}

void check_order(const Access& earlier, const Access& later) {
  const Here here = later.statement->here();
  const char* update = later.update != nullptr ? later.update : earlier.update;
  if (update == nullptr || !share_statement(earlier, later) ||
      !may_overlap(earlier.ref, later.ref, here) ||
      is_computed_from(later.result, earlier.result, here) ||
      is_computed_from(later.stored, earlier.result, here))
    return;
  const Builder builder(here);
  builder.fail(fmt::format(
      "this statement both updates \"{}\" and reads it elsewhere, in an order that C++ may leave "
      "open; give the {} a {} of its own",
      builder.name(later.ref), update,
      here.line() == earlier.statement->here().line() ? "line" : "statement"));
}

void add(const Access& access) {
  for (const Access& earlier : open_accesses) check_order(earlier, access);
  open_accesses.push_back(access);
}

}  // namespace

Statement::~Statement() {
  std::erase_if(open_accesses, [this](const Access& access) { return access.statement == this; });
}

void Statement::add_load(Handle ref, Handle result) const {
  add({this, current_region(), nullptr, ref, result, result});
}

void Statement::add_update(const char* name, Handle ref, Handle result, Handle stored) const {
  add({this, current_region(), name, ref, result, stored});
}

}  // namespace inlay::detail
