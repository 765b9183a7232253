// A default configuration is chosen before the author's epilogue or variant is recorded, and that
// code may need shared memory too. It is not installed.
#pragma once

#include <functional>
#include <span>

#include "inlay/compiler/kernel.h"

namespace inlay::detail {

/// Whether its buffers and tiles fit an SM. It runs only the compiler's first passes.
bool fits_an_sm(const Kernel& kernel);

/// The kernel of the first configuration that fits, or else of the last, for `compile` to refuse.
template <typename Config>
Kernel first_that_fits(std::span<const Config> configs,
                       const std::function<Kernel(const Config&)>& build) {
  for (const Config& config : configs.first(configs.size() - 1)) {
    if (Kernel kernel = build(config); fits_an_sm(kernel)) return kernel;
  }
  return build(configs.back());
}

}  // namespace inlay::detail
