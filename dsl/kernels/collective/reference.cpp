#include "inlay/dsl/kernels/collective/reference.h"

#include <array>
#include <cmath>

#include "inlay/dsl/kernels/matmul/description.h"
#include "inlay/dsl/kernels/matmul/named_epilogues.h"
#include "inlay/dsl/kernels/matmul/tiling.h"

namespace inlay::detail {
namespace {

// How far rounding to `dtype` may move a value.
double rounding_error(DType dtype, double value) {
  if (dtype == f16) return std::abs(value) * 0x1p-11 + 0x1p-25;
  return std::abs(value) * (dtype == bf16 ? 0x1p-8 : 0x1p-24);
}

Expected rounded_to(DType dtype, const Expected& exact) {
  return {exact.value,
          *exact.tolerance + rounding_error(dtype, std::abs(exact.value) + *exact.tolerance)};
}

// Each rank's product is rounded once more, and added in f32.
Expected sum_of_partials(const Inputs& inputs, int64_t row, int64_t column) {
  const int ranks = inputs.parameters().ranks();
  const DType partial = inputs.parameters().dtype("partial_dtype");
  Expected total(0, 0);
  for (int rank = 0; rank < ranks; ++rank) {
    const Expected product =
        rounded_to(partial, scaled_product(inputs, row, column, {.part = rank, .parts = ranks}));
    total = rounded_to(f32, {total.value + product.value, *total.tolerance + *product.tolerance});
  }
  return total;
}

}  // namespace

// The ranks have one epilogue, and so the same operands of it.
Expected all_gather_reference(const Inputs& inputs, const OutputElement& out) {
  if (out.operand == "gathered") return {inputs["a"](out), 0};
  const Parameters& p = inputs.parameters();
  const NamedEpilogue& epilogue = epilogue_of(p);
  const int64_t n = p.integer("n");
  const int64_t width = epilogue.is_gated ? n / 2 : n;
  const auto product = [&](int64_t half) {
    return scaled_product(inputs, out[0], out[1] / width * n + half * width + out[1] % width,
                          {.columns_of_shard = n});
  };
  const std::array place{out[0], out[1] % width};
  const Expected own = product(0);
  return as_stored(p, epilogue.reference(inputs, {out.operand, place},
                                         {own, epilogue.is_gated ? product(1) : own}));
}

Expected reduce_scatter_reference(const Inputs& inputs, const OutputElement& out) {
  const Parameters& p = inputs.parameters();
  const NamedEpilogue& epilogue = epilogue_of(p);
  const std::array place{out[0] % p.integer("m"), out[1]};
  const Expected own = sum_of_partials(inputs, out[0], out[1]);
  const Expected twin =
      epilogue.is_gated ? sum_of_partials(inputs, out[0], p.integer("n") / 2 + out[1]) : own;
  return as_stored(p, epilogue.reference(inputs, {out.operand, place}, {own, twin}));
}

Expected all_reduce_reference(const Inputs& inputs, const OutputElement& out) {
  const MatmulProblem problem = checked(described_problem(inputs.parameters()));
  const auto unnormalized = [&](int64_t column) {
    const Expected total = sum_of_partials(inputs, out[0], column);
    if (!problem.adds_residual) return total;
    return Expected(total.value + inputs["residual"](out[0], column),
                    rounded_to(*problem.out_dtype, total).tolerance);
  };
  if (!problem.norm_eps || out.operand == "residual_out") return unnormalized(out[1]);

  const int64_t n = inputs["weight"].shape()[0];
  double squares = 0;
  double errors = 0;
  for (int64_t column = 0; column < n; ++column) {
    const Expected each = rounded_to(*problem.out_dtype, unnormalized(column));
    squares += each.value * each.value;
    errors += *each.tolerance * *each.tolerance;
  }
  const auto width = static_cast<double>(n);
  const double root = std::sqrt(squares / width + *problem.norm_eps);
  const Expected own = rounded_to(*problem.out_dtype, unnormalized(out[1]));
  const double factor = inputs["weight"](out[1]) / root;
  const double drift = std::sqrt(errors / width) / root + 0x1p-19;
  return {own.value * factor,
          (*own.tolerance + std::abs(own.value) * drift) * std::abs(factor) * (1 + 2 * drift)};
}

}  // namespace inlay::detail
