// How collective launches take turns on a GPU, and the C interface's meshes.
#include <inlay/c.h>

#include "inlay/runtime/bundle/bundle.h"
#include "inlay/tests/runtime/cuda/host_program.h"

namespace inlay::test {
namespace {

CompiledKernel meeting(int64_t blocks) {
  return for_double({.name = "meets",
                     .signature = {.operands = {{"factor", OperandKind::scalar}}, .ranks = 2},
                     .launch = {.blocks = number(blocks),
                                .waits_for_peers = true,
                                .parameters = {{ParameterKind::scalar, 0},
                                               {ParameterKind::control_block, 0, true}}}});
}

TEST_CASE_METHOD(HostProgram, "only a collective of over half a GPU takes turns") {
  const Mesh mesh({gpu0, gpu1});
  const auto [blocks, turns] = GENERATE(table<int, int>({{57, 0}, {58, 1}, {67, 2}}));
  const MeshInstance instance(meeting(blocks), mesh);
  driver.calls.clear();
  instance(1.0);
  CHECK(calls_of("cuStreamWaitEvent") == turns);
  CHECK(calls_of("cuEventRecord") == turns);
}

TEST_CASE_METHOD(HostProgram,
                 "a graph waits before its first collective, and records after its last") {
  const Mesh mesh({gpu0, gpu1});
  const MeshInstance instance(meeting(100), mesh);
  const MeshInstance other(idle_kernel(), mesh);
  for (int graph = 0; graph < 2; ++graph) {
    detail::cuda::Graph::capture(mesh.streams(), [&] {
      other();
      instance(1.0);
      other();
      instance(1.0);
      other();
    });
    CHECK(driver.last_graph == std::vector<FakeNode>{{"kernel"},
                                                     {"wait", {0}},
                                                     {"kernel", {1}},
                                                     {"record", {5}},
                                                     {"kernel", {2}},
                                                     {"kernel", {4}},
                                                     {"kernel", {5}}});
  }
}

// Replayed after the first rank's graph, the second's would wait for its own collective to end.
TEST_CASE_METHOD(HostProgram, "no rank waits for a turn that another passes") {
  const Mesh four = Mesh::split(gpu0, 4);
  const Mesh two = Mesh::split(gpu0, 2);
  CompiledKernel wide = meeting(25);
  wide.signature.ranks = 4;
  const MeshInstance wider(wide, four);
  const MeshInstance instance(meeting(50), two);
  detail::cuda::Graph::capture(two.streams(), [&] { instance(1.0); });
  CHECK(driver.last_graph ==
        std::vector<FakeNode>{
            {"wait"}, {"wait", {0}}, {"kernel", {1}}, {"record", {2}}, {"record", {2}}});

  const bool is_wider_first = GENERATE(false, true);
  const auto both = [&] {
    if (is_wider_first) wider(1.0);
    instance(four.streams().first(2), 1.0);
    wider(1.0);
  };
  CHECK_CONTAINS(
      message_of<ArgumentError>([&] { detail::cuda::Graph::capture(four.streams(), both); }),
      "split it differently");
}

TEST_CASE_METHOD(HostProgram, "C launches a collective with a stream for each rank") {
  Bundle written;
  written.add({"meets", {}, meeting(1)});
  const std::string bytes = written.bytes();
  inlay_bundle* bundle = nullptr;
  inlay_mesh* mesh = nullptr;
  inlay_mesh_instance* instance = nullptr;
  const std::array gpus{0, 0};
  REQUIRE(inlay_bundle_parse(bytes.data(), bytes.size(), &bundle) == INLAY_OK);
  CHECK(inlay_mesh_create(gpus.data(), -1, &mesh) == INLAY_ARGUMENT_ERROR);
  REQUIRE(inlay_mesh_create(gpus.data(), 2, &mesh) == INLAY_OK);
  int ranks = 0;
  CHECK(inlay_mesh_ranks(mesh, &ranks, nullptr) == INLAY_OK);
  CHECK(ranks == 2);
  REQUIRE(inlay_mesh_instance_create(bundle, "meets", nullptr, mesh, &instance) == INLAY_OK);

  const std::array<inlay_argument, 2> arguments{
      {{.kind = INLAY_REAL, .real = 0}, {.kind = INLAY_REAL, .real = 2}}};
  std::array<void*, 2> streams{own_stream, stream.native_handle()};
  REQUIRE(inlay_mesh_launch(instance, streams.data(), arguments.data(), 1) == INLAY_OK);
  CHECK(inlay_mesh_synchronize(instance, streams.data()) == INLAY_OK);
  CHECK(driver.launches.at(0).parameter(0) == 0);
  CHECK(driver.launches.at(1).parameter(0) == 0x4000'0000);
  for (void* second : {own_stream, static_cast<void*>(nullptr)}) {
    streams[1] = second;
    CHECK(inlay_mesh_launch(instance, streams.data(), arguments.data(), 1) == INLAY_ARGUMENT_ERROR);
    CHECK_CONTAINS(inlay_last_error(), "a stream of its own");
  }
  CHECK(inlay_mesh_launch(instance, nullptr, arguments.data(), 1) == INLAY_ARGUMENT_ERROR);
  CHECK(inlay_mesh_reset(mesh) == INLAY_OK);
  inlay_mesh_free(mesh);
  inlay_mesh_instance_free(instance);
  inlay_bundle_free(bundle);
}

}  // namespace
}  // namespace inlay::test
