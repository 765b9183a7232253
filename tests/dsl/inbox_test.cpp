// Inboxes, and the other ways for all ranks to meet.
#include <cmath>

#include "inlay/tests/dsl/refusal.h"

namespace inlay::test {
namespace {

// Each rank passes `x` on to the next, and takes `received` elements from the one before.
Kernel pass_on(DType dtype, int64_t size, int64_t received) {
  return record("pass_on", [=] {
    const Ref x = input("x", dtype, {size});
    const Ref out = output("out", dtype, {received});
    const Inbox inbox("inbox", dtype, {size});
    remote_ref(inbox, (rank_axis("rank", 3) + 1) % 3).send(x.load());
    out.store(inbox[slice(0, received)].receive());
  });
}

TEST_CASE("an inbox passes every bit pattern, launch after launch", "[device]") {
  const DType dtype = GENERATE(f16, bf16, f32);
  const int64_t size = GENERATE(1, 7, 1024);
  const uint64_t ones = (uint64_t{1} << bit_width(dtype)) - 1;
  std::mt19937_64 random(size);
  std::vector<BitArrays> launches(4);
  for (BitArrays& launch : launches) {
    for (int64_t at = 0; at < 3 * size; ++at)
      launch["x"].push_back(pick<uint64_t>(random, {0, ones, ones / 2 + 1, random() & ones}));
  }
  const std::vector<BitArrays> results = Harness(pass_on(dtype, size, size)).launch_bits(launches);
  for (size_t launch = 0; launch < launches.size(); ++launch) {
    Bits expected = launches[launch].at("x");
    std::ranges::rotate(expected, expected.end() - size);
    // That NaN becomes its neighbour.
    std::ranges::replace(expected, ones, ones - 1);
    CHECK(results[launch].at("out") == expected);
  }
}

TEST_CASE("what overhangs an inbox is received as zero", "[device]") {
  CHECK(run(pass_on(f32, 1, 2), {{"x", {1, 2, 3}}}).at("out") == Numbers{3, 0, 1, 0, 2, 0});
}

TEST_CASE("the checker finds what is left in an inbox") {
  const CompiledKernel kernel = compile(pass_on(f32, 8, 4));
  const auto launch = [&](const Mesh& mesh) {
    const std::vector<Buffer> x = mesh.allocate_symmetric(f32, {8});
    for (const Buffer& each : x) each.write(counting(8));
    MeshInstance(kernel, mesh)(x, mesh.allocate_symmetric(f32, {4}));
  };
  CHECK_CONTAINS(to_string(check(launch, {.ranks = 3})), "is left in an inbox");
}

TEST_CASE("what never comes is an error in time, and a reset empties the inbox", "[device]") {
  const Kernel kernel = record("maybe", [] {
    const Value value = scalar("value", f32);
    const Ref out = output("out", f32, {2});
    const Inbox inbox("inbox", f32, {2});
    const Axis rank = rank_axis("rank", 2);
    const Inbox other = remote_ref(inbox, 1 - rank);
    when(value > 0, [&] { other[0].send(value); });
    other[1].send(value);
    out[0].store(inbox[0].receive());
    when(value > 0, [&] { out[1].store(inbox[1].receive()); });
  });
  const Mesh mesh = test_mesh(2, {.expire_deadlines = true});
  const MeshInstance instance = jit(kernel, mesh, {.deadline = std::chrono::milliseconds(200)});
  const std::vector<Buffer> out = mesh.allocate_symmetric(f32, {2});
  instance(-1.0, out);
  CHECK_CONTAINS(message_of<DeadlockError>([&] { mesh.synchronize(); }), "sent to its inbox");
  mesh.reset();
  instance(5.0, out);
  mesh.synchronize();
  CHECK(out[1].read() == Numbers{5, 5});
}

TEST_CASE("one signal reaches all ranks, with what was stored before it", "[device]") {
  const int ranks = GENERATE(1, 2, 5);
  const Kernel kernel = record("meet", [&] {
    const Ref out = output("out", i32, {ranks + 1});
    const Ref board = scratch("board", i32, {ranks});
    const Semaphore written = semaphores("written");
    const Axis rank = rank_axis("rank", ranks);
    wait_for_ranks();
    loop(ranks,
         [&](const Value& other) { remote_ref(board, other)[rank].store(rank.as(i32) + 10); });
    semaphore_signal_all(written, 2);
    semaphore_wait(written, 2 * ranks, {.decrement = false});
    out[slice(0, ranks)].store(board.load());
    out[ranks].store(semaphore_peek(written, 2 * ranks).as(i32) +
                     2 * semaphore_peek(written, 2 * ranks + 1).as(i32));
  });
  Numbers expected;
  for (int rank = 0; rank < ranks; ++rank) {
    std::ranges::copy(counting(ranks, 10), std::back_inserter(expected));
    expected.push_back(1);
  }
  for (const Arrays& result : Harness(kernel).launch({{}, {}, {}}))
    CHECK(result.at("out") == expected);
}

TEST_CASE("an inbox and an extent by rank refuse their misuse") {
  refused("f16, bf16 or f32", [] { Inbox("inbox", i32, {4}).receive(); });
  refused("its own inbox", [] {
    rank_axis("rank", 2);
    remote_ref(Inbox("inbox", f32, {4}), 1).receive();
  });
  refused("cannot follow from 'n', which is by_rank", [] {
    const Ref x = input("x", f32, {2 * extent("n", {.by_rank = true})});
    rank_axis("rank", 2);
    remote_ref(x, 1);
  });
  refused("not a remote one", [] {
    rank_axis("rank", 2);
    semaphore_signal_all(remote_ref(semaphores("s"), 1));
  });
}

TEST_CASE("the host computes what a kernel with roles derives from its extents", "[device]") {
  const Kernel kernel = record("derived", [] {
    const Value n = extent("n");
    input("x", i32, {n});
    const Ref out = output("out", i64, {2});
    warpgroup_axis("warpgroup", 3);
    on_warpgroups({.registers = 40}, [&] {
      out[0].store(ceil_div(n * 3 - 20, 4) % 5);
      // It may overflow, and so is left to wrap in the kernel.
      out[1].store(n * (int64_t{1} << 62) + n);
    });
  });
  CHECK(compile(kernel).launch.formulas.size() == 1);
  Harness harness(kernel, {.extents = {{"n", 4}}});
  CHECK(harness.launch({{{"x", Numbers(4)}}}).front().at("out") == Numbers{-2, 4});
  harness.set_extent("n", 16);
  CHECK(harness.launch({{{"x", Numbers(16)}}}).front().at("out") == Numbers{2, 16});
}

}  // namespace
}  // namespace inlay::test
