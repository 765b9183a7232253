// Orders work on different streams, and in different graphs, as the host enqueues it.
#pragma once

#include <memory>

#include "inlay/runtime/cuda/context.h"
#include "inlay/runtime/device/backend.h"

namespace inlay::detail::cuda {

std::unique_ptr<Turn> create_turn(Context& context);

}  // namespace inlay::detail::cuda
