// Looking into a running kernel.
#pragma once

#include <functional>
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
/// The same, where each `{}` in the message stands for the next of at most two integer scalars.
void device_assert(const Term& condition, std::string_view message,
                   const std::vector<Term>& values);

/// Throws a KernelError at the line of the kernel's author, for a helper that was misused.
[[noreturn]] void fail_recording(const std::string& message, Here here = Here::current());

/// Records `body`, and names it for the profiler. It opens no region, so what `body` makes may be
/// used afterwards. Without `CompileOptions::profile` it adds nothing to the kernel.
void named_scope(std::string_view name, const std::function<void()>& body,
                 Here here = Here::current());

}  // namespace inlay
