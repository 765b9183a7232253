// Faults, streams and graphs of a program that uses the CUDA runtime API. A trap ends the context,
// so each case that expects one runs in a process of its own.
#include <cuda_runtime_api.h>

#include "inlay/runtime/cuda/driver.h"
#include "inlay/tests/engine/fixtures.h"
#include "inlay/tests/support/processes.h"

namespace inlay::test {
namespace {

using Numbers = std::vector<double>;

enum Mistake { none, assertion, deadline };

// Block 0 takes some milliseconds to pass x through scratch to block 1.
Kernel handover() {
  return record("handover", [] {
    const Value x = scalar("x", i32);
    const Value mistake = scalar("mistake", i32);
    const Ref out = output("out", i32, {128});
    const Ref between = scratch("between", i32, {128});
    const Semaphore ready = semaphores("ready");
    const Axis block = grid_axis("block", 2);
    device_assert(mistake != int{assertion}, "it makes no mistake");
    when(
        block == 0,
        [&] {
          between.store(x);
          loop(4, [&](const Value&) { run_ptx("nanosleep.u32 1000000;", {}); });
          when(mistake != int{deadline}, [&] { semaphore_signal(ready); });
        },
        [&] {
          semaphore_wait(ready);
          out.store(between.load());
        });
  });
}

cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  return stream;
}

cudaGraphExec_t capture(cudaStream_t stream, const auto& enqueue) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  enqueue();
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess);
  cudaGraphDestroy(graph);
  return executable;
}

struct Host {
  Device device = Device::cuda(Device::hopper_ordinals().front());
  bool is_current = cudaSetDevice(device.info().ordinal) == cudaSuccess;
  cudaStream_t stream = new_stream();
  Stream borrowed = device.borrow_stream(stream);
  Buffer out = device.allocate(i32, {128});
  Buffer other_out = device.allocate(i32, {128});
  Launcher launch = jit(handover(), device, {.deadline = std::chrono::milliseconds(300)});

  void check_trapped(const char* message) const {
    CHECK(cudaStreamSynchronize(stream) != cudaSuccess);
    CHECK_CONTAINS(message_of<DeviceFault>([&] { device.check_faults(); }), message);
    CHECK_CONTAINS(message_of<DeviceFault>([&] { borrowed.synchronize(); }), message);
    CHECK_CONTAINS(message_of<DeviceFault>([&] { launch(borrowed, 1, int{none}, out); }), message);
  }
};

TEST_CASE("a failed assertion fails the host's own synchronisation", "[.gpu]") {
  if (!is_a_rank_of({1})) return;
  const Host host;
  jit(handover(), host.device)(host.borrowed, 1, int{assertion}, host.out);
  host.check_trapped("it makes no mistake");
}

TEST_CASE("a missed deadline in a replay fails the host's own synchronisation", "[.gpu]") {
  if (!is_a_rank_of({1})) return;
  const Host host;
  const Stream own = host.device.create_stream();
  cudaGraphLaunch(capture(static_cast<cudaStream_t>(own.native_handle()),
                          [&] { host.launch(own, 1, int{deadline}, host.out); }),
                  host.stream);
  host.check_trapped("semaphore 'ready'");
}

TEST_CASE("a fault on Inlay's stream fails a host's stream that waits for it", "[.gpu]") {
  if (!is_a_rank_of({1})) return;
  const Host host;
  const Stream own = host.device.create_stream();
  host.launch(own, 1, int{deadline}, host.out);
  host.borrowed.wait_for(own);
  host.check_trapped("semaphore 'ready'");
}

TEST_CASE("attention with offsets past the end fails the host's own synchronisation", "[.gpu]") {
  if (!is_a_rank_of({1})) return;
  const Host host;
  const Buffer qkv = host.device.allocate(f16, {256, 1, 64});
  const Buffer out = host.device.allocate(f16, {256, 1, 64});
  const Buffer offsets = host.device.allocate(i32, {2});
  qkv.fill_bytes({});
  offsets.write(Numbers{0, 999});
  jit(attention({.dim = 64, .packed = true}), host.device)(host.borrowed, qkv, qkv, qkv, out,
                                                           offsets, offsets);
  host.check_trapped("attention: rank 0");
}

TEST_CASE_METHOD(Host, "a host that asks for faults keeps its context", "[.gpu]") {
  device.set_fault_policy(FaultPolicy::report);
  cudaGraphExec_t failing = capture(stream, [&] { launch(borrowed, 1, int{assertion}, out); });
  device.set_fault_policy(FaultPolicy::trap);
  for (int replay = 0; replay < 2; ++replay) {
    cudaGraphLaunch(failing, stream);
    REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
    CHECK_CONTAINS(message_of<DeviceFault>([&] { device.check_faults(); }), "it makes no mistake");
  }
  cudaGraphExecDestroy(failing);

  cudaStreamDestroy(stream);
  const Stream next = device.borrow_stream(new_stream());
  launch(next, 5, int{none}, out);
  CHECK_NOTHROW(next.synchronize());
  CHECK(out.read() == Numbers(128, 5));
}

TEST_CASE_METHOD(Host, "an instance follows its launch on a stream that is gone", "[.gpu]") {
  const Instance instance(launch.kernel(), device);
  instance(borrowed, 1, int{none}, out);
  cudaStreamDestroy(stream);
  instance(device.borrow_stream(new_stream()), 2, int{none}, other_out);
  CHECK(out.read() == Numbers(128, 1));
  CHECK(other_out.read() == Numbers(128, 2));
}

TEST_CASE_METHOD(Host, "two graphs of one launcher run in turn, but not together", "[.gpu]") {
  device.set_fault_policy(FaultPolicy::report);
  cudaGraphExec_t first = capture(stream, [&] { launch(borrowed, 1, int{none}, out); });
  cudaGraphExec_t second = capture(stream, [&] { launch(borrowed, 2, int{none}, other_out); });
  device.set_fault_policy(FaultPolicy::trap);
  for (cudaGraphExec_t graph : {first, second, first}) cudaGraphLaunch(graph, stream);
  CHECK(out.read() == Numbers(128, 1));
  CHECK(other_out.read() == Numbers(128, 2));

  cudaStream_t other = new_stream();
  for (int round = 0; round < 8; ++round) {
    cudaGraphLaunch(first, stream);
    cudaGraphLaunch(second, other);
  }
  CHECK_CONTAINS(message_of<DeviceFault>([&] { device.synchronize(); }), "the same scratch");
  device.clear_faults();
}

TEST_CASE_METHOD(Host, "a graph replays after its instance is dropped", "[.gpu]") {
  std::optional<Launcher> dropped = jit(handover(), device, {}, {.overlap_launches = true});
  std::optional<Launcher> stateless = jit(add(1), device, {}, {.overlap_launches = true});
  const Buffer x = device.allocate(f32, {1, 128});
  const Buffer y = device.allocate(f32, {1, 128});
  x.fill_bytes({});
  cudaGraphExec_t graph = capture(stream, [&] {
    (*dropped)(borrowed, 3, int{none}, out);
    (*stateless)(borrowed, x, y);
    (*stateless)(borrowed, y, x);
  });
  dropped.reset();
  stateless.reset();
  device.synchronize();
  const Buffer in_its_place = device.allocate(i32, {128});
  in_its_place.fill_bytes(std::byte{0xff});
  REQUIRE(cudaGraphLaunch(graph, stream) == cudaSuccess);
  CHECK(out.read() == Numbers(128, 3));
  CHECK(x.read() == Numbers(128, 2));
  CHECK(in_its_place.read() == Numbers(128, -1));
  cudaGraphExecDestroy(graph);
}

TEST_CASE_METHOD(Host, "a view is checked against a pool's allocation, in a capture too",
                 "[.gpu]") {
  void* pooled = nullptr;
  REQUIRE(cudaMallocAsync(&pooled, 600, stream) == cudaSuccess);
  const auto view_at = [&](int offset) {
    return TensorView{reinterpret_cast<DeviceAddress>(pooled) + offset, i32, {128}};
  };
  cudaGraphExecDestroy(capture(stream, [&] {
    const TensorView inside = view_at(80);
    const TensorView past = view_at(96);
    launch(borrowed, 1, int{none}, inside);
    CHECK_THROWS_AS(launch(borrowed, 1, int{none}, past), ArgumentError);
  }));
  cudaFreeAsync(pooled, stream);
}

TEST_CASE_METHOD(Host, "a view may lie over neighbouring mappings", "[.gpu]") {
  using namespace detail::cuda;
  constexpr size_t page = 2 << 20;
  const MemoryProperties properties{
      MemoryType::pinned, {}, {LocationKind::device, device.info().ordinal}};
  const MemoryAccess access{properties.location, Protection::read_write};
  Pointer start = 0;
  check(driver().reserve_addresses(&start, 4 * page, 0, 0, 0), "reserve");
  for (const Pointer at : {start, start + page}) {
    MemoryHandle memory = 0;
    check(driver().create_memory(&memory, page, &properties, 0), "create");
    check(driver().map_memory(at, page, 0, memory, 0), "map");
    check(driver().set_access(at, page, &access, 1), "set access");
  }
  const TensorView across{start + page - 256, i32, {128}};
  const TensorView past{start + 2 * page - 256, i32, {128}};
  launch(borrowed, 1, int{none}, across);
  CHECK_THROWS_AS(launch(borrowed, 1, int{none}, past), ArgumentError);
  borrowed.synchronize();
}

}  // namespace
}  // namespace inlay::test
