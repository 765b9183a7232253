// `inlay bench compile`: what the compiler and the emulator cost on this machine's CPU.
#pragma once

namespace inlay::command {

/// Has to be the first use of the compiler in the process.
void bench_compile(bool json);

}  // namespace inlay::command
