// Meshes with a process for each rank. On a GPU their collectives are NCCL's.
#include <cstdlib>

#include "inlay/runtime/cuda/api.h"
#include "inlay/runtime/cuda/graph.h"
#include "inlay/runtime/mesh/nccl/library.h"
#include "inlay/tests/runtime/mesh/processes/joined.h"
#include "inlay/tests/support/collectives.h"

namespace inlay::test {
namespace {

void check_matmuls(const Mesh& mesh) {
  const MatmulProblem problem{.m = 200, .n = 72, .k = 136, .out_dtype = f32};
  for (const Collective kind : {Collective::all_gather, Collective::reduce_scatter}) {
    const Sharded data(kind, problem, mesh.size(), 1);
    for (const CollectivePath path : paths_of(mesh)) {
      CAPTURE(kind, path);
      data.check(mesh, prepare(kind, problem, mesh, {path}));
    }
  }
}

// NCCL adds in an order of its own, so these sums are exact in any.
void check_all_reduce(const Mesh& mesh) {
  const int64_t n = 1032;
  const int64_t k = 64;
  const int64_t most = 300;
  std::mt19937_64 random(own_rank());
  const Device& device = mesh.devices().front();
  const auto upload = [&](DType dtype, const Shape& shape, const Numbers& values) {
    const Buffer buffer = device.allocate(dtype, shape);
    buffer.write(values);
    return buffer;
  };
  const Numbers b = small_integers(k * n, random);
  for (const CollectivePath path : paths_of(mesh)) {
    const CollectiveMatmul multiply = CollectiveMatmul::all_reduce(
        {.n = n, .k = k, .out_dtype = f32, .max_m = most}, mesh, {path});
    for (const int64_t m : {int64_t{1}, int64_t{100}, most}) {
      CAPTURE(path, m);
      const Numbers a = small_integers(m * k, random);
      const Buffer expected = upload(f32, {m, n}, product(a, b, m, n, k));
      const Buffer out = device.allocate(f32, {m, n});
      const Buffer left = upload(bf16, {m, k}, a);
      const Buffer right = upload(bf16, {k, n}, b);
      multiply(left, right, out);
      all_reduce(mesh, expected, expected);
      mesh.synchronize();
      CHECK_SAME(out.read(), expected.read());
    }
  }
}

// The collective has to wait for a long run of copies, and a last copy for the collective.
void check_per_thread_stream(const Mesh& mesh) {
  const Device& device = mesh.device(own_rank());
  const detail::cuda::CurrentContext context(device);
  const std::vector own{
      device.borrow_stream(reinterpret_cast<void*>(detail::cuda::per_thread_stream))};
  const Buffer large = device.allocate(u8, {256 << 20});
  const Buffer other = device.allocate(u8, {256 << 20});
  const Buffer first = device.allocate(f32, {1});
  const Buffer middle = device.allocate(f32, {1});
  const Buffer last = device.allocate(f32, {1});
  first.write(Numbers{3});
  middle.write(Numbers{0});
  for (int delay = 0; delay < 100; ++delay) own.front().copy(other, large);
  own.front().copy(middle, first);
  all_reduce(mesh, middle, middle, Reduction::sum, own);
  own.front().copy(last, middle);
  own.front().synchronize();
  CHECK(last.read().front() == 3 * mesh.size());
}

// Rank 0's, by way of a mesh that exists already.
MeshId shared_id(const Mesh& mesh) {
  const Buffer all = mesh.allocate_symmetric(u8, {sizeof(MeshId)}).front();
  barrier(mesh);
  MeshId id{};
  if (own_rank() == 0) id = Mesh::create_id(on_gpu() ? DeviceKind::cuda : DeviceKind::emulator);
  all.write_bytes(id);
  all_reduce(mesh, all, all);
  all.read_bytes(id);
  return id;
}

void check_subsets(const Mesh& mesh) {
  const int own = mesh.local_ranks().front();
  const std::optional<Mesh> pair = mesh.subset({2, 0});
  REQUIRE(pair.has_value() == (own != 1));
  if (pair) {
    CHECK(pair->local_ranks().front() == (own == 2 ? 0 : 1));
    CHECK(sum_over(*pair, 10 + own) == 22);
    check_matmuls(*pair);
  }
  const Mesh part = mesh.subset(own == 0 ? std::vector{0} : std::vector{1, 2}).value();
  CHECK(sum_over(part, 10 + own) == (own == 0 ? 10 : 23));
  CHECK(sum_over(mesh, 10 + own) == 33);
}

TEST_CASE("processes run the collectives and the matmuls", "[device]") {
  if (!is_a_rank_of({2, 3})) return;
  const Mesh mesh = join_test_processes();
  CHECK(mesh.maps_peers() == on_gpu());
  CHECK(prepare(Collective::all_gather, {8, 8, 8}, mesh).path() == paths_of(mesh).front());
  CHECK_CONTAINS(message_of<ArgumentError>([&] { mesh.stream((own_rank() + 1) % mesh.size()); }),
                 "is in another process");
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  const std::pair before(is_set("NCCL_SOCKET_IFNAME"), is_set("NCCL_HOSTID"));
  check_collectives(mesh);
  check_matmuls(mesh);
  check_all_reduce(mesh);
  CHECK(std::pair(is_set("NCCL_SOCKET_IFNAME"), is_set("NCCL_HOSTID")) == before);
  if (on_gpu()) check_per_thread_stream(mesh);
}

TEST_CASE("processes gather texts of any length, and fail together", "[device]") {
  if (!is_a_rank_of({3})) return;
  const Mesh mesh = join_test_processes();
  const std::vector<std::string> texts{"", std::string(2039, 'a'), std::string(9000, 'b') + "c"};
  CHECK(mesh.gather([&] { return texts[own_rank()]; }) == texts);
  CHECK_CONTAINS(message_of<ArgumentError>(
                     [&] { mesh.agree([] { return own_rank() == 2 ? "is odd" : "is even"; }); }),
                 "rank 2 is odd");
  const auto fail_in_one = [] { return own_rank() == 1 ? throw ArgumentError("no luck") : "fine"; };
  CHECK_CONTAINS(message_of<ArgumentError>([&] { mesh.gather(fail_in_one); }), "no luck");
}

TEST_CASE("one process by itself is a mesh", "[device]") {
  if (!is_a_rank_of({1})) return;
  const Mesh mesh = join_test_processes();
  CHECK(sum_over(mesh, 5) == 5);
  check_matmuls(mesh);
}

TEST_CASE("processes take subsets and permutations, and hold several meshes", "[device]") {
  if (is_a_rank_of({3})) check_subsets(join_test_processes());
}

TEST_CASE("processes join by an id, as if on several nodes", "[device]") {
  if (!is_a_rank_of({3})) return;
  const Mesh first = join_test_processes();
  const Mesh mesh = Mesh::join(shared_id(first), 2 - own_rank(), 3, first.device(own_rank()),
                               {.compare_calls = true, .map_peers = false});
  CHECK(mesh.why_unmapped() == "JoinOptions::map_peers is false");
  CHECK_CONTAINS(message_of<DeviceError>([&] {
                   prepare(Collective::all_gather, {8, 8, 8}, mesh, {CollectivePath::mapped});
                 }),
                 "cannot map");
  CHECK_CONTAINS(message_of<ArgumentError>([&] { mesh.allocate_symmetric(f32, {own_rank()}); }),
                 "the ranks disagree");
  check_subsets(mesh);
}

TEST_CASE("a launch over several nodes meets at the address that the user gives", "[device]") {
  if (!is_a_rank_of({2})) return;
  pretend_several_nodes();
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  const Mesh mesh = join_test_processes({.map_peers = false});
  CHECK(sum_over(mesh, 3) == 6);
  CHECK(sum_over(mesh.subset({mesh.local_ranks().front()}).value(), 3) == 3);
}

TEST_CASE("a mesh is made from the user's communicator", "[.gpu]") {
  if (!is_a_rank_of({2})) return;
  namespace nccl = detail::nccl;
  const Mesh first = join_test_processes();
  const detail::cuda::CurrentContext context(first.device(own_rank()));
  const MeshId id = shared_id(first);
  void* communicator = nullptr;
  nccl::Config config{.blocking = 1, .split_shares = 1};
  nccl::check(nccl::library().init(&communicator, 2, {id}, 1 - own_rank(), &config), "join");
  {
    const Mesh mesh = Mesh::from_nccl(communicator);
    CHECK(mesh.local_ranks().front() == 1 - own_rank());
    CHECK(mesh.maps_peers());
    check_matmuls(mesh);
  }
  CHECK(nccl::library().destroy(communicator) == nccl::Result::success);
}

TEST_CASE("a kernel reaches the symmetric operands of other processes", "[.gpu]") {
  if (!is_a_rank_of({3})) return;
  const Mesh mesh = join_test_processes();
  const Kernel pass_on = record("pass_on", [] {
    const Ref x = input("x", f32, {128});
    const Ref out = output("out", f32, {128});
    const Axis rank = rank_axis("rank", 3);
    remote_ref(out, (rank + 1) % 3).store(remote_ref(x, (rank + 2) % 3).load());
  });
  const Buffer x = mesh.allocate_symmetric(f32, {128}).front();
  const Buffer out = mesh.allocate_symmetric(f32, {128}).front();
  x.write(counting(128, 1000 * own_rank()));
  jit(pass_on, mesh)(x, out);
  mesh.synchronize();
  CHECK(out.read() == counting(128, 1000 * ((own_rank() + 1) % 3)));
}

TEST_CASE("processes that lag launch after launch leave nothing stale", "[device][soak]") {
  if (!is_a_rank_of({2})) return;
  const Mesh mesh = join_test_processes({.compare_calls = false});
  for (const Collective kind : {Collective::all_gather, Collective::reduce_scatter}) {
    // On one GPU the processes take turns, which costs milliseconds a launch.
    for (const CollectivePath path : paths_of(mesh)) {
      soak(kind, mesh, path, !on_gpu() ? 10 : path == CollectivePath::mapped ? 2000 : 500);
    }
  }
}

TEST_CASE("processes lag through all-reduces and expert-parallel layers", "[device][soak]") {
  if (!is_a_rank_of({2, 3})) return;
  const Mesh mesh = join_test_processes({.compare_calls = false});
  for (const CollectivePath path : paths_of(mesh))
    soak(Collective::all_reduce, mesh, path, on_gpu() ? 100 : 5);
  if (mesh.maps_peers()) soak_experts(mesh, 100);
}

}  // namespace
}  // namespace inlay::test
