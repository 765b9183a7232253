// Where a kernel's fault comes out, and that it reaches every rank.
#include <cfenv>
#include <future>

#include "inlay/runtime/device/stream_state.h"
#include "inlay/tests/dsl/harness.h"
#include "inlay/tests/support/meddler.h"

namespace inlay::test {
namespace {

Kernel positive() {
  return record("positive", [] {
    const Ref y = output("y", i32, {});
    const Value n = scalar("n", i32);
    device_assert(n > 0, "n is positive");
    y.store(n);
  });
}

// What a host program would do by the driver.
void wait_unseen(const Stream& stream) { detail::state_of(stream).queue().synchronize(); }

// Rank 0 sends its x through rank 1 to rank 2, and each asserts its own `ok`.
Kernel relay() {
  return record("relay", [] {
    const Ref x = input("x", f32, {extent("n", {.max = 128})});
    const Ref out = output("out", f32, {128});
    const Ref slot = scratch("slot", f32, {128});
    const Semaphore arrived = semaphores("arrived");
    const Axis rank = rank_axis("rank", 3);
    device_assert(scalar("ok", boolean), "ok is set");
    when(rank == 0, [&] { slot.store(x[slice(0, 128)].load()); }, [&] { semaphore_wait(arrived); });
    out.store(slot.load());
    when(rank < 2, [&] {
      remote_ref(slot, rank + 1).store(slot.load());
      semaphore_signal(remote_ref(arrived, rank + 1));
    });
  });
}

// It passes x through scratch, from one block to the other.
Kernel handover() {
  return record("handover", [] {
    const Value x = scalar("x", i32);
    const Ref out = output("out", i32, {128});
    const Ref between = scratch("between", i32, {128});
    const Semaphore ready = semaphores("ready");
    const Axis block = grid_axis("block", 2);
    when(
        block == 0,
        [&] {
          loop(200, [&](const Value&) { between.store(x); });
          semaphore_signal(ready);
        },
        [&] {
          semaphore_wait(ready);
          out.store(between.load());
        });
  });
}

struct OneDevice {
  Device device = test_device();
  Stream stream = device.create_stream();
  Buffer y = device.allocate(i32, {});
};

TEST_CASE_METHOD(OneDevice, "the first call after a fault throws it", "[device]") {
  const Launcher other = jit(positive(), device);
  const Stream idle = device.create_stream();
  const std::vector<std::function<void()>> calls{[&] { y.read(); },
                                                 [&] { y.write(Numbers{1}); },
                                                 [&] { y.fill_bytes({}); },
                                                 [&] { device.synchronize(); },
                                                 [&] { device.check_faults(); },
                                                 [&] { other(idle, y, 1); },
                                                 [&] { idle.copy(y, y); },
                                                 [&] { idle.synchronize(); }};
  for (const std::function<void()>& call : calls) {
    jit(positive(), device)(stream, y, -1);
    wait_unseen(stream);
    CHECK_CONTAINS(message_of<DeviceFault>(call), "n is positive");
    other(idle, y, 7);
    CHECK(y.read() == Numbers{7});
    // Whoever waits for that stream has not been told yet.
    CHECK_CONTAINS(message_of<DeviceFault>([&] { stream.synchronize(); }), "n is positive");
    CHECK_NOTHROW(stream.synchronize());
  }
}

TEST_CASE_METHOD(OneDevice, "a fault outlives its instance and its stream", "[device]") {
  jit(positive(), device)(device.create_stream(), y, -1);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { y.read(); }), "n is positive");
  CHECK_NOTHROW(stream.synchronize());
}

TEST_CASE_METHOD(OneDevice, "a failed instance says why until its faults are cleared", "[device]") {
  const Instance instance(compile(positive()), device);
  instance(device.create_stream(), y, 0);
  CHECK_THROWS_AS(device.synchronize(), DeviceFault);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { instance(stream, y, 1); }), "n is positive");
  device.clear_faults();
  instance(stream, y, 1);
  CHECK(y.read() == Numbers{1});
}

TEST_CASE_METHOD(OneDevice, "a reset of one stream hides no fault from another", "[device]") {
  const Instance instance(compile(positive()), device);
  const Stream other = device.create_stream();
  instance(other, y, 1);
  instance(stream, y, 0);
  CHECK_THROWS_AS(stream.synchronize(), DeviceFault);
  stream.reset();
  CHECK_NOTHROW(stream.synchronize());
  CHECK_CONTAINS(message_of<DeviceFault>([&] { other.synchronize(); }), "n is positive");
  CHECK_NOTHROW(other.synchronize());
}

TEST_CASE_METHOD(OneDevice, "a thread that asks hears of a fault that another caught", "[device]") {
  const Launcher launcher = jit(positive(), device);
  launcher(stream, y, 0);
  CHECK_THROWS_AS(std::async(std::launch::async, [&] { device.synchronize(); }).get(), DeviceFault);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { device.check_faults(); }), "n is positive");
  CHECK_NOTHROW(device.check_faults());
  device.clear_faults();
  CHECK_NOTHROW(std::async(std::launch::async, [&] { device.check_faults(); }).get());
}

TEST_CASE_METHOD(OneDevice, "no thread takes results for good because another caught their fault",
                 "[device]") {
  const Launcher launcher = jit(positive(), device);
  const Stream follower = device.create_stream();
  launcher(stream, y, 0);
  const auto catch_elsewhere = [&] {
    CHECK_THROWS_AS(std::async(std::launch::async, [&] { stream.synchronize(); }).get(),
                    DeviceFault);
  };
  follower.wait_for(stream);
  catch_elsewhere();
  SECTION("by a read") { CHECK_THROWS_AS(y.read(), DeviceFault); }
  SECTION("by the device") { CHECK_THROWS_AS(device.synchronize(), DeviceFault); }
  SECTION("by a stream") { CHECK_THROWS_AS(follower.synchronize(), DeviceFault); }
  CHECK_NOTHROW(y.read());
  device.clear_faults();
}

TEST_CASE("faults that are found together are all in the message") {
  const Device device = Device::emulator();
  const Stream stream = device.create_stream();
  const Buffer y = device.allocate(i32, {});
  const Launcher first = jit(positive(), device);
  const Launcher second =
      jit(record("even", [] { device_assert(scalar("n", i32) % 2 == 0, "n is even"); }), device);
  first(stream, y, 0);
  second(stream, 1);
  const bool is_of_stream = GENERATE(false, true);
  const std::string message =
      message_of<DeviceFault>([&] { is_of_stream ? stream.synchronize() : device.synchronize(); });
  CHECK_CONTAINS(message, "n is positive");
  CHECK_CONTAINS(message, "n is even");
}

TEST_CASE("the host's rounding mode changes no result", "[device]") {
  const auto tenth = [] {
    return run(record("tenth",
                      [] { output("out", f32, {}).store(input("x", f32, {}).load() * 0.1 / 3); }),
               {{"x", {1}}})
        .at("out");
  };
  const Numbers nearest = tenth();
  for (const int mode : {FE_DOWNWARD, FE_UPWARD}) {
    std::fesetround(mode);
    const Numbers result = tenth();
    const int mode_after = std::fegetround();
    std::fesetround(FE_TONEAREST);
    CHECK(result == nearest);
    CHECK(mode_after == mode);
  }
}

TEST_CASE("on a host's stream a fault traps, and stays") {
  const auto meddler = std::make_shared<Meddler>(Device::emulator());
  const Device device(meddler);
  const Stream own = device.create_stream();
  meddler->status_of_new_streams.is_hosts = true;
  const Stream hosts = device.create_stream();
  const Buffer y = device.allocate(i32, {});
  const Launcher launch = jit(positive(), device);
  SECTION("in the kernel") { launch(hosts, y, -1); }
  SECTION("where it waits for a stream of Inlay's") {
    launch(own, y, -1);
    hosts.wait_for(own);
  }
  CHECK_THROWS_AS(wait_unseen(hosts), DeviceFault);
  for (int call = 0; call < 2; ++call) {
    const std::string message = message_of<DeviceFault>([&] { device.check_faults(); });
    CHECK_CONTAINS(message, "n is positive");
    CHECK_CONTAINS(message, "this process cannot use the GPU again");
  }
}

TEST_CASE("work that the emulator drops after a crash does not pass for done") {
  const Device device = Device::emulator();
  const Stream stuck = device.create_stream();
  const Stream other = device.create_stream();
  const Launcher wait = jit(record("wait", [] { semaphore_wait(semaphores("never")); }), device);
  wait.prepare(stuck);
  wait.prepare(other);
  wait(stuck);
  wait(other);
  CHECK_THROWS_AS(stuck.synchronize(), DeadlockError);
  CHECK_THROWS_AS(other.synchronize(), DeadlockError);
  CHECK_NOTHROW(other.synchronize());
}

TEST_CASE("one rank's failed assertion is an error on every rank", "[device]") {
  const Mesh mesh = test_mesh(3, {.seed = GENERATE(0U, 1U, 2U, 3U)});
  const MeshInstance run = jit(relay(), mesh);
  const auto x = mesh.allocate_symmetric(f32, {128});
  const auto out = mesh.allocate_symmetric(f32, {128});
  x[0].write(counting(128));
  run(x, out, std::vector{1, 0, 1});
  CHECK_THROWS_AS(mesh.stream(2).synchronize(), DeviceFault);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { mesh.stream(1).synchronize(); }), "ok is set");
  CHECK_CONTAINS(message_of<DeviceFault>([&] { mesh.stream(0).synchronize(); }),
                 "rank 0 gave up, because rank 1 failed");
  CHECK_THROWS_AS(run(x, out, 1), DeviceFault);
  mesh.reset();
  run(x, out, 1);
  CHECK(out[2].read() == counting(128));
}

TEST_CASE("a fault that many warps meet at once is reported as itself", "[device]") {
  const Kernel kernel = record("crowd", [] {
    const Ref out = output("out", i64, {});
    const Value ok = scalar("ok", boolean);
    grid_axis("block", 2);
    warpgroup_axis("warpgroup", 2);
    dynamic_scheduling_loop({2}, [&](const LoopInfo&) { device_assert(ok, "ok is set"); });
    when(false, [&] { out.store(0); });
  });
  for (uint64_t seed = 0; seed < 32; ++seed) {
    CHECK_CONTAINS(message_of<DeviceFault>(
                       [&] { run(kernel, {{"ok", {0}}}, {.seed = seed, .is_checked = false}); }),
                   "ok is set");
  }
}

TEST_CASE("what a failed kernel wrote does not pass to other ranks in silence") {
  const Mesh mesh = Mesh::emulated(3);
  const MeshInstance check = jit(positive(), mesh);
  const MeshInstance run = jit(relay(), mesh);
  const auto y = mesh.allocate_symmetric(i32, {});
  const auto x = mesh.allocate_symmetric(f32, {128});
  const auto out = mesh.allocate_symmetric(f32, {128});
  // A launch that finds no fault spares the next ones the look.
  const int earlier = GENERATE(0, 2);
  for (int launch = 0; launch < earlier; ++launch) run(x, out, 1);
  mesh.synchronize();
  check(y, std::vector{-1, 1, 1});
  SECTION("by a kernel") { run(x, out, 1); }
  SECTION("by a collective") { ring_shift(mesh, x, out, 2); }
  CHECK_THROWS_AS(mesh.stream(2).synchronize(), DeviceFault);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { mesh.synchronize(); }), "n is positive");
}

TEST_CASE("ranks that run different calls find out before they touch each other", "[device]") {
  const auto device = std::make_shared<Meddler>(test_device());
  const Mesh mesh = Mesh::split(Device(device), 2);
  const Kernel swap = record("swap", [] {
    const Value n = extent("n", {.max = 128});
    const Ref out = in_out("out", f32, {n});
    remote_ref(out, 1 - rank_axis("rank", 2))[slice(0, 128)].store(1);
  });
  const MeshInstance run = jit(swap, mesh);
  const auto out = mesh.allocate_symmetric(f32, {128});
  for (const Buffer& each : out) each.fill_bytes({});
  const auto first = [&](int64_t n) {
    return std::vector<TensorView>{{out[0].view().address, f32, {n}},
                                   {out[1].view().address, f32, {n}}};
  };
  // As if each replayed a graph of another size.
  device->lost_rank = 1;
  run(first(128));
  device->lost_rank = 0;
  run(first(64));
  CHECK_CONTAINS(message_of<DeviceFault>([&] { mesh.synchronize(); }),
                 "was launched with other extents or shared operands");
  CHECK(out[1].read().back() == 0);
}

TEST_CASE("one instance on two streams gives each its own result", "[device]") {
  const Device device = test_device({.sm_count = 8, .seed = GENERATE(0U, 1U, 2U)});
  const Instance instance(compile(handover()), device);
  const std::array streams{device.create_stream(), device.create_stream()};
  std::vector<Buffer> outs;
  outs.reserve(12);
  for (int launch = 0; launch < 12; ++launch) outs.push_back(device.allocate(i32, {128}));
  for (int launch = 0; launch < 12; ++launch)
    instance(streams.at(launch % 2), launch, outs[launch]);
  for (int launch = 0; launch < 12; ++launch) CHECK(outs[launch].read() == Numbers(128, launch));
}

TEST_CASE("graphs that share scratch and run at the same time are right, or a fault") {
  int faults = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const auto meddler = std::make_shared<Meddler>(Device::emulator({8, seed, true}));
    meddler->status_of_new_streams.is_capturing = true;
    const Device device(meddler);
    const Instance instance(compile(handover()), device);
    const std::array outs{device.allocate(i32, {128}), device.allocate(i32, {128})};
    for (const int launch : {0, 1}) instance(device.create_stream(), launch, outs.at(launch));
    try {
      device.synchronize();
      for (const int launch : {0, 1}) CHECK(outs.at(launch).read() == Numbers(128, launch));
    } catch (const DeviceFault& fault) {
      faults += std::string(fault.what()).find("the same scratch") != std::string::npos ? 1 : 0;
    }
  }
  CHECK(faults > 5);
}

TEST_CASE("an error tells which of several kernels of one name it is about") {
  const Device device = Device::emulator();
  const Launcher first = jit(matmul({.n = 64, .k = 64}), device);
  const SourceLine second_line{__FILE__, __LINE__ + 1};
  const Launcher second = jit(matmul({.n = 128, .k = 64}), device);
  const Buffer x = device.allocate(bf16, {64, 64});
  const Buffer y = device.allocate(bf16, {64, 64});
  first(device.create_stream(), x, x, y);
  CHECK_CONTAINS(message_of<ArgumentError>([&] { second(device.create_stream(), x, x, y); }),
                 "in matmul(a bf16[m, 64], b bf16[64, 128], out bf16[m, 128]), prepared at " +
                     to_string(second_line));
}

}  // namespace
}  // namespace inlay::test
