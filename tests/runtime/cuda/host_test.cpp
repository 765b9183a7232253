// Launching on the host program's own context, streams, graphs and tensors.
#include <inlay/c.h>
#include <inlay/dlpack.h>
#include <thread>

#include "inlay/runtime/cuda/driver.h"
#include "inlay/tests/runtime/cuda/host_program.h"

namespace inlay::test {
namespace {

using detail::cuda::CaptureMode;
using detail::cuda::Handle;

TEST_CASE_METHOD(HostProgram, "the current context is used, primary or not") {
  CHECK(Device::current() == gpu0);
  std::thread([] {
    CHECK_CONTAINS(message_of<DeviceError>(Device::current), "no current CUDA context");
  }).join();

  static int own_context = 1;
  api.push_context(&own_context);
  const Device own = Device::current();
  CHECK(own != gpu1);
  CHECK(own == Device::current());
  CHECK(own.info().ordinal == 1);
  CHECK_CONTAINS(message_of<ArgumentError>([&] { own.borrow_stream(own_stream); }),
                 "another GPU or CUDA context");
  Instance(idle_kernel(), own)(own.borrow_stream(nullptr));
  CHECK(driver.launches.back().gpu == 1);
  own.synchronize();
  Handle popped = nullptr;
  api.pop_context(&popped);
  CHECK(popped == &own_context);
}

TEST_CASE_METHOD(HostProgram, "a launch on a borrowed stream neither allocates nor waits") {
  const Launcher launcher(stateful_kernel(), gpu0);
  launcher.prepare(stream);
  launcher.prepare(gpu0.borrow_stream(own_stream));
  driver.calls.clear();
  for (int launch = 0; launch < 3; ++launch) launcher(gpu0.borrow_stream(own_stream), view, 2.0);
  for (const char* query : {"cuCtxGetCurrent", "cuStreamIsCapturing", "cuStreamGetId",
                            "cuThreadExchangeStreamCaptureMode", "cuPointerGetAttribute"}) {
    std::erase(driver.calls, query);
  }
  CHECK(driver.calls == std::vector<std::string>{"cuMemGetAddressRange_v2", "cuLaunchKernelEx",
                                                 "cuLaunchKernelEx", "cuLaunchKernelEx"});
  CHECK(driver.launches.back().parameter(0) == view.address);
  CHECK(gpu0.borrow_stream(own_stream).native_handle() == own_stream);
}

TEST_CASE_METHOD(HostProgram, "a borrowed stream is never queried or destroyed") {
  Instance(stateful_kernel(), gpu0)(gpu0.borrow_stream(own_stream), view, 2.0);
  const size_t allocations = fake_allocations().size();
  driver.calls.clear();
  stream.synchronize();
  gpu0.allocate(f32, {1});
  CHECK(driver.stalls == 0);
  CHECK(calls_of("cuStreamQuery") + calls_of("cuStreamDestroy_v2") + calls_of("cuMemFree_v2") == 0);

  gpu0.borrow_stream(own_stream).synchronize();
  gpu0.synchronize();
  CHECK(fake_allocations().size() < allocations);
  CHECK(calls_of("cuModuleUnload") == 1);
}

TEST_CASE_METHOD(HostProgram, "instances that come and go on a borrowed stream leave nothing") {
  const auto allocations_after_round = [&] {
    Instance(stateful_kernel(), gpu0)(gpu0.borrow_stream(own_stream), view, 2.0);
    gpu0.synchronize();
    return fake_allocations().size();
  };
  const size_t first = allocations_after_round();
  for (int round = 0; round < 5; ++round) CHECK(allocations_after_round() == first);
}

TEST_CASE_METHOD(HostProgram, "launches are captured into the host's graph") {
  const Launcher launcher(stateful_kernel(), gpu0);
  launcher.prepare(stream);
  const Stream borrowed = gpu0.borrow_stream(own_stream);
  Handle graph = nullptr;
  api.begin_capture(own_stream, CaptureMode::relaxed);
  CHECK_CONTAINS(message_of<ArgumentError>([&] { launcher(borrowed, view, 2.0); }),
                 "Launcher::prepare");
  api.end_capture(own_stream, &graph);

  launcher.prepare(borrowed);
  api.begin_capture(own_stream, CaptureMode::relaxed);
  // As from cudaMallocAsync during a capture.
  const TensorView not_there_yet{0x1000, f32, {8}};
  launcher(borrowed, not_there_yet, 2.0);
  alignas(16) const std::array<float, 8> on_host{};
  const TensorView wrong{reinterpret_cast<DeviceAddress>(on_host.data()), f32, {8}};
  CHECK_THROWS_AS(launcher(borrowed, wrong, 2.0), ArgumentError);
  REQUIRE(api.end_capture(own_stream, &graph) == detail::cuda::Result::success);
  CHECK(driver.launches.empty());
  api.launch_graph(graph, own_stream);
  CHECK(driver.launches.at(0).parameter(0) == 0x1000);
  CHECK_THROWS_AS(launcher(borrowed, not_there_yet, 2.0), ArgumentError);
}

TEST_CASE_METHOD(HostProgram, "preparing does not wait for the whole GPU") {
  Instance(idle_kernel(), Device::current())(gpu0.borrow_stream(own_stream));
  driver.calls.clear();
  const Instance instance(stateful_kernel(), gpu0);
  CHECK(calls_of("cuCtxSynchronize") == 0);
  CHECK(driver.stalls == 0);
  instance(stream, view, 2.0);
  CHECK(*reinterpret_cast<const uint64_t*>(driver.launches.back().parameter(2)) == 0);
}

TEST_CASE_METHOD(HostProgram, "a wait that fails loses nothing that was to be freed") {
  gpu0.synchronize();
  const size_t before = fake_allocations().size();
  gpu0.allocate(f32, {1});
  driver.failures["cuCtxSynchronize"] = detail::cuda::Result::invalid_value;
  CHECK_THROWS_AS(gpu0.synchronize(), DeviceError);
  driver.failures.clear();
  CHECK(inlay_release_memory(0) == INLAY_OK);
  CHECK(fake_allocations().size() == before);
}

TEST_CASE_METHOD(HostProgram, "a kernel without state takes a new stream during a capture") {
  CompiledKernel kernel = stateful_kernel();
  kernel.signature.operands.pop_back();
  kernel.launch.parameters = {{ParameterKind::tensor_map, 0}};
  kernel.launch.tensor_maps = {{.sizes = {Expr::extent(0)}, .box = {4}}};
  const Launcher launcher(for_double(kernel), gpu0);
  launcher(stream, view, 2.0);
  driver.calls.clear();
  Handle graph = nullptr;
  api.begin_capture(own_stream, CaptureMode::relaxed);
  launcher(gpu0.borrow_stream(own_stream), view, 2.0);
  api.end_capture(own_stream, &graph);
  CHECK(calls_of("cuLaunchKernelEx") == 1);
  CHECK(calls_of("cuMemAlloc_v2") == 0);
}

TEST_CASE_METHOD(HostProgram, "each thread's default stream has an instance of its own") {
  const Launcher launcher(stateful_kernel(), gpu0);
  const auto launch = [&] {
    launcher(gpu0.borrow_stream(reinterpret_cast<void*>(detail::cuda::per_thread_stream)), view,
             2.0);
    return driver.launches.back().parameter(2);
  };
  const uint64_t control_block = launch();
  CHECK(launch() == control_block);
  std::thread([&] { CHECK(launch() != control_block); }).join();
}

TEST_CASE_METHOD(HostProgram, "a host pointer is refused, and the next launch works") {
  const Instance instance(stateful_kernel(), gpu0);
  alignas(16) std::array<float, 8> on_host{};
  const TensorView wrong{reinterpret_cast<DeviceAddress>(on_host.data()), f32, {8}};
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK_CONTAINS(message_of<ArgumentError>([&] { instance(stream, wrong, 2.0); }),
                   "which the device cannot reach; is it a host pointer?");
    instance(stream, view, 2.0);
  }
  CHECK(driver.launches.size() == 2);
}

TEST_CASE_METHOD(HostProgram, "the driver is asked once about an address that recurs") {
  const Instance instance(stateful_kernel(), gpu0);
  const Buffer other = gpu0.allocate(f32, {8});
  for (int round = 0; round < 3; ++round) {
    instance(stream, view, 2.0);
    instance(stream, other.view(), 2.0);
  }
  CHECK(calls_of("cuMemGetAddressRange_v2") == 2);
}

TEST_CASE_METHOD(HostProgram, "hundreds of scattered addresses are remembered") {
  const Instance instance(stateful_kernel(), gpu0);
  // Which addresses collide depends on where they lie, and an allocation moves from run to run.
  constexpr DeviceAddress pool = 0x7f00'0000'0000;
  driver.checks_pointers = false;
  for (int round = 0; round < 4; ++round) {
    for (DeviceAddress index = 0; index < 300; ++index) {
      instance(stream, TensorView{pool + index * index * 32, f32, {8}}, 2.0);
    }
  }
  // A few may share their place with too many others.
  CHECK(calls_of("cuMemGetAddressRange_v2") <= 350);
}

TEST_CASE_METHOD(FakeGpus, "a binary is loaded in place of the PTX, unless the driver refuses it") {
  CompiledKernel kernel = idle_kernel();
  kernel.cubin = "binary" + kernel.ptx;
  kernel.assembler_log = "from ptxas";
  driver.takes_binaries = GENERATE(true, false);
  const Instance instance(kernel, gpu0);
  instance(stream);
  CHECK(driver.binaries_loaded == (driver.takes_binaries ? 1 : 0));
  CHECK(instance.load_log() == (driver.takes_binaries ? "from ptxas" : "0 spills"));
  CHECK(driver.launches.size() == 1);
}

TEST_CASE("a DLPack tensor becomes a view of the same memory") {
  std::array<int64_t, 2> shape{3, 5};
  std::array<int64_t, 2> strides{16, 1};
  DLTensor tensor{reinterpret_cast<void*>(0x1000),
                  {kDLCUDA, 0},
                  2,
                  {kDLBfloat, 16, 1},
                  shape.data(),
                  strides.data(),
                  32};
  const TensorView view = from_dlpack(tensor);
  CHECK(view.address == 0x1020);
  CHECK(view.dtype == bf16);
  CHECK(view.shape == Shape{3, 5});
  CHECK(view.strides == Shape{16, 1});
  tensor.strides = nullptr;
  CHECK(from_dlpack(tensor).strides.empty());

  const auto type_of = [&](uint8_t code, uint8_t bits, uint16_t lanes = 1) {
    tensor.dtype = {code, bits, lanes};
    return from_dlpack(tensor).dtype;
  };
  CHECK(type_of(kDLFloat, 16) == f16);
  CHECK(type_of(kDLFloat, 32) == f32);
  CHECK(type_of(kDLInt, 8) == i8);
  CHECK(type_of(kDLUInt, 64) == u64);
  CHECK(type_of(6, 8) == boolean);
  CHECK(type_of(10, 8) == e4m3);
  CHECK(type_of(12, 8) == e5m2);
  CHECK_THROWS_AS(type_of(kDLFloat, 64), ArgumentError);
  CHECK_THROWS_AS(type_of(kDLFloat, 32, 4), ArgumentError);
  tensor.device.device_type = kDLCPU;
  CHECK_CONTAINS(message_of<ArgumentError>([&] { type_of(kDLFloat, 32); }), "the CPU");
}

}  // namespace
}  // namespace inlay::test
