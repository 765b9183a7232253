#include "inlay/dsl/declarations.h"

#include <fmt/format.h>

#include "inlay/dsl/terms.h"

namespace inlay {
namespace {

using detail::AxisLevel;
using detail::Builder;

std::vector<Value> integers(const Sizes& terms, const char* what) {
  std::vector<Value> values;
  for (const Term& term : terms) values.push_back(term.integer(what));
  return values;
}

std::vector<Value> row_major_strides(const std::vector<Value>& sizes, Here here) {
  std::vector<Value> strides(sizes.size(), constant(i64, {1, here}));
  for (int64_t dim = std::ssize(sizes) - 2; dim >= 0; --dim) {
    strides[dim] = Term(strides[dim + 1], here) * Term(sizes[dim + 1], here);
  }
  return strides;
}

detail::OperandDeclaration describe_operand(OperandKind kind, std::string_view name, DType dtype,
                                            const Sizes& shape, const OperandOptions& options,
                                            Here here) {
  const Builder builder(here);
  if (!options.strides.empty() && options.strides.size() != shape.size()) {
    builder.fail(fmt::format("\"{}\" has {} dimensions but {} strides", name, shape.size(),
                             options.strides.size()));
  }
  const std::vector<Value> sizes = integers(shape, "a size");
  const std::vector<Value> strides = options.strides.empty()
                                         ? row_major_strides(sizes, here)
                                         : integers(options.strides, "a stride");
  return {name,
          kind,
          dtype,
          detail::handles_of(sizes),
          detail::handles_of(strides),
          options.alignment,
          options.sharded_dim};
}

Ref declare(OperandKind kind, std::string_view name, DType dtype, const Sizes& shape,
            const OperandOptions& options, Here here) {
  return {Builder(here).operand(describe_operand(kind, name, dtype, shape, options, here)), dtype};
}

}  // namespace

Kernel record(std::string_view name, const std::function<void()>& body, Here here) {
  return detail::record_kernel(name, body, here);
}

Value extent(std::string_view name, const ExtentOptions& options, Here here) {
  return {Builder(here).extent(name, options.multiple_of, options.max, options.by_rank), i64};
}

Value sm_count(Here here) { return {Builder(here).sm_count(), i64}; }

void hold_next_launch(Here here) { Builder(here).hold_next_launch(); }

void override_plan(const PlanOptions& options, Here here) {
  Builder(here).override_plan(options.warpgroups, options.stages);
}

Ref input(std::string_view name, DType dtype, const Sizes& shape, const OperandOptions& options,
          Here here) {
  return declare(OperandKind::input, name, dtype, shape, options, here);
}

Ref output(std::string_view name, DType dtype, const Sizes& shape, const OperandOptions& options,
           Here here) {
  return declare(OperandKind::output, name, dtype, shape, options, here);
}

Ref in_out(std::string_view name, DType dtype, const Sizes& shape, const OperandOptions& options,
           Here here) {
  return declare(OperandKind::in_out, name, dtype, shape, options, here);
}

Value scalar(std::string_view name, DType dtype, Here here) {
  return {Builder(here).scalar(name, dtype), dtype};
}

Table::Table(OperandKind kind, std::string_view name, int64_t size, DType dtype, const Sizes& shape,
             const OperandOptions& options, Here here)
    : all_(Builder(here).table(describe_operand(kind, name, dtype, shape, options, here), size),
           dtype),
      size_(size) {}

Ref Table::operator[](const Term& position) const {
  return {Builder(position.here())
              .table_entry(handle_of(all_), handle_of(position.integer("a position"))),
          all_.dtype()};
}

void allow_in_place(const Ref& written, const Ref& other, Here here) {
  Builder(here).allow_in_place(handle_of(written), handle_of(other));
}

Ref scratch(std::string_view name, DType dtype, const Sizes& shape, Here here) {
  return declare(OperandKind::scratch, name, dtype, shape, {}, here);
}

Ref detail::declare_inbox(std::string_view name, DType dtype, const Sizes& shape, Here here) {
  OperandDeclaration inbox = describe_operand(OperandKind::scratch, name, dtype, shape, {}, here);
  inbox.is_inbox = true;
  return {Builder(here).operand(inbox), dtype};
}

Axis::Axis(AxisLevel level, std::string_view name, const Term& size)
    : Axis(level, name, size.integer("an axis's size"), size.here()) {}

Axis::Axis(AxisLevel level, std::string_view name, const Value& size, Here here)
    : Value(Builder(here).axis(level, name, handle_of(size)), i64), size_(size), level_(level) {}

Axis grid_axis(std::string_view name, const Term& size) { return {AxisLevel::grid, name, size}; }
Axis cluster_axis(std::string_view name, const Term& size) {
  return {AxisLevel::cluster, name, size};
}
Axis warpgroup_axis(std::string_view name, const Term& size) {
  return {AxisLevel::warpgroup, name, size};
}
Axis rank_axis(std::string_view name, const Term& size) { return {AxisLevel::rank, name, size}; }

}  // namespace inlay
