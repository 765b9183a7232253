// Ranks that die or differ under NCCL's collectives, on the doubles of NCCL and the driver.
#include <csignal>
#include <future>

#include "inlay/runtime/cuda/graph.h"
#include "inlay/runtime/device/fault_board.h"
#include "inlay/tests/runtime/mesh/nccl/fake_job.h"

namespace inlay::test {
namespace {

using detail::cuda::Graph;

// Only rank 2 notices, and its abort lets rank 0's kernel finish.
void lose_rank_one(const Mesh& mesh) {
  const int own = mesh.local_ranks().front();
  CHECK(FakeJob::sum_over(mesh, 1) == 3);
  mesh.reset();
  if (own == 1) raise(SIGKILL);
  fake_nccl().has_lost_a_peer = own == 2;
  CHECK_CONTAINS(message_of<PeerError>([&] { FakeJob::sum_over(mesh, 5); }),
                 own == 2 ? "NCCL cannot" : "rank 2 failed: NCCL cannot");
  CHECK_THROWS_AS(mesh.synchronize(), PeerError);
}

TEST_CASE_METHOD(FakeJob, "a rank tells its peers before it aborts") {
  if (is_a_rank_of({3}, /*killed=*/1))
    lose_rank_one(Mesh::from_environment({}, {.compare_calls = false}));
}

TEST_CASE_METHOD(FakeJob, "a rank tells its peers on other nodes too") {
  if (!is_a_rank_of({3}, /*killed=*/1)) return;
  pretend_several_nodes();
  lose_rank_one(Mesh::from_environment({}, {.compare_calls = false, .map_peers = false}));
}

TEST_CASE_METHOD(FakeJob, "a collective that is cut short on a host's stream traps") {
  if (!is_a_rank_of({3}, /*killed=*/1)) return;
  const Mesh mesh = Mesh::from_environment({}, {.compare_calls = false});
  const Device& device = mesh.device(own_rank());
  const Stream borrowed = device.borrow_stream(mesh.stream(own_rank()).native_handle());
  const Buffer x = filled(mesh, 1, 1);
  // The double runs work as it is enqueued, so only a replay fails after its call has returned.
  const Graph graph =
      Graph::capture(borrowed, [&] { all_reduce(mesh, x, x, Reduction::sum, {&borrowed, 1}); });
  graph.launch(borrowed);
  CHECK_FALSE(has_trapped);
  mesh.reset();
  if (own_rank() == 1) raise(SIGKILL);
  fake_nccl().has_lost_a_peer = own_rank() == 2;
  CHECK_THROWS_AS((graph.launch(borrowed), borrowed.synchronize()), PeerError);
  if (own_rank() == 0) CHECK(has_trapped);
}

TEST_CASE_METHOD(FakeJob, "a collective that is cut short is a fault of its device until cleared") {
  if (!is_a_rank_of({3}, /*killed=*/1)) return;
  const Mesh mesh = Mesh::from_environment({}, {.compare_calls = false});
  const Device& device = mesh.device(own_rank());
  const Stream& own = mesh.stream(own_rank());
  const Buffer x = filled(mesh, 1, 1);
  const Graph graph = Graph::capture(own, [&] { all_reduce(mesh, x, x); });
  mesh.reset();
  if (own_rank() == 1) raise(SIGKILL);
  fake_nccl().has_lost_a_peer = own_rank() == 2;
  graph.launch(own);
  while (!detail::backend_of(device)->faults().is_raised()) std::this_thread::yield();
  if (own_rank() == 0) {
    CHECK_THROWS_AS(x.read(), PeerError);
  } else {
    device.clear_faults();
  }
  CHECK_NOTHROW(x.read());
  CHECK_THROWS_AS(mesh.synchronize(), PeerError);
}

TEST_CASE_METHOD(FakeJob, "what a failed kernel wrote does not reach the other ranks") {
  if (!is_a_rank_of({2})) return;
  const Mesh mesh = Mesh::from_environment();
  const Stream& own = mesh.stream(own_rank());
  const Buffer x = filled(mesh, 1, 1);
  CHECK(sum_over(mesh, 1) == 2);
  const Graph graph = Graph::capture(own, [&] { all_reduce(mesh, x, x); });
  CompiledKernel kernel = idle_kernel();
  kernel.launch.parameters = {{ParameterKind::fault_report}};
  Instance(for_double(kernel), mesh.device(own_rank()))(own);
  if (own_rank() == 1) post(driver.launches.back().parameter(0), {detail::FaultKind::assertion});
  graph.launch(own);
  CHECK_CONTAINS(message_of<PeerError>([&] { mesh.synchronize(); }),
                 "a kernel failed before rank 1 calls all_reduce");
  CHECK_FALSE(has_trapped);
}

TEST_CASE_METHOD(FakeJob, "a rank that has done its part and ends is no failure") {
  if (!is_a_rank_of({2}, /*killed=*/1)) return;
  const Mesh mesh = Mesh::from_environment();
  CHECK(sum_over(mesh, 1) == 2);
  if (own_rank() == 1) raise(SIGKILL);
  CHECK_THROWS_AS(mesh.reset(), PeerError);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  CHECK_NOTHROW(mesh.synchronize());
}

TEST_CASE_METHOD(FakeJob, "between nodes the hosts compare their calls") {
  if (!is_a_rank_of({2})) return;
  const int own = own_rank();
  pretend_several_nodes();
  const Mesh mesh = Mesh::from_environment({}, {.map_peers = false});
  const Buffer x = filled(mesh, 4 + own, 1);
  CHECK_CONTAINS(message_of<ArgumentError>([&] { all_reduce(mesh, x, x); }),
                 "but rank 1 calls all_reduce (sum) on f32[5]");
  CHECK(sum_over(mesh, 1) == 2);
}

TEST_CASE_METHOD(FakeJob, "ranks that differ get an error though their hosts do not compare") {
  if (!is_a_rank_of({3})) return;
  const bool is_odd = own_rank() == 2;
  const auto check_is_found = [&](const std::function<void(const Mesh&)>& call) {
    const Mesh mesh = Mesh::from_environment({}, {.compare_calls = false});
    CHECK(sum_over(mesh, 1) == 3);
    mesh.reset();
    CHECK_CONTAINS(message_of<PeerError>([&] {
                     call(mesh);
                     mesh.synchronize();
                   }),
                   "the ranks disagree: rank ");
    CHECK_FALSE(has_trapped);
  };
  for (const int64_t odd_count : {5, 0}) {
    check_is_found([&](const Mesh& mesh) {
      const Buffer x = filled(mesh, is_odd ? odd_count : 4, 1);
      all_reduce(mesh, x, x);
    });
  }
  check_is_found([&](const Mesh& mesh) {
    const Buffer x = filled(mesh, 4, 1);
    all_reduce(mesh, x, x, is_odd ? Reduction::max : Reduction::sum);
  });
  check_is_found([&](const Mesh& mesh) {
    ring_shift(mesh, filled(mesh, 4, 1), filled(mesh, 4, 1), is_odd ? 2 : 1);
  });
  check_is_found([&](const Mesh& mesh) { is_odd ? barrier(mesh) : void(sum_over(mesh, 1)); });
}

TEST_CASE_METHOD(FakeJob, "ranks that replay different graphs get an error, and no data moves") {
  if (!is_a_rank_of({2})) return;
  const Mesh mesh = Mesh::from_environment();
  const Stream& own = mesh.stream(own_rank());
  CHECK(sum_over(mesh, 1) == 2);
  const std::array buffers{filled(mesh, 2, 1), filled(mesh, 3, 1)};
  std::vector<Graph> graphs;
  graphs.reserve(buffers.size());
  for (const Buffer& x : buffers) {
    graphs.push_back(Graph::capture(own, [&] { all_reduce(mesh, x, x); }));
  }
  for (const Graph& graph : graphs) graph.launch(own);
  graphs[0].launch(own);
  mesh.synchronize();
  CHECK(buffers[0].read() == std::vector<double>{4, 4});
  CHECK(buffers[1].read() == std::vector<double>{2, 2, 2});
  mesh.reset();

  graphs.at(own_rank()).launch(own);
  CHECK_CONTAINS(message_of<PeerError>([&] { mesh.synchronize(); }),
                 "calls all_reduce (sum) on f32[");
  CHECK(has_trapped);
  CHECK(fake_nccl().mismatches == 0);
}

TEST_CASE_METHOD(FakeJob, "a graph's collectives outlive their mesh") {
  if (!is_a_rank_of({2})) return;
  std::optional<Mesh> mesh = Mesh::from_environment();
  const Stream own = mesh->stream(own_rank());
  const Buffer x = filled(*mesh, 1, 1 + own_rank());
  CHECK(sum_over(*mesh, 1) == 2);
  const Graph graph = Graph::capture(own, [&] { all_reduce(*mesh, x, x); });
  fake_nccl().has_graphs = true;
  const auto dropped = std::async(std::launch::async, [&] { mesh = std::nullopt; });
  // Past the time after which closing gives up on anything else.
  dropped.wait_for(std::chrono::milliseconds(5300 + 200 * own_rank()));
  graph.launch(own);
  own.synchronize();
  CHECK(x.read().front() == 3);
  fake_nccl().has_graphs = false;
}

}  // namespace
}  // namespace inlay::test
