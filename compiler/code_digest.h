#pragma once

#include <string>

#include "inlay/compiler/kernel.h"

namespace inlay::detail {

/// Of the recorded IR without its source lines, so it survives moving or commenting the source.
std::string code_digest(const Kernel& kernel);

}  // namespace inlay::detail
