// Who owns scratch and semaphores, as the host program's streams and graphs come and go.
#include "inlay/tests/runtime/cuda/host_program.h"

namespace inlay::test {
namespace {

using detail::cuda::CaptureMode;
using detail::cuda::Handle;

struct HostStreams : HostProgram {
  Handle new_stream() const {
    Handle handle = nullptr;
    api.create_stream(&handle, detail::cuda::stream_non_blocking);
    return handle;
  }

  Handle capture(Handle handle, const auto& enqueue) const {
    Handle graph = nullptr;
    api.begin_capture(handle, CaptureMode::relaxed);
    enqueue(gpu0.borrow_stream(handle));
    REQUIRE(api.end_capture(handle, &graph) == detail::cuda::Result::success);
    return graph;
  }

  uint64_t last_control_block() const { return driver.launches.back().parameter(control_block_at); }

  size_t allocations() const {
    gpu0.synchronize();
    return fake_allocations().size();
  }
};

TEST_CASE_METHOD(HostStreams, "an instance that changes streams waits for its last launch") {
  const Instance instance(stateful_kernel(), gpu0);
  const Stream borrowed = gpu0.borrow_stream(own_stream);
  instance(stream, view, 2.0);
  instance(stream, view, 2.0);
  CHECK(driver.value_waits.empty());
  instance(borrowed, view, 2.0);
  REQUIRE(driver.value_waits.size() == 1);
  CHECK(driver.value_waits[0].stream == own_stream);
  CHECK(driver.value_waits[0].counter ==
        last_control_block() + offsetof(detail::ControlBlock, finished_ticket));
  CHECK(driver.value_waits[0].value == driver.launches[1].parameter(ticket_at));

  // A graph may never run, so nothing waits for it.
  api.destroy_graph(capture(own_stream, [&](const Stream& each) { instance(each, view, 2.0); }));
  fake_reuse_stream_handle(own_stream);
  instance(borrowed, view, 2.0);
  REQUIRE(driver.value_waits.size() == 2);
  CHECK(driver.value_waits[1].value == driver.launches[2].parameter(ticket_at));

  // A reset clears the counter.
  borrowed.reset();
  instance(stream, view, 2.0);
  CHECK(driver.value_waits.size() == 2);
}

TEST_CASE_METHOD(HostStreams, "a graph keeps its instance and its buffers") {
  const size_t before = allocations();
  driver.calls.clear();
  std::optional<Instance> instance(std::in_place, stateful_kernel(), gpu0);
  std::optional<Buffer> x = gpu0.allocate(f32, {8});
  Handle graph = capture(own_stream, [&](const Stream& each) { (*instance)(each, *x, 2.0); });
  instance.reset();
  x.reset();
  CHECK(allocations() == before + 3);
  CHECK(calls_of("cuModuleUnload") == 0);
  fail_assertions();
  api.launch_graph(graph, own_stream);
  CHECK_THROWS_AS(gpu0.check_faults(), DeviceFault);
  api.destroy_graph(graph);
  CHECK(allocations() == before);
  CHECK(calls_of("cuModuleUnload") == 1);
}

TEST_CASE_METHOD(HostStreams, "a launcher's memory stays flat over a thousand borrowed streams") {
  const bool reuses_handles = GENERATE(false, true);
  const Launcher launcher(stateful_kernel(), gpu0);
  const auto launch_on_new_streams = [&](int count) {
    for (int index = 0; index < count; ++index) {
      fake_reuse_stream_handle(own_stream);
      launcher(gpu0.borrow_stream(reuses_handles ? own_stream : new_stream()), view, 2.0);
    }
    return allocations();
  };
  const size_t early = launch_on_new_streams(reuses_handles ? 1 : 8);
  CHECK(launch_on_new_streams(1000) == early);
  CHECK(driver.value_waits.size() == 1000);
}

TEST_CASE_METHOD(HostStreams, "a launcher gives no other stream the scratch of a graph") {
  const Launcher launcher(stateful_kernel(), gpu0);
  std::vector<Handle> handles(12);
  for (Handle& handle : handles) launcher.prepare(gpu0.borrow_stream(handle = new_stream()));
  Handle graph = capture(handles.back(), [&](const Stream& each) { launcher(each, view, 2.0); });
  api.launch_graph(graph, own_stream);
  const uint64_t graphs = last_control_block();
  fake_reuse_stream_handle(handles.back());
  for (int index = 0; index < 20; ++index) handles.push_back(new_stream());
  for (Handle handle : handles) {
    launcher(gpu0.borrow_stream(handle), view, 2.0);
    CHECK(last_control_block() != graphs);
  }
  api.destroy_graph(graph);
}

TEST_CASE_METHOD(HostStreams, "a view that runs past its allocation is refused") {
  const Instance instance(stateful_kernel(), gpu0);
  instance(stream, view, 2.0);
  CHECK_CONTAINS(
      message_of<ArgumentError>([&] { instance(stream, TensorView{view.address, f32, {9}}, 2.0); }),
      "its allocation ends after 32");
  CHECK(driver.launches.size() == 1);
}

}  // namespace
}  // namespace inlay::test
