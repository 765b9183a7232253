// The compiler's notes to the checker. They start with `//inlay.`, so to ptxas they are comments.
//
//   body number, opener, lines   A body of the author's starts. All but `number` are call sites
//   discard address, bytes       From here on, this shared memory holds anything
//   carry address, bytes         A copy follows that may move what nothing has written
//   carried address, bytes       It is over. If it did, the memory holds anything
//   unset number                 From here on, this buffer in registers holds anything
//   set number, get number       All of it is written, or read
//   launched                     The launch's start stands for a fence of scope .sys
#include "inlay/runtime/emulator/machine/access.h"
#include "inlay/runtime/emulator/ptx/decoder.h"

namespace inlay::emulator {

Action decode_note(Decoder& d) {
  if (d.opcode() != "inlay") return {};
  if (d.accept("body")) {
    do d.source(word_type);
    while (d.has_operand());
    return [](Warp& warp) {
      if (warp.observer) warp.observer->enter_body();
    };
  }
  if (d.accept("launched")) {
    return [](Warp& warp) {
      if (warp.observer) warp.observer->fence_at_launch();
    };
  }
  for (const auto& [name, access] : {std::pair("unset", RegisterNote::unset),
                                     {"set", RegisterNote::set},
                                     {"get", RegisterNote::get}}) {
    if (!d.accept(name)) continue;
    return [access, buffer = d.immediate(0, INT32_MAX)](Warp& warp) {
      if (warp.observer) warp.observer->note(access, buffer);
    };
  }
  const auto kind = static_cast<Note>(d.require_one_of({"discard", "carry", "carried"}));
  const Operand address = d.source(word_type);
  const auto bytes = static_cast<uint64_t>(d.immediate(0, INT32_MAX));
  return [=](Warp& warp) {
    if (!warp.observer) return;
    warp.observer->note(kind, shared_offset(warp.read_lane(address, warp.first_active())), bytes);
  };
}

}  // namespace inlay::emulator
