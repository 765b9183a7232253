// Streams, residency, seeds and the observer.
#include <algorithm>
#include <set>
#include <thread>

#include "inlay/tests/runtime/emulator/probe.h"
#include "inlay/tests/support/catch.h"

namespace inlay::test {
namespace {

/// Each thread takes a ticket, so the output is the order in which they ran.
const std::string take_ticket = "atom.global.add.u32 %r0, [%in], 1; st.global.b32 [%slot], %r0;";

/// Waits until `count` threads have come.
std::string rendezvous(int64_t count) {
  return substitute(R"(
      red.release.sys.global.add.u32 [%in], 1;
      SPIN: ld.acquire.sys.global.b32 %r0, [%in]; setp.lt.u32 %p0, %r0, <count>; @%p0 bra SPIN;)",
                    {{"count", count}});
}

TEST_CASE("fresh memory and registers hold poison") {
  Rig rig = emulated();
  const DeviceAddress fresh = rig.device().allocate(4);
  CHECK(rig.download(fresh, 1) == Words{~0U});
  CHECK(rig.run({"ld.shared.b32 %r0, [%smem]; st.global.v2.b32 [%out], {%r0, %r1};", 2}) ==
        Words(2, ~0U));
}

TEST_CASE("a stream's work runs in order, and keeps memory that is freed under it") {
  const Probe twice{"ld.global.b32 %r0, [%in]; add.u32 %r0, %r0, %r0; st.global.b32 [%out], %r0;",
                    1};
  CHECK(count_seeds(8, [&](Rig& rig) {
          const DeviceAddress value = rig.upload(Words{3});
          const DeviceAddress scratch = rig.device().allocate(4);
          rig.launch(twice, {value, scratch});
          rig.stream().copy(value, scratch, 4);
          rig.launch(twice, {value, value});
          rig.device().free(scratch);
          const bool right = rig.download(value, 1) == Words{12};
          CHECK_THROWS_AS(rig.download(scratch, 1), DeviceError);
          return right;
        }) == 8);
}

TEST_CASE("exactly as many blocks run at once as resident_blocks says") {
  const auto [shape, resident] = GENERATE(table<Probe, int64_t>({
      {{.threads = 32}, 96},
      {{.threads = 1024}, 6},
      {{.shared_bytes = 115'712}, 6},
      {{.shared_bytes = 115'713}, 3},
      {{.cluster_size = 2, .shared_bytes = 200'000}, 2},
  }));
  Rig rig = emulated({.sm_count = 3});
  CHECK(rig.load(kernel_of(shape))->resident_blocks() == resident);
  Probe probe = shape;
  probe.blocks = resident;
  probe.body = rendezvous(probe.blocks * probe.threads);
  CHECK_NOTHROW(rig.run(probe));
  probe.blocks += probe.cluster_size;
  probe.body = rendezvous(probe.blocks * probe.threads);
  CHECK_THROWS_AS(rig.run(probe), DeadlockError);
}

TEST_CASE("a seed replays its schedule, and seeds differ") {
  std::set<Words> orders;
  for (uint64_t seed = 0; seed < 16; ++seed) {
    const Words order = emulated({.seed = seed}).run({take_ticket, 128, 3});
    CHECK(emulated({.seed = seed}).run({take_ticket, 128, 3}) == order);
    orders.insert(order);
  }
  CHECK(orders.size() == 16);
}

TEST_CASE("some seeds starve a block, or a rank, until the other has finished") {
  constexpr uint32_t turns = 4000;
  const std::string body = substitute(R"(
      mov.b32 %r1, 1; <ticket>
      L: red.global.add.u32 [%in], 1; add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, <turns>; @%p0 bra L;)",
                                      {{"ticket", take_ticket}, {"turns", turns}});
  const int starved_blocks =
      count_seeds(32, [&](Rig& rig) { return rig.run({body, 1, 2})[0] == turns; });
  CHECK((starved_blocks > 0 && starved_blocks < 16));

  int late_ranks = 0;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    const auto devices = detail::open_emulated_machine(2, {.seed = seed});
    devices[1]->enable_peer_access(*devices[0]);
    Rig first(devices[0]);
    const Rig second(devices[1]);
    const DeviceAddress words = first.upload(Words(3));
    first.launch({body, 1}, {words, words + 4});
    second.launch({body, 1}, {words, words + 8});
    if (first.download(words, 3)[1] == turns) ++late_ranks;
  }
  CHECK((late_ranks > 0 && late_ranks < 16));
}

TEST_CASE("ranks that wait for each other finish, whichever is synchronised") {
  const auto devices = detail::open_emulated_machine(2, {.seed = GENERATE(range<uint64_t>(0, 8))});
  devices[1]->enable_peer_access(*devices[0]);
  Rig first(devices[0]);
  const Rig second(devices[1]);
  const DeviceAddress count = first.upload(Words{0});
  first.launch({rendezvous(256), 64, 2}, {count});
  second.launch({rendezvous(256), 64, 2}, {.in = count, .rank = 1});
  second.stream().synchronize();
  CHECK(first.download(count, 1) == Words{256});
}

TEST_CASE("reading after one stream does not wait for another") {
  const auto device = detail::open_emulated_machine(1, {})[0];
  Rig waiting(device);
  const Rig other(device);
  const DeviceAddress words = waiting.upload(Words(2));
  waiting.launch({rendezvous(2), 1}, {words});
  other.launch({"st.global.b32 [%out], 5;"}, {.out = words + 4});
  Words seen(1);
  device->read_after(other.stream(), std::as_writable_bytes(std::span(seen)), words + 4);
  CHECK(seen == Words{5});
}

TEST_CASE("a long loop that makes progress is not taken for a spin") {
  const Probe sum{R"(
      mov.b32 %r1, 0; add.u64 %rd0, %in, 400000;
    L:
      ld.volatile.global.b32 %r0, [%in]; add.u32 %r1, %r1, %r0;
      add.u64 %in, %in, 4; setp.lt.u64 %p0, %in, %rd0; @%p0 bra L;
      st.global.b32 [%out], %r1;)",
                  1};
  CHECK(emulated().run(sum, Words(100'000, 2)) == Words{200'000});
}

TEST_CASE("host threads share a machine") {
  const auto device = detail::open_emulated_machine(1, {})[0];
  Rig owner(device);
  const DeviceAddress count = owner.upload(Words{0});
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      const Rig rig(device);
      for (int i = 0; i < 25; ++i) {
        rig.launch({"red.global.add.u32 [%in], 1;"}, {count});
        rig.stream().synchronize();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(owner.download(count, 1) == Words{4 * 25 * 32});
}

}  // namespace
}  // namespace inlay::test
