// A rank reads its peer's scratch, and nothing tells the peer when it has finished. The peer's next
// launch can overwrite what this one still reads.
#include "faulty.h"

using namespace inlay;

static void kernel(const Twin& twin) {
  const Ref x = input("x", f32, {256}, {.sharded_dim = 0});
  const Ref out = output("out", f32, {256}, {.sharded_dim = 0});
  const Ref outbox = scratch("outbox", f32, {256});
  const Semaphore ready = semaphores("ready");
  const Semaphore taken = semaphores("taken");
  const Value peer = 1 - rank_axis("rank", 2);
  outbox.store(x.load());  // Reported
  semaphore_signal(remote_ref(ready, peer));
  semaphore_wait(ready);
  out.store(remote_ref(outbox, peer).load());  // Reported
  if (!twin.is_mended) return;
  semaphore_signal(remote_ref(taken, peer));
  semaphore_wait(taken);
}

const Export exported(faulty("next_launch_overwrites", kernel, /*ranks=*/2));
