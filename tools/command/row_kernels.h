// The command's view of the library's row kernels.
#pragma once

#include "inlay/dsl/export.h"

namespace inlay::command {

KernelDescription describe_rms_norm();
KernelDescription describe_softmax();

}  // namespace inlay::command
