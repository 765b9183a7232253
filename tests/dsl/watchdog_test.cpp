// Deadlines, bounds checks, and carrying on after a fault.
#include "inlay/tests/dsl/kernels/products.h"
#include "inlay/tests/support/meddler.h"

namespace inlay::test {
namespace {

const Setup expiring{.expires = true};

std::vector<Buffer> filled(const Mesh& mesh, const Shape& shape, double value) {
  std::vector<Buffer> buffers;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    buffers.push_back(mesh.device(rank).allocate(bf16, shape));
    buffers.back().write(Numbers(size_of(shape), value));
  }
  return buffers;
}

TEST_CASE("a rank that is never launched is an error, and a reset mends the mesh", "[device]") {
  const int ranks = GENERATE(2, 3);
  const auto device =
      std::make_shared<Meddler>(test_device({.sm_count = 6, .expire_deadlines = true}));
  const Mesh mesh = Mesh::split(Device(device), ranks);
  const MatmulProblem problem{.m = 128, .n = 64, .k = 64};
  const MeshInstance gather =
      jit(all_gather_matmul(problem, ranks), mesh, {.deadline = std::chrono::milliseconds(200)});
  const auto a = filled(mesh, {128, 64}, 1);
  const auto b = filled(mesh, {64, 64}, 2);
  const auto out = filled(mesh, {int64_t{128} * ranks, 64}, 0);
  gather(a, b, out);
  mesh.synchronize();

  device->lost_rank = 1;
  gather(a, b, out);
  const std::string message = message_of<DeadlockError>([&] { mesh.synchronize(); });
  CHECK_CONTAINS(message, "all_gather_matmul: rank ");
  CHECK_CONTAINS(message, " passed its deadline waiting for ");
  CHECK_CONTAINS(message_of<DeviceFault>([&] { gather(a, b, out); }), "reset its stream or mesh");

  device->lost_rank.reset();
  const auto plain = filled(mesh, {128, 64}, 0);
  jit(matmul(problem), mesh.device(0))(mesh.stream(0), a[0], b[0], plain[0]);
  CHECK_SAME(plain[0].read(), Numbers(128 * 64, 128));

  mesh.reset();
  for (const double value : {3, -1, 2}) {
    gather(filled(mesh, {128, 64}, value), b, out);
    mesh.synchronize();
    for (const Buffer& own : out) CHECK_SAME(own.read(), Numbers(own.element_count(), 128 * value));
  }
}

TEST_CASE("one rank's missed deadline ends the waits of the others", "[device]") {
  const Kernel kernel = record("chain", [] {
    const Ref flag = in_out("flag", i32, {});
    const Semaphore never = semaphores("never");
    const Axis rank = rank_axis("rank", 2);
    when(rank == 1, [&] {
      semaphore_wait(never);
      Elements(remote_ref(flag, 0)).atomic_add(1);
    });
    when(rank == 0, [&] {
      // This has no deadline, so the next wait starts only when the other rank's has failed.
      run_ptx(
          "{ .reg .b32 seen; .reg .pred unset; again: ld.relaxed.sys.global.b32 seen, [$0];"
          "  setp.eq.b32 unset, seen, 0; @unset bra again; }",
          {flag});
      semaphore_wait(never, 2);
    });
  });
  const Harness harness(kernel, {.expires = true});
  const auto launch = [&] { harness.launch({{{"flag", {0, 0}}}}); };
  CHECK_CONTAINS(message_of<DeadlockError>(launch),
                 "rank 1, block 0 passed its deadline waiting for semaphore 'never': expected 1");
}

TEST_CASE("a reset stream takes launches of its failed instances again", "[device]") {
  const Kernel kernel = record("count", [] {
    const Semaphore tokens = semaphores("tokens");
    semaphore_signal(tokens, 2);
    semaphore_wait(tokens, scalar("wanted", i32));
  });
  const Device device = test_device({.expire_deadlines = true});
  const Stream stream = device.create_stream();
  const Launcher launch = jit(kernel, device, {.deadline = std::chrono::milliseconds(20)});
  for (int round = 0; round < 2; ++round) {
    launch(stream, 3);
    CHECK_CONTAINS(message_of<DeadlockError>([&] { stream.synchronize(); }),
                   "'tokens': expected 3, saw 2");
    stream.reset();
    launch(stream, 2);
    CHECK_NOTHROW(stream.synchronize());
  }
  launch(stream, 3);
  CHECK_NOTHROW(stream.reset());
  CHECK_NOTHROW(stream.synchronize());
}

TEST_CASE("without the watchdog a wait reads no clock, and still works", "[device]") {
  const MatmulProblem problem{.m = 64, .n = 64, .k = 64};
  const Kernel kernel = all_gather_matmul(problem, 2);
  CHECK_CONTAINS(compile(kernel).ptx, "%globaltimer");
  CHECK(compile(kernel, {Watchdog::off}).ptx.find("%globaltimer") == std::string::npos);
  check_products(Harness(kernel, {.watchdog = Watchdog::off}), problem, 64, 2, 2);
}

TEST_CASE("the watchdog ends a wait for a barrier", "[device]") {
  const int line = __LINE__ + 10;
  const Kernel kernel = record("stuck", [] {
    const Ref x = input("x", f32, {4, 64});
    const Ref out = output("out", f32, {64});
    run_scoped([&](Scope& scope) {
      const Ref tile = scope.shared("tile", f32, {64});
      const Barrier landed = scope.barriers("landed", 3, /*arrivals=*/2);
      // Were the copies to go on after the first wait, they would overrun their barrier.
      loop(4, [&](const Value& row) {
        copy_gmem_to_smem(x[row], tile, landed[2]);
        landed[2].wait();
      });
      out.store(tile.load());
    });
  });
  CHECK_CONTAINS(
      message_of<DeadlockError>([&] { run(kernel, {{"x", counting(256)}}, expiring); }),
      to_string(SourceLine{__FILE__, line}) +
          ": stuck: rank 0, block 0 passed its deadline waiting for barrier 'landed[2]' to end a "
          "phase of parity 0");
  const MatmulProblem problem{.m = 64, .n = 64, .k = 64};
  check_products(Harness(matmul(problem)), problem, 64, 1, 1);
}

TEST_CASE("the watchdog drains a pipeline that only its consumers run", "[device]") {
  const Kernel kernel = record("lopsided", [] {
    const Ref x = input("x", f32, {64});
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    const Value steps = select(warpgroup == 2, scalar("loads", i64), scalar("steps", i64));
    grid_axis("block", 3);
    run_scoped([&](Scope& scope) {
      Pipeline(scope, warpgroup, {{"stages", f32, {64}}})
          .run(steps, [&](const Value&) { return std::vector{x}; }, [](const Step&) {});
    });
  });
  const auto failure = [&](double loads, double steps) {
    return message_of<DeadlockError>([&] {
      run(kernel, {{"x", counting(64)}, {"loads", {loads}}, {"steps", {steps}}}, expiring);
    });
  };
  CHECK_CONTAINS(failure(3, 1000), "barrier 'filled[1]' to end a phase of parity 1");
  CHECK_CONTAINS(failure(1000, 3), "barrier 'emptied[1]' to end a phase of parity 1");
}

TEST_CASE("a block that gives up on a pipeline stays for a peer's late multicast", "[device]") {
  const Kernel kernel = record("late", [] {
    const Ref x = input("x", f32, {256});
    const Semaphore never = semaphores("never");
    const Axis block = cluster_axis("block", 2);
    const Axis warpgroup = warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      const Pipeline pipeline(scope, warpgroup, {{"stages", f32, {256}, 0, block}});
      const Barrier stuck = scope.barrier("stuck");
      when(block == 0, [&] { stuck.wait(); }, [&] { semaphore_wait(never, 1); });
      pipeline.run(20, [&](const Value&) { return std::vector{x}; }, [](const Step&) {});
    });
  });
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Setup setup = expiring;
    setup.seed = seed;
    CHECK_THROWS_AS(run(kernel, {{"x", counting(256)}}, setup), DeadlockError);
  }
}

TEST_CASE("the watchdog checks run-time indices, and keeps them inside", "[device]") {
  const Kernel kernel = record("indices", [] {
    const Ref x = input("x", i32, {extent("n"), 8});
    const Ref out = output("out", i32, {4});
    const Value row = scalar("row", i64);
    const Value stage = scalar("stage", i64);
    const Value column = scalar("column", i64);
    const Value which = scalar("which", i64);
    run_scoped([&](Scope& scope) {
      const Ref ring = scope.shared("ring", i32, {2, 8});
      const Barrier done = scope.barriers("done", 2);
      ring[stage].store(x[row].load());
      done[which].arrive();
      out.store(ring[{stage, slice(column, 4)}].load() + x[{slice(-1, 1), slice(6, 4)}][0].load());
    });
  });
  Setup setup = expiring;
  setup.extents = {{"n", 3}};
  const auto launch = [&](double row, double stage, double column, double which) {
    return run(kernel,
               {{"x", counting(24)},
                {"row", {row}},
                {"stage", {stage}},
                {"column", {column}},
                {"which", {which}}},
               setup);
  };
  const auto failure = [&](auto... indices) {
    return message_of<DeviceFault>([&] { launch(indices...); });
  };
  CHECK(launch(2, 1, 4, 1).at("out") == Numbers{20, 21, 22, 23});
  CHECK_CONTAINS(failure(3, 0, 0, 0),
                 "out of bounds: it takes dimension 0 of 'x' at index 3, and 0 to 2 would fit");
  CHECK_CONTAINS(failure(0, 1e6, 0, 0),
                 "dimension 0 of 'ring' at index 1000000, and 0 to 1 would fit");
  CHECK_CONTAINS(failure(0, 0x1p32, 0, 0), "'ring' at index 4294967296");
  CHECK_CONTAINS(failure(0, 0, 5, 0), "dimension 1 of 'ring' at index 5, and 0 to 4 would fit");
  CHECK_CONTAINS(failure(0, 0, 0, -1), "dimension 0 of 'done' at index -1");
}

TEST_CASE("a position outside an operand is a fault, however it is accessed", "[device]") {
  const int way = GENERATE(0, 1, 2, 3);
  const Kernel kernel = record("pages", [&] {
    const Ref cache = in_out("cache", bf16, {4, 16, 64});
    const Ref out = output("out", bf16, {16, 64});
    const Ref page = cache[scalar("page", i32)];
    run_scoped([&](Scope& scope) {
      const Ref tile = scope.shared("tile", bf16, {16, 64});
      const Barrier landed = scope.barrier("landed");
      tile.store(1);
      if (way == 0) tile.store(page.load());
      if (way == 1) page.store(1);
      if (way == 2) copy_smem_to_gmem(tile, page);
      if (way == 3) {
        copy_gmem_to_smem(page, tile, landed);
        landed.wait();
      }
      out.store(tile.load());
    });
  });
  const auto launch = [&](double page) {
    run(kernel, {{"cache", Numbers(4096)}, {"page", {page}}});
  };
  launch(3);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { launch(4); }), "'cache' at index 4, and 0 to 3");
  CHECK_CONTAINS(message_of<DeviceFault>([&] { launch(-1); }), "'cache' at index -1");
}

TEST_CASE("a load outside an operand is a fault if a select chooses it", "[device]") {
  const int way = GENERATE(0, 1, 2);
  const Kernel kernel = record("chosen", [&] {
    const Ref x = input("x", f32, {8});
    const Ref out = output("out", f32, {});
    const Value i = scalar("i", i32);
    const Value is_wanted = i <= scalar("last", i32);
    const Value loaded = x[i].load();
    if (way == 0) out.store(select(is_wanted, loaded, -1));
    if (way == 1) out.store(select(~is_wanted, -2, loaded * 2 - 1) + 1);
    if (way == 2) out.store(select(is_wanted, select(loaded > 0, loaded, 0), -1));
  });
  const auto launch = [&](double i, double last) {
    return run(kernel, {{"x", Numbers(8)}, {"i", {i}}, {"last", {last}}}).at("out");
  };
  CHECK(launch(7, 7) == Numbers{0});
  CHECK(launch(8, 7) == Numbers{-1});
  CHECK_CONTAINS(message_of<DeviceFault>([&] { launch(8, 8); }), "'x' at index 8, and 0 to 7");
}

TEST_CASE("a semaphore's count that does not fit 32 bits is a fault", "[device]") {
  const int way = GENERATE(0, 1, 2);
  const Kernel kernel = record("wide", [&] {
    const Value n = scalar("n", i64);
    const Ref out = output("out", i32, {});
    const Semaphore ready = semaphores("ready");
    semaphore_signal(ready, way == 0 ? n : constant(i64, 1));
    way == 1 ? out.store(semaphore_claim(ready, n).as(i32)) : out.store(1);
    if (way != 1) semaphore_wait(ready, way == 2 ? n : constant(i64, 1));
  });
  CHECK(run(kernel, {{"n", {1}}}).at("out") == Numbers{1});
  CHECK_CONTAINS(message_of<DeviceFault>([&] { run(kernel, {{"n", {0x1p32 + 1}}}); }),
                 "must fit an i32");
}

TEST_CASE("an arrival on a block outside the cluster is a fault", "[device]") {
  const Kernel kernel = record("stray", [] {
    cluster_axis("block", 2);
    const Value target = scalar("target", i64);
    run_scoped([&](Scope& scope) { scope.barrier("b", 2).arrive_on_block(target); });
  });
  run(kernel, {{"target", {1}}});
  CHECK_CONTAINS(message_of<DeviceFault>([&] { run(kernel, {{"target", {2}}}, expiring); }),
                 "block of its cluster at index 2, and 0 to 1 would fit");
}

TEST_CASE("a variable that leaves its ring is checked, and one that wraps is not", "[device]") {
  const auto ring = [](int64_t wraps_at) {
    return record("ring", [&] {
      const Ref out = output("out", i32, {3});
      run_scoped([&](Scope& scope) {
        const Ref slots = scope.shared("slots", i32, {3});
        const Var slot(constant(i32, 0));
        loop(7, [&](const Value& step) {
          slots[slot.load()].store(step.as(i32));
          slot.store(select(slot.load() + 1 == wraps_at, 0, slot.load() + 1));
        });
        out.store(slots.load());
      });
    });
  };
  CHECK(compile(ring(3)).launch.assertions.empty());
  CHECK(run(ring(3)).at("out") == Numbers{6, 4, 5});
  CHECK_CONTAINS(message_of<DeviceFault>([&] { run(ring(4)); }), "'slots' at index 3");
}

TEST_CASE("an index that is clamped below its array's size needs no check", "[device]") {
  const auto clamped = [](int64_t less) {
    return record("clamped", [&] {
      const Value n = extent("n");
      input("sized", i32, {n});
      const Value size = max(n, 1);
      const Ref x = input("x", i32, {size});
      output("out", i32, {}).store(x[min(max(scalar("i", i64), 0), size - less)].load());
    });
  };
  const Arrays inputs{{"sized", Numbers(3)}, {"x", {5, 6, 7}}, {"i", {9}}};
  const Setup setup{.extents = {{"n", 3}}};
  CHECK(compile(clamped(1)).launch.assertions.empty());
  CHECK(run(clamped(1), inputs, setup).at("out") == Numbers{7});
  CHECK_CONTAINS(message_of<DeviceFault>([&] { run(clamped(0), inputs, setup); }), "at index 3");
}

TEST_CASE("a warpgroup that gives up on a barrier leaves its dynamic loop", "[device]") {
  const Kernel kernel = record("endless", [] {
    const Ref out = output("out", i32, {64});
    warpgroup_axis("warpgroup", 2);
    grid_axis("block", 2);
    run_scoped([&](Scope& scope) {
      const Barrier never = scope.barrier("never");
      dynamic_scheduling_loop({64}, [&](const LoopInfo& at) {
        when(at.local_index == 3, [&] { never.wait(); });
        out[at.index[0]].store(1);
      });
    });
  });
  CHECK_CONTAINS(message_of<DeadlockError>([&] { run(kernel, {}, expiring); }), "barrier 'never'");
}

TEST_CASE("the debug watchdog ends a loop that does not", "[.gpu]") {
  const Kernel kernel = record("spin", [] {
    const Ref flag = in_out("flag", i32, {});
    while_loop([&] { return Elements(flag).atomic_add(0) == 0; }, [] {});
  });
  const Setup setup{.expires = true, .watchdog = Watchdog::debug};
  run(kernel, {{"flag", {1}}}, setup);
  CHECK_CONTAINS(message_of<DeadlockError>([&] { run(kernel, {{"flag", {0}}}, setup); }),
                 "passed its deadline waiting for its loop to end");
}

TEST_CASE("a loop that works until an arrival ends when that is lost", "[device]") {
  const Kernel kernel = record("serve", [] {
    const Semaphore served = semaphores("served");
    warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      const Barrier never = scope.barrier("never");
      const Barrier done = scope.barrier("done");
      const auto serve = [&] {
        never.wait();
        semaphore_signal(served);
      };
      on_warpgroups({}, [&] {
        while_loop([&] { return ~done.test(); }, [&] { when(never.test(), serve); });
      });
      on_warpgroups({.first = 1}, [&] {
        never.wait();
        done.arrive();
      });
    });
  });
  CHECK_CONTAINS(message_of<DeadlockError>([&] { run(kernel, {}, {.expires = true}); }),
                 "passed its deadline");
}

TEST_CASE("the watchdog ends a loop that polls a barrier", "[device]") {
  const Kernel kernel = record("poll", [] {
    const Value arrives = scalar("arrives", boolean);
    run_scoped([&](Scope& scope) {
      const Barrier barrier = scope.barrier("barrier");
      when(arrives, [&] { barrier.arrive(); });
      while_loop([&] { return ~barrier.test(); }, [] {});
      barrier.wait();
    });
  });
  const Setup setup{.expires = true};
  run(kernel, {{"arrives", {1}}}, setup);
  CHECK_THROWS_AS(run(kernel, {{"arrives", {0}}}, setup), DeadlockError);
}

TEST_CASE("the watchdog finds nothing in the library's matmuls", "[device]") {
  const MatmulProblem problem{.m = 130, .n = 72, .k = GENERATE(200, 201)};
  const TuningConfig config{
      .tile_n = 32, .max_concurrent_steps = 2, .cluster_dimension = MatmulDimension::m};
  const Setup setup{.watchdog = GENERATE(Watchdog::on, Watchdog::debug)};
  check_products(Harness(matmul(problem, config), setup), problem, 130, 1, 1);
  check_products(Harness(all_gather_matmul(problem, 3, config), setup), problem, 130, 3, 2);
  check_products(Harness(block_matmul({problem.m, *problem.n, *problem.k}), setup), problem, 130, 1,
                 1);
}

}  // namespace
}  // namespace inlay::test
