// A view of every memory access that an emulated machine's kernels make.
#pragma once

#include <cstdint>
#include <functional>

#include "inlay/runtime/backend.h"
#include "inlay/runtime/emulator/program.h"

namespace inlay::emulator {

/// Who accesses memory: a thread itself, or a unit to which it gave asynchronous work.
enum class Agent : uint8_t { thread, tma, wgmma };
enum class Proxy : uint8_t { generic, async };
enum class AccessKind : uint8_t { read, write, update };

struct Actor {
  int rank = 0;
  int64_t block = 0;
  int thread = 0;  ///< For a wgmma, its warpgroup's first.
  Agent agent = Agent::thread;
};

struct Access {
  Actor actor{};
  AccessKind kind = AccessKind::read;
  Proxy proxy = Proxy::generic;
  Order order = Order::weak;
  Scope scope = Scope::none;
  Space space = Space::global;  ///< Global, shared, local or param.
  int64_t owner = 0;            ///< The block whose shared memory it is.
  uint64_t address = 0;         ///< Outside global memory, the offset into the space.
  size_t bytes = 0;
  const Instruction* instruction = nullptr;
};

/// Called just before each valid access, with the machine locked.
using Observer = std::function<void(const Access&)>;

/// Observes the whole machine of `device`; an empty observer ends that. Throws ArgumentError if
/// the device is not emulated.
void set_observer(detail::Backend& device, Observer observer);

}  // namespace inlay::emulator
