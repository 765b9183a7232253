// Collective kernels on the caller's streams and in its graphs, beside other work.
#include <cstdlib>
#include <inlay/c.h>

#include "inlay/runtime/cuda/graph.h"
#include "inlay/tests/dsl/kernels/collective/sharded.h"
#include "inlay/tests/support/meddler.h"

namespace inlay::test {
namespace {

using detail::cuda::Graph;

// Streams that share a hardware queue could hold each other up.
[[maybe_unused]] const int has_queues = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);

// On a GPU they are borrowed, as an engine's are.
struct OwnStreams {
  explicit OwnStreams(const Mesh& mesh) {
    for (const Device& device : mesh.devices()) {
      owned.push_back(device.create_stream());
      all.push_back(on_gpu() ? device.borrow_stream(owned.back().native_handle()) : owned.back());
    }
  }

  std::vector<Stream> owned;
  std::vector<Stream> all;
};

// Every element of a and b is 1.
struct Ones {
  Ones(Collective kind, const Mesh& mesh, int64_t m, int64_t n)
      : a(filled(mesh, bf16, {kind == Collective::reduce_scatter ? mesh.size() * m : m, 32}, 1)),
        b(filled(mesh, bf16, {32, n}, 1)),
        out(filled(mesh, bf16, {kind == Collective::all_gather ? mesh.size() * m : m, n}, 0)),
        result(kind == Collective::all_gather ? 32 : 32 * mesh.size()) {}

  void check() const {
    for (const Buffer& each : out) CHECK_SAME(each.read(), Numbers(each.element_count(), result));
  }

  std::vector<Buffer> a, b, out;
  double result;
};

void spin_until(const Ref& flag, int count) {
  run_ptx(
      "{ .reg .b32 v; .reg .pred p; again: ld.acquire.gpu.global.b32 v, [$0]; "
      "setp.lt.s32 p, v, $1; @p bra again; }",
      {flag, constant(i32, count)});
}

// Each CTA fills an SM, says so, and stays until `flags[0]` is set.
Kernel squatter(int64_t ctas) {
  return record("squatter", [&] {
    const Ref flags = in_out("flags", i32, {2});
    grid_axis("block", ctas);
    run_scoped([&](Scope& scope) {
      const Ref room = scope.shared("room", i32, {56 * 1024});
      room[0].store(Elements(flags[1]).atomic_add(1));
      spin_until(flags[0], 1);
    });
  });
}

Kernel await_squatters(int count) {
  return record("await_squatters", [&] { spin_until(in_out("flags", i32, {2})[1], count); });
}

Kernel raise_flag() {
  return record("raise_flag", [] { Elements(in_out("flags", i32, {2})[0]).atomic_add(1); });
}

// Holds a stream up for a while, on one SM at most.
Kernel delay(int64_t rounds) {
  return record("delay",
                [&] { loop(rounds, [](const Value&) { run_ptx("nanosleep.u32 20000;"); }); });
}

// As NCCL's kernel does that waits for a peer, which in turn waits for this collective.
void run_beside_squatters(const Mesh& mesh, const std::function<void()>& launch) {
  const Device& device = mesh.device(0);
  const int taken = on_gpu() ? 48 : 3;
  const Buffer flags = device.allocate(i32, {2});
  flags.write(Numbers{0, 0});
  const Launcher squat = jit(squatter(taken), device);
  const Launcher await = jit(await_squatters(taken), device);
  const Launcher raise = jit(raise_flag(), device);
  const Stream other = device.create_stream();
  squat(other, flags);
  for (const int rank : mesh.local_ranks()) {
    if (mesh.device(rank) == device) await(mesh.stream(rank), flags);
  }
  launch();
  raise(mesh.stream(0), flags);
  mesh.synchronize();
  other.synchronize();
}

TEST_CASE("the collective matmuls run on the caller's streams, by both paths", "[device]") {
  const auto kind =
      GENERATE(Collective::all_gather, Collective::reduce_scatter, Collective::all_reduce);
  const auto path = GENERATE(CollectivePath::mapped, CollectivePath::transfers);
  const Mesh mesh = test_mesh(2);
  const CollectiveMatmul multiply = prepare(kind, {16, 64, 32}, mesh, {path});
  const std::array streams{OwnStreams(mesh), OwnStreams(mesh)};
  const std::array data{Ones(kind, mesh, 16, 64), Ones(kind, mesh, 16, 64)};
  for (int launch = 0; launch < 6; ++launch) {
    const Ones& x = data.at(launch % 2);
    multiply(streams.at(launch % 2).all, x.a, x.b, x.out);
  }
  for (const OwnStreams& each : streams) mesh.synchronize(each.all);
  for (const Ones& each : data) each.check();
  CHECK_CONTAINS(message_of<ArgumentError>(
                     [&] { multiply(streams[0].all[0], data[0].a, data[0].b, data[0].out); }),
                 "has streams for 1");
}

TEST_CASE("ranks that share a device are refused one stream", "[device]") {
  const Mesh mesh = Mesh::split(test_device(), 2);
  const Ones x(Collective::all_reduce, mesh, 8, 64);
  const MeshInstance instance = jit(matmul_all_reduce({8, 64, 32}, 2), mesh);
  const std::vector streams(2, mesh.stream(0));
  CHECK_CONTAINS(message_of<ArgumentError>([&] { instance(streams, x.a, x.b, x.out); }),
                 "each needs a stream of its own");
}

TEST_CASE("a reset finds an instance that has only run on the caller's streams", "[device]") {
  const Mesh mesh = test_mesh(2);
  const Kernel kernel = record("fails", [] {
    const Value fails = scalar("fails", i32);
    rank_axis("rank", 2);
    semaphore_signal_all(semaphores("met"));
    device_assert(fails == 0, "it was told to fail");
  });
  const MeshInstance instance = jit(kernel, mesh);
  const std::vector streams = OwnStreams(mesh).owned;
  instance(streams, 1);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { mesh.synchronize(streams); }), "told to fail");
  mesh.reset();
  instance(streams, 0);
  CHECK_NOTHROW(mesh.synchronize(streams));
}

TEST_CASE("the collective matmuls end while another kernel holds SMs", "[device]") {
  const auto kind =
      GENERATE(Collective::all_gather, Collective::reduce_scatter, Collective::all_reduce);
  const int64_t m = GENERATE(8, 300);
  const bool overlaps = GENERATE(false, true);
  CAPTURE(kind, m, overlaps);
  const Mesh mesh = test_mesh(2);
  const int64_t n = on_gpu() ? 8192 : 256;
  const CollectiveMatmul multiply =
      prepare(kind, {m, n, 32}, mesh,
              {.config = TuningConfig{.tile_n = 32, .max_concurrent_steps = 8},
               .compiling = {.overlap_launches = overlaps}});
  const Ones x(kind, mesh, m, n);
  const auto launch = [&] {
    for (int count = overlaps ? 3 : 1; count > 0; --count) multiply(x.a, x.b, x.out);
  };
  // Outside a graph, the events of their turns may keep the launches apart.
  std::vector<Graph> graphs;
  if (overlaps && on_gpu()) graphs = Graph::capture(mesh.streams(), launch);
  run_beside_squatters(mesh, [&] {
    if (graphs.empty()) return launch();
    for (const int rank : {0, 1}) graphs[rank].launch(mesh.stream(rank));
  });
  x.check();
}

TEST_CASE("so does an expert-parallel layer", "[device]") {
  const Mesh mesh = test_mesh(2);
  const MatmulProblem problem{.m = 400, .n = 64, .k = 64, .groups = 2};
  const Routing routing{1, 200};
  const MeshInstance dispatch = jit(dispatch_matmul(problem, routing, 2), mesh);
  const MeshInstance combine = jit(matmul_combine(problem, routing, 2), mesh);
  const auto x = filled(mesh, bf16, {200, 64}, 1);
  const auto ids = filled(mesh, i32, {200, 1}, 1);
  const auto weights = filled(mesh, f32, {200, 1}, 0.5);
  const auto b = filled(mesh, bf16, {2, 64, 64}, 1);
  const auto h = filled(mesh, bf16, {400, 64}, 0);
  const auto offsets = filled(mesh, i32, {3}, 0);
  const auto origins = filled(mesh, i32, {400}, 0);
  const auto out = filled(mesh, bf16, {200, 64}, 0);
  run_beside_squatters(mesh, [&] {
    dispatch(x, ids, b, h, offsets, origins);
    combine(h, b, offsets, origins, ids, weights, out);
  });
  for (const Buffer& each : out) CHECK_SAME(each.read(), Numbers(size_t{200} * 64, 2048));
}

TEST_CASE("a rank that never starts is an error in time", "[device]") {
  const auto meddler = std::make_shared<Meddler>(test_device({.expire_deadlines = true}));
  const Mesh mesh = Mesh::split(Device(meddler), 2);
  const int64_t m = GENERATE(8, 300);
  const MatmulProblem dense{m, 64, 32};
  const MatmulProblem experts{.m = 2 * m, .n = 64, .k = 32, .groups = 2};
  const auto zeros = [&](DType dtype, const Shape& shape) { return filled(mesh, dtype, shape, 0); };
  const auto check_fails = [&](const Kernel& kernel, const auto&... operands) {
    const MeshInstance instance = jit(kernel, mesh, {.deadline = std::chrono::milliseconds(200)});
    meddler->lost_rank = 1;
    instance(operands...);
    CHECK_CONTAINS(message_of<DeadlockError>([&] { mesh.synchronize(); }), "rank 0");
    meddler->lost_rank.reset();
  };
  const auto a = zeros(bf16, {m, 32});
  const auto b = zeros(bf16, {32, 64});
  const auto rows = zeros(bf16, {2 * m, 32});
  const auto out = zeros(bf16, {m, 64});
  const auto all_out = zeros(bf16, {2 * m, 64});
  const auto ids = zeros(i32, {m, 1});
  const auto weights = zeros(bf16, {2, 64, 32});
  const auto offsets = zeros(i32, {3});
  const auto origins = zeros(i32, {2 * m});
  check_fails(all_gather_matmul(dense, 2), a, b, all_out);
  check_fails(matmul_reduce_scatter(dense, 2), rows, b, out);
  check_fails(matmul_all_reduce(dense, 2), a, b, out);
  check_fails(dispatch_matmul(experts, {1, m}, 2), a, ids, weights, all_out, offsets, origins);
  check_fails(matmul_combine(experts, {1, m}, 2), rows, weights, zeros(i32, {3}), origins, ids,
              zeros(f32, {m, 1}), out);
}

// Each mesh has one rank that is late, so unordered, their early ranks would fill the device.
TEST_CASE("two meshes that each fill a device take turns, in graphs too", "[device]") {
  const bool replays = GENERATE(false, true);
  if (replays && !on_gpu()) return;
  const Device device = test_device();
  const std::array meshes{Mesh::split(device, 2), Mesh::split(device, 2)};
  const Launcher wait = jit(delay(on_gpu() ? 100 : 2000), device);
  std::vector<CollectiveMatmul> kernels;
  std::vector<Ones> data;
  for (const Mesh& mesh : meshes) {
    kernels.push_back(CollectiveMatmul::all_gather(
        {128, 256, 32}, mesh,
        {.config = TuningConfig(), .prepare = {.deadline = std::chrono::seconds(2)}}));
    data.emplace_back(Collective::all_gather, mesh, 128, 256);
  }
  const auto launch = [&](size_t at) {
    wait(meshes.at(at).stream(static_cast<int>(at)));
    for (int twice = 0; twice < 2; ++twice) kernels[at](data[at].a, data[at].b, data[at].out);
  };
  std::vector<std::vector<Graph>> graphs;
  for (size_t at = 0; replays && at < 2; ++at)
    graphs.push_back(Graph::capture(meshes.at(at).streams(), [&] { launch(at); }));
  for (size_t round = 0; round < 6; ++round) {
    const size_t at = round % 2;
    if (!replays || round == 3) {
      launch(at);
      continue;
    }
    for (const int rank : {0, 1}) graphs[at][rank].launch(meshes.at(at).stream(rank));
  }
  for (const Mesh& mesh : meshes) mesh.synchronize();
  for (const Ones& each : data) each.check();
}

TEST_CASE("the graphs of meshes that split a GPU differently take turns", "[.gpu]") {
  const Device device = test_device();
  std::vector<Mesh> meshes;
  std::vector<Ones> data;
  std::vector<std::vector<Graph>> graphs;
  for (const int ranks : {4, 2}) {
    const Mesh& mesh = meshes.emplace_back(Mesh::split(device, ranks));
    const Ones& x = data.emplace_back(Collective::all_reduce, mesh, 8, 8192);
    const MeshInstance multiply =
        jit(matmul_all_reduce({8, 8192, 32}, ranks), mesh, {.deadline = std::chrono::seconds(2)});
    graphs.push_back(Graph::capture(mesh.streams(), [&] { multiply(x.a, x.b, x.out); }));
  }
  for (size_t round = 0; round < 20; ++round) {
    for (const int rank : meshes[round % 2].local_ranks())
      graphs[round % 2][rank].launch(meshes[round % 2].stream(rank));
  }
  for (const Mesh& mesh : meshes) mesh.synchronize();
  for (const Ones& each : data) each.check();
}

TEST_CASE("one graph holds all the ranks of two meshes", "[.gpu]") {
  const Device device = test_device();
  const int ranks = GENERATE(2, 4, 8);
  const Mesh mesh = Mesh::split(device, ranks);
  const std::array streams{OwnStreams(mesh), OwnStreams(mesh)};
  const Launcher wait = jit(delay(10), device);
  const PrepareOptions soon{.deadline = std::chrono::seconds(2)};
  const std::array kernels{jit(matmul_all_reduce({8, 8192, 32}, ranks), mesh, soon),
                           jit(matmul_all_reduce({8, 8192, 32}, ranks), mesh, soon)};
  const std::array data{Ones(Collective::all_reduce, mesh, 8, 8192),
                        Ones(Collective::all_reduce, mesh, 8, 8192)};
  const Stream& origin = mesh.stream(0);
  const Graph graph = Graph::capture(origin, [&] {
    for (size_t at = 0; at < 2; ++at) {
      const std::vector<Stream>& own = streams.at(at).owned;
      for (const Stream& stream : own) stream.wait_for(origin);
      wait(own[at]);
      for (int launch = 0; launch < 3; ++launch)
        kernels.at(at)(own, data.at(at).a, data.at(at).b, data.at(at).out);
    }
    for (const OwnStreams& each : streams) {
      for (const Stream& stream : each.owned) origin.wait_for(stream);
    }
  });
  for (int replay = 0; replay < 20; ++replay) graph.launch(origin);
  mesh.synchronize();
  for (const Ones& each : data) each.check();
}

TEST_CASE("C launches a bundle's all-reduce on its streams, and in its graphs", "[.gpu]") {
  const Mesh mesh = test_mesh(2);
  Bundle written;
  written.add({"matmul_all_reduce", {}, compile(matmul_all_reduce({.n = 64, .k = 32}, 2))});
  const std::string bytes = written.bytes();
  inlay_bundle* bundle = nullptr;
  inlay_mesh* ranks = nullptr;
  inlay_mesh_instance* instance = nullptr;
  const std::array gpus{mesh.device(0).info().ordinal, mesh.device(1).info().ordinal};
  REQUIRE(inlay_bundle_parse(bytes.data(), bytes.size(), &bundle) == INLAY_OK);
  REQUIRE(inlay_mesh_create(gpus.data(), 2, &ranks) == INLAY_OK);
  REQUIRE(inlay_mesh_instance_create(bundle, "matmul_all_reduce", "m=512", ranks, &instance) ==
          INLAY_OK);
  const std::array handles{mesh.stream(0).native_handle(), mesh.stream(1).native_handle()};
  for (const int64_t m : {3, 512}) {
    const Ones x(Collective::all_reduce, mesh, m, 64);
    std::vector<inlay_argument> arguments;
    for (const int rank : {0, 1}) {
      for (const Buffer* each : {&x.a[rank], &x.b[rank], &x.out[rank]}) {
        arguments.push_back({.dimensions = 2,
                             .dtype = "bf16",
                             .data = reinterpret_cast<void*>(each->view().address),
                             .shape = each->shape().data()});
      }
    }
    const auto launch = [&] {
      REQUIRE(inlay_mesh_launch(instance, handles.data(), arguments.data(), 3) == INLAY_OK);
    };
    if (m == 3) {
      const std::vector<Graph> graphs = Graph::capture(mesh.streams(), launch);
      for (const int rank : {0, 1}) graphs[rank].launch(mesh.stream(rank));
    } else {
      launch();
    }
    CHECK(inlay_mesh_synchronize(instance, handles.data()) == INLAY_OK);
    x.check();
  }
  inlay_mesh_instance_free(instance);
  inlay_mesh_free(ranks);
  inlay_bundle_free(bundle);
}

}  // namespace
}  // namespace inlay::test
