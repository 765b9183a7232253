// Barriers, semaphores and remote memory.
#include "inlay/tests/dsl/harness.h"

namespace inlay::test {

TEST_CASE("barriers hand a buffer to and fro between warpgroups", "[device]") {
  const uint64_t seed = GENERATE(range(0, 4));
  const Kernel kernel = record("ping_pong", [] {
    const Ref x = input("x", f32, {7, 256});
    const Ref out = output("out", f32, {7, 256});
    warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      const Ref slots = scope.shared("slots", f32, {2, 256});
      const Barrier filled = scope.barriers("filled", 2);
      const Barrier emptied = scope.barriers("emptied", 2);
      loop(7, [&](const Value& i) {
        on_warpgroups({.first = 0}, [&] {
          when(i >= 2, [&] { emptied[i % 2].wait(); });
          slots[i % 2].store(x[i].load());
          filled[i % 2].arrive();
        });
        on_warpgroups({.first = 1}, [&] {
          filled[i % 2].wait();
          out[i].store(slots[i % 2].load());
          emptied[i % 2].arrive();
        });
      });
    });
  });
  CHECK_SAME(run(kernel, {{"x", counting(1792)}}, {.seed = seed}).at("out"), counting(1792));
}

TEST_CASE("one barrier counts copies and warpgroups alike, scope after scope", "[device]") {
  const uint64_t seed = GENERATE(range(0, 4));
  const Kernel kernel = record("mixed", [] {
    const Ref x = input("x", f32, {3, 2, 128});
    const Ref out = output("out", f32, {3, 2, 128});
    warpgroup_axis("warpgroup", 3);
    loop(3, [&](const Value& i) {
      run_scoped([&](Scope& scope) {
        const Ref buffer = scope.shared("buffer", f32, {2, 128});
        const Barrier ready = scope.barrier("ready", 2);
        on_warpgroups({.first = 0}, [&] { copy_gmem_to_smem(x[{i, 0}], buffer[0], ready); });
        on_warpgroups({.first = 1}, [&] {
          buffer[1].store(x[{i, 1}].load());
          ready.arrive();
        });
        on_warpgroups({.first = 2}, [&] {
          ready.wait();
          out[i].store(buffer.load());
        });
      });
    });
  });
  CHECK_SAME(run(kernel, {{"x", counting(768)}}, {.seed = seed}).at("out"), counting(768));
}

TEST_CASE("sync_block and sync_cluster publish what came before", "[device]") {
  const uint64_t seed = GENERATE(range(0, 4));
  const Kernel kernel = record("exchange", [] {
    const Ref mail = scratch("mail", i64, {2, 2});
    const Ref out = output("out", i64, {2, 2});
    const Axis block = cluster_axis("block", 2);
    const Axis warpgroup = warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      const Ref local = scope.shared("local", i64, {2});
      local[warpgroup].store(block * 2 + warpgroup);
      sync_block();
      mail[{block, warpgroup}].store(local[1 - warpgroup].load());
      sync_cluster();
      out[{block, warpgroup}].store(mail[{1 - block, warpgroup}].load());
    });
  });
  CHECK(run(kernel, {}, {.seed = seed}).at("out") == Numbers{3, 2, 1, 0});
}

TEST_CASE("a raw proxy fence covers the space that it names") {
  const auto ptx_for = [](MemorySpace space) {
    return dump(record("fence", [&] { fence_async_proxy(space); }), Emit::ptx);
  };
  CHECK_CONTAINS(ptx_for(MemorySpace::shared), "fence.proxy.async.shared::cta;");
  CHECK_CONTAINS(ptx_for(MemorySpace::global), "fence.proxy.async.global;");
}

TEST_CASE("a wait that decrements admits one block at a time", "[device]") {
  const uint64_t seed = GENERATE(range(0, 4));
  const Harness harness(record("lock",
                               [] {
                                 const Ref total = in_out("total", i32, {200});
                                 const Semaphore lock = semaphores("lock");
                                 when(grid_axis("block", 4) == 3,
                                      [&] { semaphore_signal(lock, 2); });
                                 loop(3, [&](const Value&) {
                                   semaphore_wait(lock, 2);
                                   total.store(total.load() + 1);
                                   semaphore_signal(lock, 2);
                                 });
                               }),
                        {.sms = 4, .seed = seed});
  // Each launch leaves the lock at 2, and the next must not see that.
  for (const Arrays& result : harness.launch(std::vector<Arrays>(4, {{"total", counting(200)}}))) {
    CHECK_SAME(result.at("total"), counting(200, 12));
  }
}

TEST_CASE("a semaphore wait holds back the whole warpgroup", "[device]") {
  const uint64_t seed = GENERATE(range(0, 6));
  const Kernel kernel = record("watcher", [] {
    const Ref x = input("x", f32, {4, 256});
    const Ref out = output("out", f32, {4, 256});
    const Semaphore written = semaphores("written");
    warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f32, {256});
      const Barrier read = scope.barrier("read");
      loop(4, [&](const Value& i) {
        on_warpgroups({.first = 0}, [&] {
          buffer.store(x[i].load());
          semaphore_signal(written);
          read.wait();
        });
        on_warpgroups({.first = 1}, [&] {
          semaphore_wait(written);
          out[i].store(buffer.load());
          read.arrive();
        });
      });
    });
  });
  CHECK_SAME(run(kernel, {{"x", counting(1024)}}, {.seed = seed}).at("out"), counting(1024));
}

TEST_CASE("a finished launch has all that its peers wrote", "[device]") {
  const uint64_t seed = GENERATE(range(0, 40));
  // Separate devices need not hold the whole grid.
  const int64_t blocks = on_gpu() ? 8 : 100;
  const Kernel kernel = record("swap", [&] {
    const Ref y = output("y", i64, {blocks});
    const Axis rank = rank_axis("rank", 2);
    remote_ref(y, 1 - rank)[grid_axis("block", blocks)].store(rank + 1);
  });
  const Mesh mesh = test_mesh(2, {.sm_count = 1, .seed = seed});
  const std::vector y{mesh.device(0).allocate(i64, {blocks}),
                      mesh.device(1).allocate(i64, {blocks})};
  const Buffer seen = mesh.device(0).allocate(i64, {blocks});
  y[0].fill_bytes({});
  jit(kernel, mesh)(y);
  mesh.stream(0).copy(seen, y[0]);
  mesh.synchronize();
  CHECK_SAME(seen.read(), Numbers(blocks, 2));
}

TEST_CASE("ranks pass data round a ring, launch after launch", "[device]") {
  const int ranks = GENERATE(1, 2, 3, 5);
  const bool by_copy = GENERATE(false, true);
  const Kernel kernel = record("shift", [&] {
    const Ref x = input("x", f32, {2, 128});
    const Ref out = output("out", f32, {2, 128});
    const Ref inbox = scratch("inbox", f32, {2, 128});
    const Semaphore unheard = semaphores("unheard", {3});
    const Semaphore delivered = semaphores("delivered", {2});
    const Value next = (rank_axis("rank", ranks) + 1) % ranks;
    const Axis row = grid_axis("row", 2);
    run_scoped([&](Scope& scope) {
      const Ref target = remote_ref(inbox, next)[row];
      const Ref buffer = by_copy ? scope.shared("buffer", f32, {128}) : target;
      buffer.store(x[row].load());
      if (by_copy) copy_smem_to_gmem(buffer, target);
      wait_smem_to_gmem();
    });
    semaphore_signal(remote_ref(delivered, next)[row]);
    semaphore_wait(delivered[row], 1, {.decrement = false});
    out[row].store(inbox[row].load());
    semaphore_signal(remote_ref(unheard[row], next));
  });
  std::vector<Arrays> launches(5);
  for (int at = 0; at < 5; ++at) launches[at]["x"] = counting(int64_t{256} * ranks, 1e4 * at);
  for (const uint64_t seed : {0, 1, 2}) {
    CAPTURE(ranks, by_copy, seed);
    const std::vector<Arrays> results = Harness(kernel, {.seed = seed}).launch(launches);
    for (size_t launch = 0; launch < launches.size(); ++launch) {
      Numbers expected = launches[launch].at("x");
      std::rotate(expected.begin(), expected.end() - 256, expected.end());
      CHECK_SAME(results[launch].at("out"), expected);
    }
  }
}

TEST_CASE("a rank reads its peers' operands", "[device]") {
  const Kernel kernel = record("gather", [] {
    const Ref x = input("x", f32, {32});
    const Ref out = output("out", f32, {3, 32});
    rank_axis("rank", 3);
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f32, {32});
      const Barrier landed = scope.barrier("landed");
      loop(2, [&](const Value& peer) { out[peer].store(remote_ref(x, peer).load()); });
      copy_gmem_to_smem(remote_ref(x, 2), buffer, landed);
      landed.wait();
      out[2].store(buffer.load());
    });
  });
  Numbers expected;
  for (int at = 0; at < 288; ++at) expected.push_back(at % 96);
  CHECK_SAME(run(kernel, {{"x", counting(96)}}).at("out"), expected);
}

TEST_CASE("a wait that nobody answers fails at its line, and the device lives on", "[device]") {
  int line = 0;
  const Kernel kernel = record("unanswered", [&] {
    const Semaphore turns = semaphores("turns", {4});
    semaphore_signal(turns[2]);
    line = __LINE__ + 1;
    semaphore_wait(turns[2], 3);
  });
  const std::string place = "sync_test.cpp:" + std::to_string(line);
  const std::string expired =
      message_of<DeadlockError>([&] { run(kernel, {}, {.expires = true}); });
  CHECK_CONTAINS(expired, place);
  CHECK_CONTAINS(expired, "turns");
  if (!on_gpu()) CHECK_CONTAINS(message_of<DeadlockError>([&] { run(kernel); }), place);
  CHECK(run(record("alive", [] { output("out", i32, {}).store(1); })).at("out") == Numbers{1});
}

TEST_CASE("a rank or semaphore that does not exist is a fault, not a stray write", "[device]") {
  const Kernel kernel = record("stray", [] {
    const Semaphore flags = semaphores("flags", {4});
    rank_axis("rank", 2);
    const Value peer = scalar("peer", i32);
    semaphore_signal(remote_ref(flags, peer)[scalar("flag", i32)]);
  });
  CHECK_CONTAINS(message_of<DeviceFault>([&] { run(kernel, {{"peer", {-1}}, {"flag", {0}}}); }),
                 "-1");
  CHECK_CONTAINS(message_of<DeviceFault>([&] { run(kernel, {{"peer", {1}}, {"flag", {44}}}); }),
                 "44");
}

TEST_CASE("blocks that wait for each other must all fit", "[device]") {
  const Kernel kernel = record("crowd", [] {
    grid_axis("block", 100'000);
    semaphore_wait(semaphores("never"));
  });
  CHECK_THROWS_AS(run(kernel), ResidencyError);
}

TEST_CASE("a peer's next launch does not overwrite the scratch that a rank reads", "[device]") {
  const Kernel kernel = record("pull", [] {
    const Ref x = input("x", f32, {128});
    const Ref out = output("out", f32, {128});
    const Ref outbox = scratch("outbox", f32, {128});
    const Semaphore ready = semaphores("ready");
    const Value peer = 1 - rank_axis("rank", 2);
    outbox.store(x.load());
    semaphore_signal(remote_ref(ready, peer));
    semaphore_wait(ready);
    out.store(remote_ref(outbox, peer).load());
  });
  const Harness harness(kernel, {.seed = GENERATE(0U, 1U, 2U)});
  const auto results = harness.launch({{{"x", Numbers(256, 1)}}, {{"x", Numbers(256, 2)}}});
  CHECK_SAME(results[0].at("out"), Numbers(256, 1));
  CHECK_SAME(results[1].at("out"), Numbers(256, 2));
}

}  // namespace inlay::test
