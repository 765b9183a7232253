// Hopper GPUs, through the CUDA driver.
#pragma once

#include <memory>
#include <vector>

#include "inlay/runtime/backend.h"

namespace inlay::detail::cuda {

class Context;

/// The same backend each time. Throws DeviceError, which says what is missing or unsuitable.
std::shared_ptr<Backend> open_device(int ordinal);

std::vector<int> hopper_ordinals();

/// Throws ArgumentError when the backend is not a GPU's.
Context& context_of(Backend& backend);

}  // namespace inlay::detail::cuda
