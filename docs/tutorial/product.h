// The reference of the tutorial's matmuls.
#pragma once

#include <cmath>
#include <inlay/inlay.h>

/// The sum of `term(0)` to `term(count - 1)`, with the tolerance that adding them in f32 needs.
inlay::Expected sum_in_f32(int64_t count, const auto& term) {
  double total = 0;
  double magnitudes = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double next = term(i);
    total += next;
    magnitudes += std::abs(total) + std::abs(next);
  }
  return {total, magnitudes * 0x1p-23};
}

inline inlay::Expected product_reference(const inlay::Inputs& in, const inlay::OutputElement& at) {
  const inlay::InputArray& a = in["a"];
  const inlay::InputArray& b = in["b"];
  return sum_in_f32(a.shape()[1], [&](int64_t i) { return a(at[0], i) * b(i, at[1]); });
}
