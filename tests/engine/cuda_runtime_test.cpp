// Inlay inside a program that uses the CUDA runtime API.
#include <cuda_runtime_api.h>

#include "inlay/tests/engine/fixtures.h"

namespace inlay::test {
namespace {

constexpr int64_t rows = 4;
constexpr int64_t pitch = 160;

struct Engine {
  Engine() {
    REQUIRE(cudaSetDevice(Device::hopper_ordinals().front()) == cudaSuccess);
    REQUIRE(cudaStreamCreate(&stream) == cudaSuccess);
    REQUIRE(cudaMalloc(&x, rows * pitch * sizeof(float)) == cudaSuccess);
    REQUIRE(cudaMalloc(&y, rows * 128 * sizeof(float)) == cudaSuccess);
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine() {
    cudaFree(x);
    cudaFree(y);
    cudaStreamDestroy(stream);
  }

  static TensorView view(const void* data, int64_t row_distance) {
    return {reinterpret_cast<DeviceAddress>(data), f32, {rows, 128}, {row_distance, 1}};
  }

  // Each row of x gets its number plus `base`, and what lies between the rows something else.
  void upload(float base) const {
    std::vector<float> values(rows * pitch, -1000);
    for (int64_t row = 0; row < rows; ++row) std::fill_n(&values[row * pitch], 128, base + row);
    cudaMemcpyAsync(x, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice,
                    stream);
  }

  void check_result(float base) const {
    std::vector<float> values(rows * 128);
    cudaMemcpyAsync(values.data(), y, values.size() * sizeof(float), cudaMemcpyDeviceToHost,
                    stream);
    REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
    std::vector<float> expected;
    for (int64_t row = 0; row < rows; ++row) expected.insert(expected.end(), 128, base + row);
    CHECK(values == expected);
  }

  // Ends the capture, whose graph should add `increase` to x.
  void check_replays(float increase) const {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&executable, graph, 0) == cudaSuccess);
    for (const float base : {10.0F, 20.0F}) {
      upload(base);
      REQUIRE(cudaGraphLaunch(executable, stream) == cudaSuccess);
      check_result(base + increase);
    }
    cudaGraphExecDestroy(executable);
    cudaGraphDestroy(graph);
  }

  cudaStream_t stream = nullptr;
  void* x = nullptr;
  void* y = nullptr;
};

TEST_CASE_METHOD(Engine, "a kernel runs on the runtime's memory and streams", "[.gpu]") {
  const Device device = Device::current();
  CHECK(device == Device::cuda(device.info().ordinal));
  const Launcher launcher = jit(add(1), device);
  const std::vector<float> on_host(rows * pitch);
  CHECK_CONTAINS(message_of<ArgumentError>([&] {
                   launcher(device.borrow_stream(stream), view(on_host.data(), pitch),
                            view(y, 128));
                 }),
                 "host pointer");
  // The default stream waits for a blocking one, and the other way round.
  float base = 0;
  for (cudaStream_t chosen : {stream, cudaStream_t{}, cudaStreamLegacy}) {
    upload(base += 10);
    launcher(device.borrow_stream(chosen), view(x, pitch), view(y, 128));
    check_result(base + 1);
  }
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE_METHOD(Engine, "a strict capture takes launches on its own allocations", "[.gpu]") {
  const Device device = Device::current();
  const Instance instance(compile(add(1), device), device);
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  // It has scratch and semaphores, and preparing it must not end the capture.
  std::async(std::launch::async, [&] {
    jit(matmul({.m = 64, .n = 64, .k = 256}, {.tile_n = 32, .split_k = 2}), device);
  }).get();
  void* between = nullptr;
  REQUIRE(cudaMallocAsync(&between, rows * 128 * sizeof(float), stream) == cudaSuccess);
  instance(device.borrow_stream(stream), view(x, pitch), view(between, 128));
  instance(device.borrow_stream(stream), view(between, 128), view(y, 128));
  cudaFreeAsync(between, stream);
  check_replays(2);
}

TEST_CASE_METHOD(Engine, "a stream of Inlay's forks from a capture and joins it", "[.gpu]") {
  const Device device = Device::current();
  const Instance instance(compile(add(1), device), device);
  const Stream side = device.create_stream();
  const Stream captured = device.borrow_stream(stream);
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  side.wait_for(captured);
  instance(side, view(x, pitch), view(y, 128));
  captured.wait_for(side);
  check_replays(1);
}

TEST_CASE("the emulator refuses a host pointer too") {
  const Device device = Device::emulator();
  const std::vector<float> on_host(rows * pitch);
  const Buffer y = device.allocate(f32, {rows, 128});
  CHECK_CONTAINS(message_of<ArgumentError>([&] {
                   jit(add(1), device)(device.create_stream(), Engine::view(on_host.data(), pitch),
                                       y);
                 }),
                 "host pointer");
  CHECK_THROWS_AS(device.borrow_stream(nullptr), ArgumentError);
}

}  // namespace
}  // namespace inlay::test
