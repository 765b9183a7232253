#include "inlay/tools/command/row_kernels.h"

#include <algorithm>
#include <cmath>

#include "inlay/dsl/kernels/row_kernels.h"

namespace inlay::command {
namespace {

// Several roundings in f32, and in softmax that of an exponent of up to about 16.
constexpr double relative_tolerance = 0x1p-19;

std::vector<ParameterSpec> row_parameters() {
  return {{"rows", "64", "Rows of x"},
          {"width", "1024", "Columns of x: 1 to 262,144"},
          {"dtype", "bf16", "f16, bf16 or f32"},
          {"dynamic_rows", "false", "Leave the rows open until launch"}};
}

RowProblem row_problem(const Parameters& parameters) {
  RowProblem problem{.width = parameters.integer("width"), .dtype = parameters.dtype("dtype")};
  if (!parameters.flag("dynamic_rows")) problem.rows = parameters.integer("rows");
  return problem;
}

Settings infer_row_sizes(const Shapes& shapes, const Parameters&) {
  const auto x = shapes.find("x");
  if (x == shapes.end() || x->second.size() != 2) return {};
  return {{"rows", std::to_string(x->second[0])}, {"width", std::to_string(x->second[1])}};
}

Expected within_rounding(double value) {
  return {value, std::abs(value) * relative_tolerance + 0x1p-126};
}

Expected rms_norm_reference(const Inputs& inputs, const OutputElement& out) {
  const InputArray& x = inputs["x"];
  double squares = 0;
  for (int64_t column = 0; column < x.shape()[1]; ++column)
    squares += std::pow(x(out[0], column), 2);
  const double mean = squares / static_cast<double>(x.shape()[1]);
  return within_rounding(x(out) / std::sqrt(mean + inputs.parameters().real("eps")) *
                         inputs["weight"](out[1]));
}

Expected softmax_reference(const Inputs& inputs, const OutputElement& out) {
  const InputArray& x = inputs["x"];
  double peak = x(out);
  for (int64_t column = 0; column < x.shape()[1]; ++column)
    peak = std::max(peak, x(out[0], column));
  double total = 0;
  for (int64_t column = 0; column < x.shape()[1]; ++column)
    total += std::exp(x(out[0], column) - peak);
  return within_rounding(std::exp(x(out) - peak) / total);
}

}  // namespace

KernelDescription describe_rms_norm() {
  std::vector<ParameterSpec> parameters = row_parameters();
  parameters.push_back({"eps", "1e-6", "Added to the mean square"});
  return {
      .name = "rms_norm",
      .summary = "out = x / sqrt(mean(x^2) + eps) * weight, row by row",
      .build =
          [](const Parameters& given) { return rms_norm(row_problem(given), given.real("eps")); },
      .parameters = parameters,
      .infer = infer_row_sizes,
      .reference = rms_norm_reference};
}

KernelDescription describe_softmax() {
  return {.name = "softmax",
          .summary = "out = exp(x) / sum(exp(x)), row by row",
          .build = [](const Parameters& given) { return softmax(row_problem(given)); },
          .parameters = row_parameters(),
          .infer = infer_row_sizes,
          .reference = softmax_reference};
}

}  // namespace inlay::command
