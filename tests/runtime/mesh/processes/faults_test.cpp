// Processes that disagree, stay away or are killed. One that hangs is ended by an alarm, and fails.
#include <csignal>
#include <fmt/format.h>
#include <thread>

#include "inlay/runtime/cuda/graph.h"
#include "inlay/tests/runtime/mesh/processes/joined.h"

namespace inlay::test {
namespace {

using namespace std::chrono_literals;

template <typename E>
std::string timed_message_of(const char* what, const auto& action) {
  const auto start = std::chrono::steady_clock::now();
  std::string message = message_of<E>(action);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  fmt::print("measured: {}: after {:.2f} s, {}\n", what, took.count(), message);
  return message;
}

// Long enough for the slowest of the processes to start and to compile.
constexpr std::chrono::seconds short_deadline{5};

Kernel fill_with_rank(int ranks, int64_t offset) {
  return record("fill", [&] {
    output("out", i64, {extent("n")})[0].store(rank_axis("rank", ranks) + offset);
  });
}

TEST_CASE("processes that disagree all get an error, and can carry on", "[device]") {
  if (!is_a_rank_of({3})) return;
  const Mesh mesh = join_test_processes();
  const bool is_odd = own_rank() == 2;
  const auto complaint = [](const auto& action) { return message_of<ArgumentError>(action); };
  const auto gather = Collective::all_gather;

  for (const CollectivePath path : paths_of(mesh)) {
    const std::string shapes =
        complaint([&] { prepare(gather, {is_odd ? 256 : 128, 64, 64}, mesh, {path}); });
    CHECK_CONTAINS(shapes, "rank 0 prepares all_gather_matmul(a bf16[128, 64]");
    CHECK_CONTAINS(shapes, "but rank 2 prepares all_gather_matmul(a bf16[256, 64]");
    CHECK_CONTAINS(complaint([&] {
                     prepare(is_odd ? Collective::reduce_scatter : gather, {64, 64, 64}, mesh,
                             {path});
                   }),
                   "but rank 2 prepares matmul_reduce_scatter");
    CHECK_CONTAINS(complaint([&] {
                     prepare(gather, {64, 64, 64}, mesh,
                             {path, TuningConfig{.tile_k = is_odd ? 32 : 64}});
                   }),
                   "the ranks disagree");
    CHECK_CONTAINS(message_of<Error>([&] {
                     prepare(gather, {64, 64, 64}, mesh,
                             {path, TuningConfig{.tile_k = is_odd ? 7 : 64}});
                   }),
                   "tile_k");
    const CollectiveMatmul open =
        prepare(gather, {.n = 8, .k = 8}, mesh,
                {.path = path, .prepare = {.largest_extents = {{"m", 16}}}});
    CHECK_CONTAINS(
        complaint([&] { Sharded(gather, {is_odd ? 9 : 8, 8, 8}, 3, 1).check(mesh, open); }),
        "with m=8, but rank 2");
    const Buffer x = mesh.allocate_symmetric(bf16, {8, 8}).front();
    const Buffer y = mesh.allocate_symmetric(bf16, {24, 8}).front();
    CHECK_CONTAINS(complaint([&] { open(std::vector(is_odd ? 2 : 1, x), x, y); }),
                   "has arguments for 2");
    const CollectiveMatmul twin =
        prepare(gather, {.n = 8, .k = 8}, mesh,
                {.path = path, .prepare = {.largest_extents = {{"m", 16}}}});
    CHECK_CONTAINS(complaint([&] { (is_odd ? twin : open)(x, x, y); }), "the ranks disagree");
    Sharded(gather, {9, 8, 8}, 3, 1).check(mesh, open);
  }
  CHECK_CONTAINS(complaint([&] {
                   prepare(gather, {8, 8, 8}, mesh,
                           {is_odd ? CollectivePath::mapped : CollectivePath::transfers});
                 }),
                 "but rank 2 takes the mapped path");
  CHECK_CONTAINS(complaint([&] { jit(fill_with_rank(3, is_odd ? 1 : 2), mesh); }),
                 "the ranks disagree");

  const Kernel too_large = all_gather_matmul({64, 64, 64}, 3, {.max_concurrent_steps = 64});
  CHECK_CONTAINS(message_of<Error>([&] { jit(is_odd ? too_large : fill_with_rank(3, 1), mesh); }),
                 "shared memory");

  const MeshInstance first = jit(fill_with_rank(3, 10), mesh);
  const MeshInstance second = jit(fill_with_rank(3, 10), mesh);
  const Buffer out = mesh.allocate_symmetric(i64, {128}).front();
  out.fill_bytes(std::byte{0});
  const TensorView shorter{out.view().address, i64, {is_odd ? 126 : 128}};
  const TensorView mistyped{out.view().address, is_odd ? u64 : i64, {128}};
  CHECK_CONTAINS(complaint([&] { (is_odd ? second : first)(out); }),
                 "but rank 2 launches fill (instance");
  CHECK_CONTAINS(complaint([&] { first(shorter); }), "with n=126");
  CHECK_CONTAINS(complaint([&] { first(mistyped); }),
                 "fill on rank 2: operand 'out' must have type i64");
  CHECK_CONTAINS(complaint([&] { all_reduce(mesh, shorter, shorter); }),
                 "but rank 2 calls all_reduce (sum) on i64[126]");
  CHECK_CONTAINS(complaint([&] { is_odd ? barrier(mesh) : first(out); }),
                 "but rank 2 calls barrier");
  CHECK_CONTAINS(complaint([&] { mesh.subset(is_odd ? std::vector{2, 0} : std::vector{0, 1}); }),
                 "rank 2 takes the subset [2 0]");
  CHECK_CONTAINS(complaint([&] { join_test_processes({.compare_calls = is_odd}); }),
                 "compare_calls=true");
  CHECK_CONTAINS(complaint([&] { first(std::vector(is_odd ? 0 : 1, out)); }),
                 "has arguments for 0");
  CHECK(out.read().front() == 0);
  first(out);
  CHECK(out.read().front() == 10 + own_rank());
}

TEST_CASE("transfers find ranks that differ though their hosts do not compare", "[device]") {
  if (!is_a_rank_of({2})) return;
  const Mesh mesh = join_test_processes({short_deadline, /*compare_calls=*/false});
  const CollectiveMatmul open =
      prepare(Collective::all_gather, {.n = 8, .k = 8}, mesh,
              {.path = CollectivePath::transfers, .prepare = {.largest_extents = {{"m", 16}}}});
  const Sharded data(Collective::all_gather, {8 + own_rank(), 8, 8}, 2, 1);
  const std::string message = message_of<Error>([&] { data.check(mesh, open); });
  CHECK_CONTAINS(message, "the ranks disagree");
  CHECK_CONTAINS(message, "launches all_gather_matmul");
}

TEST_CASE("ranks that replay different graphs get an error", "[.gpu]") {
  if (!is_a_rank_of({2})) return;
  const Mesh mesh = join_test_processes();
  const Stream& stream = mesh.stream(own_rank());
  const Buffer x = mesh.device(own_rank()).allocate(f32, {2});
  x.write(Numbers{1, 1});
  all_reduce(mesh, x, x);
  const auto capture = [&](int64_t count) {
    const TensorView part{x.view().address, f32, {count}};
    return detail::cuda::Graph::capture(stream, [&] { all_reduce(mesh, part, part); });
  };
  const std::array graphs{capture(1), capture(2)};
  for (const detail::cuda::Graph& graph : graphs) graph.launch(stream);
  mesh.synchronize();
  CHECK(x.read() == Numbers{8, 4});
  mesh.reset();
  graphs.at(own_rank()).launch(stream);
  CHECK_CONTAINS(message_of<PeerError>([&] { mesh.synchronize(); }), "the ranks disagree");
}

TEST_CASE("a rank that never joins is named", "[device]") {
  if (!is_a_rank_of({3})) return;
  if (own_rank() == 1) {
    SUCCEED("it stays away");
    return;
  }
  Device::hopper_ordinals();  // Starting the driver is not part of the wait.
  CHECK_CONTAINS(
      timed_message_of<PeerError>("never joins", [] { join_test_processes({short_deadline}); }),
      "rank 1 of 3 did not join within 5 s");
}

TEST_CASE("a rank that never joins NCCL is an error", "[.gpu]") {
  if (!is_a_rank_of({1})) return;
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  const MeshId id = Mesh::create_id();
  const Device device = test_device();
  CHECK_CONTAINS(
      timed_message_of<PeerError>("never joins NCCL", [&] { Mesh::join(id, 0, 2, device, {2s}); }),
      "not all 2 ranks came to join within 2 s");
}

TEST_CASE("a rank that stops answering is named", "[device]") {
  if (!is_a_rank_of({2})) return;
  const Mesh mesh = join_test_processes({short_deadline});
  if (own_rank() == 1) std::this_thread::sleep_for(short_deadline + 1s);
  const auto twice = [&] {
    mesh.reset();
    mesh.reset();
  };
  CHECK_CONTAINS(message_of<PeerError>(twice),
                 own_rank() == 0 ? "rank 1 of 2 did not answer within 5 s" : "rank 0 of 2 left");
  CHECK_THROWS_AS(mesh.reset(), PeerError);
}

// Rank 1 is killed with launches under way, and the others go on until the driver's queue is full.
template <typename E>
void kill_one(CollectivePath path, bool compare_calls, const char* what) {
  const Mesh mesh = join_test_processes({short_deadline, compare_calls});
  const CollectiveMatmul multiply = prepare(Collective::all_gather, {128, 64, 64}, mesh,
                                            {.path = path, .prepare = {.deadline = 1s}});
  const Buffer a = mesh.allocate_symmetric(bf16, {128, 64}).front();
  const Buffer b = mesh.allocate_symmetric(bf16, {64, 64}).front();
  const Buffer out = mesh.allocate_symmetric(bf16, {mesh.size() * int64_t{128}, 64}).front();
  const auto keep_launching = [&] {
    for (int launch = 0; launch < 3000; ++launch) {
      if (launch == 5 && own_rank() == 1) raise(SIGKILL);
      multiply(a, b, out);
    }
    // This waits for the device without the mesh's knowing.
    out.read();
    mesh.synchronize();
  };
  timed_message_of<E>(what, keep_launching);
  // The launches that were queued fail too, and each call until they end may say so.
  mesh.device(own_rank()).clear_faults();
  out.read();

  const Mesh alone({mesh.device(own_rank())});
  Sharded(Collective::all_gather, {8, 8, 8}, 1, 1)
      .check(alone, prepare(Collective::all_gather, {8, 8, 8}, alone));
}

TEST_CASE("a killed rank is an error at the next call", "[device]") {
  if (is_a_rank_of({3}, /*killed=*/1))
    kill_one<PeerError>(CollectivePath::transfers, true, "killed, with calls compared");
}

TEST_CASE("a killed rank is an error in a transfer", "[device]") {
  if (is_a_rank_of({3}, /*killed=*/1))
    kill_one<PeerError>(CollectivePath::transfers, false, "killed under a transfer");
}

TEST_CASE("a killed rank is an error in a fused kernel", "[.gpu]") {
  if (is_a_rank_of({3}, /*killed=*/1))
    kill_one<DeadlockError>(CollectivePath::mapped, false, "killed under a fused kernel");
}

// Unlike a killed one, it closes no socket for NCCL to notice.
TEST_CASE("a rank that stays out of collectives is an error, even when the queue is full",
          "[.gpu]") {
  if (!is_a_rank_of({2})) return;
  const Mesh patient = join_test_processes();
  const Mesh mesh = join_test_processes({short_deadline, /*compare_calls=*/false});
  CHECK(sum_over(mesh, 1) == 2);
  const auto keep_calling = [&] {
    for (int call = 0; call < 3000; ++call) barrier(mesh);
    mesh.synchronize();
  };
  if (own_rank() == 0) {
    CHECK_CONTAINS(timed_message_of<PeerError>("stays out of a collective", keep_calling),
                   "within 5 s");
    CHECK_THROWS_AS(mesh.synchronize(), PeerError);
  }
  patient.reset();
}

TEST_CASE("a collective outlives its mesh", "[.gpu]") {
  if (!is_a_rank_of({2})) return;
  std::optional<Mesh> mesh = join_test_processes({.compare_calls = false});
  const Stream stream = mesh->stream(own_rank());
  const Buffer x = mesh->device(own_rank()).allocate(f32, {1});
  x.write(Numbers{1});
  all_reduce(*mesh, x, x);
  if (own_rank() == 1) std::this_thread::sleep_for(6s);
  all_reduce(*mesh, x, x);
  mesh = std::nullopt;
  stream.synchronize();
  CHECK(x.read() == Numbers{4});
}

TEST_CASE("processes recover from a launch that one of them missed", "[.gpu]") {
  if (!is_a_rank_of({2})) return;
  const Mesh mesh = join_test_processes({.compare_calls = false});
  const MatmulProblem problem{128, 64, 64};
  const CollectiveMatmul multiply =
      prepare(Collective::reduce_scatter, problem, mesh, {.prepare = {.deadline = 2s}});
  const Sharded data(Collective::reduce_scatter, problem, 2, 1);
  if (own_rank() == 0) CHECK_THROWS_AS(data.check(mesh, multiply), DeadlockError);
  mesh.reset();
  data.check(mesh, multiply);
}

}  // namespace
}  // namespace inlay::test
