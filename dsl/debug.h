// Looking into a running kernel.
#pragma once

#include <string_view>
#include <vector>

#include "inlay/dsl/value.h"

namespace inlay {

/// Prints a line for each warpgroup that gets here, once the stream is synchronised; see
/// `PrepareOptions::print`. Each `{}` in `format` stands for the next scalar or tile, and `{{` and
/// `}}` for braces. A format without any `{}` is followed by the values. All else is plain text.
void debug_print(std::string_view format, const std::vector<Term>& values = {},
                 Here here = Here::current());

/// Unless a bool scalar, or every element of a tile, is true, the launch fails with a DeviceFault
/// that has this message and line. The kernel itself runs on.
void device_assert(const Term& condition, std::string_view message);

}  // namespace inlay
