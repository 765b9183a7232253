// The instruction, and its executor, that an access or a fault is due to.
#pragma once

#include "inlay/runtime/emulator/observer.h"
#include "inlay/runtime/emulator/program.h"

namespace inlay::emulator {

struct Block;

struct Origin {
  Block* block = nullptr;
  int thread = 0;
  const Instruction* instruction = nullptr;
  Agent agent = Agent::thread;
};

}  // namespace inlay::emulator
