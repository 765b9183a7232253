// The emulator faults if a thread of such a kernel touches global memory, or exits, before its
// wait.
#include "inlay/tests/tools/command/profile/kernels.h"

namespace inlay::test {
namespace {

constexpr CompileOptions overlapping{.overlap_launches = true};
constexpr std::string_view wait = "griddepcontrol.wait;";

Kernel drawing() {
  return record("drawing", [] {
    const Ref counts = in_out("counts", i32, {20});
    const Semaphore done = semaphores("done");
    grid_axis("block", 3);
    dynamic_scheduling_loop({20}, [&](const LoopInfo& info) {
      counts[info.index[0]].store(counts[info.index[0]].load() + 1);
      semaphore_signal(done);
    });
  });
}

TEST_CASE("only a kernel that is asked to overlaps") {
  const auto overlaps = [](const Kernel& kernel, const CompileOptions& options) {
    const CompiledKernel compiled = compile(kernel, options);
    CHECK(occurrences(compiled.ptx, "launch_dependents") == (compiled.launch.overlaps ? 1 : 0));
    CHECK((compiled.ptx != compile(kernel).ptx) == compiled.launch.overlaps);
    return compiled.launch.overlaps;
  };
  CHECK(overlaps(drawing(), overlapping));
  CHECK_FALSE(overlaps(drawing(), {}));
  CHECK(overlaps(record("waits", [] { semaphore_wait(semaphores("s")); }), overlapping));
  CHECK(overlaps(record("ranks", [] { rank_axis("rank", 2); }), overlapping));
}

TEST_CASE("ranks that talk let the next launch start only once they have heard of each other") {
  const Kernel kernel = record("meets", [] {
    rank_axis("rank", 2);
    const Value trips = scalar("trips", i64);
    loop(trips, [&](const Value&) { loop(trips, [](const Value&) { wait_for_ranks(); }); });
  });
  const std::string ptx = compile(kernel, overlapping).ptx;
  REQUIRE(occurrences(ptx, "launch_dependents") > 0);
  CHECK(occurrences(ptx, "atom.relaxed.gpu.global.inc") == 1);
  CHECK(occurrences(ptx, "st.relaxed.sys.global.b64") == 1);
  CHECK(ptx.find("griddepcontrol.wait") < ptx.find("st.relaxed.sys.global.b64"));
  CHECK(ptx.find("vote.sync.all") < ptx.find("launch_dependents"));
}

TEST_CASE("the resources say whether launches overlap") {
  CHECK_CONTAINS(dump(drawing(), Emit::resources, overlapping), "overlap        with the launch");
  CHECK(dump(drawing(), Emit::resources).find("\noverlap") == std::string::npos);
}

TEST_CASE("a kernel that holds the next launch still starts early itself") {
  const Kernel kernel =
      matmul({.m = 64, .n = 64, .k = 64}, {.tile_n = 64, .hold_next_launch = true});
  const CompiledKernel compiled = compile(Kernel::parse(dump(kernel, Emit::ir)), overlapping);
  CHECK(compiled.launch.overlaps);
  CHECK(occurrences(compiled.ptx, "launch_dependents") == 1);
  CHECK(compiled.ptx.find("launch_dependents") > compiled.ptx.find("setmaxnreg"));
  check_behaves_alike(kernel, overlapping);
  const auto misplaced = [] {
    record("k", [] { loop(2, [](const Value&) { hold_next_launch(); }); });
  };
  CHECK_CONTAINS(message_of<KernelError>(misplaced), "hold_next_launch is declared outside");
}

TEST_CASE("a wait inside a persistent loop also holds for a block that makes no trip") {
  const Kernel kernel = matmul({.m = 64, .n = 64, .k = 256}, {.tile_n = 64});
  CHECK(occurrences(dump_after(kernel, "overlap-launches", overlapping), "inlay.follow") == 4);
  check_behaves_alike(kernel, overlapping);
}

TEST_CASE("each role waits after the barriers, the maps and its registers are ready") {
  const std::string ptx = compile(pipelined_matmul(false), overlapping).ptx;
  const std::string prologue = ptx.substr(0, ptx.find("setmaxnreg"));
  CHECK(occurrences(prologue, wait) == 0);
  CHECK(occurrences(prologue, "launch_dependents") == 1);
  CHECK(occurrences(prologue, "prefetch.tensormap") == 3);
  CHECK(occurrences(prologue, "mbarrier.init") == 4);
  // Each has one in its persistent loop, and one after.
  CHECK(occurrences(ptx, wait) == 4);
  CHECK(ptx.rfind("setmaxnreg") < ptx.rfind(wait));
}

TEST_CASE("overlapping kernels compute the same, and touch nothing early", "[device]") {
  const Kernel reporting = record("reporting", [] {
    const Axis block = grid_axis("block", 2);
    run_scoped([&](Scope& scope) {
      const Ref slots = scope.shared("slots", i32, {2});
      slots[block].store(1);
      debug_print("{}", {slots[block].load()});
      device_assert(block < 2, "there are two blocks");
    });
  });
  for (const Kernel& kernel : {pipelined_matmul(true), drawing(), reporting, record("idle", {})}) {
    check_behaves_alike(kernel, overlapping);
    check_behaves_alike(kernel, {Watchdog::debug, /*profile=*/true, /*overlap_launches=*/true});
  }
  check_behaves_alike(matmul({.m = 128, .n = 128, .k = 128}), overlapping);
  // Its blocks signal and claim, and so read the epoch in each role.
  const Kernel split = matmul({.m = 40, .n = 64, .k = 256}, {.tile_n = 64, .split_k = 2});
  CHECK(compile(split, overlapping).launch.overlaps);
  check_behaves_alike(split, overlapping);
  check_behaves_alike(block_matmul({.m = 64, .n = 64, .k = 64}), overlapping);
  check_behaves_alike(rms_norm({.rows = 3, .width = 256}), overlapping);
}

TEST_CASE("a fault in the prologue's place is still reported") {
  const Kernel kernel = record("wild", [] {
    const Value index = scalar("index", i64);
    run_scoped([&](Scope& scope) { scope.shared("slots", i32, {2})[index].store(1); });
  });
  const Device device = Device::emulator();
  const Stream stream = device.create_stream();
  jit(kernel, device, {}, {.watchdog = Watchdog::debug, .overlap_launches = true})(stream, 2);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { stream.synchronize(); }), "dimension 0 of 'slots'");
}

TEST_CASE("each launch of a long chain sees all that the last one wrote", "[device]") {
  constexpr int64_t blocks = 8;
  const Kernel kernel = record("rotate", [] {
    const Ref from = input("from", i32, {blocks, 128});
    const Ref to = output("to", i32, {blocks, 128});
    const Axis block = grid_axis("block", blocks);
    to[block].store(from[(block + 1) % blocks].load() + 1);
  });
  const Device device = test_device();
  const Stream stream = device.create_stream();
  const Launcher rotate = jit(kernel, device, {}, overlapping);
  const std::array buffers{device.allocate(i32, {blocks, 128}),
                           device.allocate(i32, {blocks, 128})};
  buffers[0].fill_bytes(std::byte{0});
  const int launches = on_gpu() ? 2000 : 10;
  for (int at = 0; at < launches; ++at) rotate(stream, buffers[at % 2], buffers[1 - at % 2]);
  stream.synchronize();
  CHECK(buffers[0].read() == Numbers(blocks * 128, launches));
}

TEST_CASE("the emulator catches a kernel that lacks its wait") {
  const auto fault_of = [](const Kernel& kernel) {
    CompiledKernel broken = compile(kernel, overlapping);
    broken.ptx.erase(broken.ptx.find(wait), wait.size());
    const Mesh mesh = Mesh::emulated(1);
    return message_of<DeviceFault>([&] { launch_twice(MeshInstance(broken, mesh), mesh); });
  };
  CHECK_CONTAINS(fault_of(drawing()), "the previous launch may be using it");
  CHECK_CONTAINS(fault_of(record("idle", {})), "exits before `griddepcontrol.wait`");
}

}  // namespace
}  // namespace inlay::test
