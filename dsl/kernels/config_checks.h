// The library kernels' checks of their problems. Each throws ConfigError. It is not installed.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "inlay/runtime/core/dtype.h"

namespace inlay::detail {

inline constexpr int max_fused_ranks = 16;

void require(bool holds, const char* rule);
void require_multiple(const char* name, int64_t value, int64_t factor, int64_t low, int64_t high);
void require_one_of(const char* name, DType dtype, std::initializer_list<DType> choices);
void require_matmul_sizes(std::optional<int64_t> m, std::optional<int64_t> n,
                          std::optional<int64_t> k);
/// Of a collective matmul, whose ranks have `m` rows each.
void require_ranks(int ranks, int most, std::optional<int64_t> m);

}  // namespace inlay::detail
