// Faults and deadlocks, in the kernel author's terms.
#pragma once

#include <span>
#include <string>

#include "inlay/runtime/emulator/machine.h"
#include "inlay/runtime/emulator/text.h"

namespace inlay::emulator {

/// Throws DeviceFault.
[[noreturn]] void fault(const Origin& origin, const std::string& problem);

/// Throws DeadlockError with what each warp of these grids waits for.
[[noreturn]] void report_deadlock(std::span<const Grid* const> grids);

/// A shared address as `block` uses it, with the names of the buffers that lie there.
std::string describe_shared(const Block& block, uint64_t address);

/// What a loop that keeps reading these waits for.
std::string describe_spin(std::span<const Poll> polls);

}  // namespace inlay::emulator
