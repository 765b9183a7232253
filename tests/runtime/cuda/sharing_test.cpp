// Meshes whose ranks cannot have all of a GPU's memory, SMs or concurrency, on the driver's double.
#include <cstdlib>

#include "inlay/runtime/cuda/driver.h"
#include "inlay/tests/runtime/cuda/fake_gpus.h"
#include "inlay/tests/support/processes.h"

namespace inlay::test {
namespace {

TEST_CASE_METHOD(FakeGpus, "most of a GPU can be dropped and allocated again as symmetric memory") {
  if (!is_a_rank_of({2})) return;
  driver.gpus[0].memory_bytes = 10 << 20;
  driver.gpus[1].memory_bytes = 100 << 20;
  const Mesh mesh = Mesh::from_environment();
  // While its stream is busy, a rank releases nothing unless it runs out itself.
  const Instance work(idle_kernel(), mesh.device(own_rank()));
  for (int round = 0; round < 3; ++round) {
    const Buffer most = mesh.allocate_symmetric(u8, {6 << 20}).front();
    CHECK(most.byte_count() == 6 << 20);
    work(mesh.stream(own_rank()));
  }
  const Buffer kept = mesh.allocate_symmetric(u8, {6 << 20}).front();
  CHECK_CONTAINS(message_of<Error>([&] { mesh.allocate_symmetric(u8, {6 << 20}); }),
                 "cannot allocate");
}

TEST_CASE_METHOD(FakeGpus, "ranks in one process are not mapped when launches block") {
  setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
  const Mesh blocked({gpu0, gpu1});
  CHECK(Mesh({gpu0}).maps_peers());
  CHECK(Mesh::emulated(2).maps_peers());
  setenv("CUDA_LAUNCH_BLOCKING", "0", 1);
  CHECK(Mesh({gpu0, gpu1}).maps_peers());
  unsetenv("CUDA_LAUNCH_BLOCKING");

  const CompiledKernel meets = for_double(
      {.name = "meets",
       .signature = {.ranks = 2},
       .launch = {.blocks = number(1), .parameters = {{ParameterKind::control_block, 0, true}}}});
  CHECK_CONTAINS(message_of<DeviceError>([&] { MeshInstance(meets, blocked); }),
                 "CUDA_LAUNCH_BLOCKING");
}

TEST_CASE_METHOD(FakeGpus, "a green context's ranks share only its own SMs") {
  static int context = 0;
  driver.green_contexts[&context] = 32;
  detail::cuda::driver().push_context(&context);
  const Device green = Device::current();
  detail::cuda::Handle popped = nullptr;
  detail::cuda::driver().pop_context(&popped);
  CHECK(green.info().sm_count == 32);
  CHECK(Mesh::split(green, 2).sm_count() == 16);
  CHECK(gpu0.info().sm_count == 132);
}

}  // namespace
}  // namespace inlay::test
