#include "inlay/dsl/kernels/config_checks.h"

#include <algorithm>
#include <fmt/format.h>

#include "inlay/runtime/core/error.h"

namespace inlay::detail {

void require(bool holds, const char* rule) {
  if (!holds) throw ConfigError(rule);
}

void require_multiple(const char* name, int64_t value, int64_t factor, int64_t low, int64_t high) {
  if (value >= low && value <= high && value % factor == 0) return;
  throw ConfigError(fmt::format("{} must be {}from {} to {}, not {}", name,
                                factor > 1 ? fmt::format("a multiple of {} ", factor) : "", low,
                                high, value));
}

void require_one_of(const char* name, DType dtype, std::initializer_list<DType> choices) {
  if (std::ranges::count(choices, dtype) > 0) return;
  std::string names;
  for (const DType& choice : choices) {
    names += &choice == choices.begin() ? "" : &choice == choices.end() - 1 ? " or " : ", ";
    names += to_string(choice);
  }
  throw ConfigError(fmt::format("{} must be {}, not {}", name, names, to_string(dtype)));
}

void require_matmul_sizes(std::optional<int64_t> m, std::optional<int64_t> n,
                          std::optional<int64_t> k) {
  require_multiple("m", m.value_or(0), 1, 0, INT32_MAX);
  require_multiple("n", n.value_or(0), 1, 0, INT32_MAX);
  require_multiple("k", k.value_or(0), 1, 0, INT32_MAX);
}

void require_ranks(int ranks, int most, std::optional<int64_t> m) {
  require_multiple("ranks", ranks, 1, 1, most);
  if (const int64_t max_m = INT32_MAX / ranks; m > max_m) {
    throw ConfigError(fmt::format("on {} ranks m must be at most {}, not {}", ranks, max_m, *m));
  }
}

}  // namespace inlay::detail
