// Loads, stores and atomics between registers and global or shared memory.
#pragma once

#include "inlay/compiler/lowering/addressing.h"
#include "inlay/compiler/lowering/device_checks.h"

namespace inlay::ir {

// tile_access.cpp
/// As PTX names it.
std::string space_of(const AccessedView& accessed);
/// The most elements that one access can take.
int64_t widest_run(const AccessedView& accessed, Facts& facts);
void emit_load(Emitter& b, const AccessedView& from, Value result);
void emit_fetch(Emitter& b, const AccessedView& from, GatherInOp op);
/// `mask` may be null.
void emit_store(Emitter& b, const AccessedView& to, Value value, Value mask);
void emit_send(Emitter& b, const AccessedView& to, Value value);
void emit_receive(Emitter& b, DeviceChecks& checks, const AccessedView& from, Value result);
void emit_prefetch(Emitter& b, Value ref);

// atomics.cpp
void emit_atomic(Emitter& b, const AccessedView& target, AtomicOp op);
void emit_reduce(Emitter& b, const AccessedView& target, ThreadReduceOp op);
const char* atomic_scope(Emitter& b);
/// PTX that swaps a word from `guess` to `next` until nobody comes in between. Operand `first` is
/// its address and the next says whether to; one before those gets the old word. `start` may set
/// `seen` to a better first guess than 0, and `step` computes `next`.
std::string swap_loop(std::string_view where, int bits, int first, std::string_view start,
                      std::string_view step);
/// PTX's name for it.
std::string mnemonic(Update update);

}  // namespace inlay::ir
