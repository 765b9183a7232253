#include <algorithm>
#include <cmath>

#include "inlay/dsl/kernels/matmul/description.h"
#include "inlay/dsl/kernels/matmul/named_epilogues.h"
#include "inlay/dsl/kernels/matmul/tiling.h"
#include "inlay/dsl/parts/scaling.h"

namespace inlay::detail {
namespace {

bool is_set(const Parameters& parameters, const char* name, std::string_view value) {
  return parameters.has(name) && parameters.text(name) == value;
}

Expected times(const Expected& sum, double factor) {
  if (factor == 1) return sum;
  return {sum.value * factor, (*sum.tolerance + std::abs(sum.value) * 0x1p-22) * std::abs(factor)};
}

// Each rank's shard starts a block of its own.
int64_t block_of(int64_t index, int64_t shard) {
  return index / shard * ceil_div(shard, parts::scale_block) + index % shard / parts::scale_block;
}

// One row of the product: where its factors are.
class ProductRow {
 public:
  ProductRow(const Inputs& inputs, const OutputElement& out)
      : inputs_(inputs), p_(described_problem(inputs.parameters())), row_(out[p_.batch ? 1 : 0]) {
    if (p_.groups > 0 || p_.weight_dtype) p_.b_layout = BLayout::nk;
    if (p_.batch) matrix_ = out[0];
    if (p_.scatters) {
      const InputArray& places = inputs["out_rows"];
      const double place = static_cast<double>(std::exchange(row_, 0));
      while (row_ + 1 < places.shape()[0] && places(row_) != place) ++row_;
    }
    if (p_.groups > 0) {
      matrix_ = 0;
      while (*matrix_ + 1 < p_.groups && inputs["offsets"](*matrix_ + 1) <= row_) ++*matrix_;
    }
    a_row_ = p_.gathers ? static_cast<int64_t>(inputs["a_rows"](row_)) : row_;
  }

  int64_t row() const { return row_; }
  int64_t columns() const {
    return inputs_["b"].shape().end()[p_.b_layout == BLayout::nk ? -2 : -1];
  }

  // The tolerance is the running error bound of an f32 sum that truncates, as tensor cores do. For
  // normal inputs it is about 0.05 at k = 8192, where one dropped step of 16 is off by about 4.
  Expected unscaled(int64_t column, const ProductShard& shard) const {
    const InputArray& a = inputs_["a"];
    const InputArray& b = inputs_["b"];
    const bool is_km = p_.a_layout == ALayout::km;
    double sum = 0;
    double magnitudes = 0;
    double products = 0;
    double rounding = 0;  // What it changes if the kernel rounds each weight.
    const int64_t depth = a.shape().end()[is_km ? -2 : -1] / shard.parts;
    for (int64_t i = shard.part * depth; i < (shard.part + 1) * depth; ++i) {
      const double code = p_.b_layout == BLayout::kn ? of_b(b, i, column) : of_b(b, column, i);
      const double factor = is_km ? of_a(a, i, a_row_) : of_a(a, a_row_, i);
      const double exact =
          p_.a_scale == Scale::block
              ? code * block_scale(block_of(column, shard.columns_of_shard), block_of(i, depth))
              : weight(code, column, i);
      const double product = factor * exact;
      if (p_.weight_dtype)
        rounding += factor * (decode_element(p_.dtype, encode_element(p_.dtype, exact)) - exact);
      sum += product;
      products += std::abs(product);
      magnitudes += std::abs(sum) + std::abs(product);
    }
    if (!is_float(p_.dtype)) return {sum, 0};
    // A subnormal sum loses up to its last place at each step.
    if (bit_width(p_.dtype) > 8)
      return {sum, magnitudes * 0x1p-23 + depth * 0x1p-149 + std::abs(rounding)};
    // The tensor cores keep 14 bits of a sum of 8-bit floats, which each 32 products are added to.
    return {sum, magnitudes * (p_.fast_accumulation ? 0x1p-17 : 0x1p-23) + products * 0x1p-11};
  }

  Expected scaled(int64_t column, const ProductShard& shard = {}) const {
    double scale = 1;
    if (p_.a_scale == Scale::tensor) scale *= inputs_["a_scale"]();
    if (p_.a_scale == Scale::row) scale *= of_a(inputs_["a_scale"], a_row_);
    if (p_.b_scale == Scale::tensor) scale *= of_b(inputs_["b_scale"]);
    if (p_.b_scale == Scale::row) scale *= of_b(inputs_["b_scale"], column);
    return times(unscaled(column, shard), scale);
  }

 private:
  double of_a(const InputArray& array, auto... index) const {
    return p_.batch ? array(*matrix_, index...) : array(index...);
  }
  double of_b(const InputArray& array, auto... index) const {
    return matrix_ ? array(*matrix_, index...) : array(index...);
  }

  double block_scale(int64_t across, int64_t deep) const {
    return of_a(inputs_["a_scale"], a_row_, deep) * of_b(inputs_["b_scale"], across, deep);
  }

  double weight(double code, int64_t column, int64_t i) const {
    if (!p_.weight_dtype) return code;
    const int64_t group = p_.weight_group == 0 ? 0 : i / p_.weight_group;
    const double middle =
        is_unsigned_integer(*p_.weight_dtype) ? 1 << (bit_width(*p_.weight_dtype) - 1) : 0;
    const double zero = p_.zeros ? of_b(inputs_["zeros"], column, group) : middle;
    return (code - zero) * of_b(inputs_["scales"], column, group);
  }

  const Inputs& inputs_;
  MatmulProblem p_;
  int64_t row_;
  int64_t a_row_ = 0;
  std::optional<int64_t> matrix_;
};

}  // namespace

Expected as_stored(const Parameters& parameters, const Expected& exact) {
  const bool is_i8 = is_set(parameters, "out_dtype", "i8");
  if (!parameters.has("epilogue") || (!is_i8 && !is_set(parameters, "out_dtype", "i32")))
    return exact;
  const double limit = is_i8 ? 0x1p7 : 0x1p31;
  return {std::clamp(exact.value, -limit, limit - 1), *exact.tolerance + 0.5};
}

Expected scaled_product(const Inputs& inputs, int64_t row, int64_t column,
                        const ProductShard& shard) {
  return ProductRow(inputs, {"out", {&row, 1}}).scaled(column, shard);
}

Expected matmul_reference(const Inputs& inputs, const OutputElement& out) {
  const NamedEpilogue& epilogue = epilogue_of(inputs.parameters());
  const ProductRow product(inputs, out);
  const std::array place{product.row(), out.index.back()};
  const Expected own = product.scaled(place[1]);
  const Expected twin = epilogue.is_gated ? product.scaled(product.columns() / 2 + place[1]) : own;
  const Expected result = epilogue.reference(inputs, {out.operand, place}, {own, twin});
  const bool is_weighted = is_set(inputs.parameters(), "weighted", "true");
  return as_stored(inputs.parameters(), times(result, is_weighted ? inputs["weights"](out[0]) : 1));
}

}  // namespace inlay::detail
