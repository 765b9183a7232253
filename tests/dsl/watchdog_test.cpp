// Deadlines, bounds checks, and carrying on after a fault.
#include "inlay/runtime/backend.h"
#include "inlay/tests/dsl/kernels/products.h"

namespace inlay::test {
namespace {

const Setup debugging{.expires = true, .watchdog = Watchdog::debug};

// A device on which one rank's launches get lost.
class Forgetful final : public detail::Backend {
 public:
  explicit Forgetful(const Device& device) : real_(detail::backend_of(device)) {}

  const DeviceInfo& info() const override { return real_->info(); }
  DeviceAddress allocate(size_t bytes) override { return real_->allocate(bytes); }
  void free(DeviceAddress address) noexcept override { real_->free(address); }
  bool knows(DeviceAddress address) const override { return real_->knows(address); }
  void synchronize() override { real_->synchronize(); }
  void write(DeviceAddress to, std::span<const std::byte> from) override { real_->write(to, from); }
  void read(std::span<std::byte> to, DeviceAddress from) override { real_->read(to, from); }
  void fill(DeviceAddress to, std::byte value, size_t bytes) override {
    real_->fill(to, value, bytes);
  }
  std::unique_ptr<detail::BackendStream> create_stream() override {
    return std::make_unique<Queue>(*this);
  }
  std::unique_ptr<detail::BackendModule> load(
      std::shared_ptr<const CompiledKernel> kernel) override {
    return real_->load(kernel);
  }
  void encode(detail::TensorMap& map, const detail::TensorMapDescription& description) override {
    real_->encode(map, description);
  }
  std::string enable_peer_access(Backend& peer) override { return real_->enable_peer_access(peer); }

  std::optional<int> lost_rank;

 private:
  struct Queue final : detail::BackendStream {
    explicit Queue(Forgetful& device) : device(device), real(device.real_->create_stream()) {}

    void launch(const detail::BackendModule& module, const detail::Launch& launch) override {
      if (launch.rank != device.lost_rank) real->launch(module, launch);
    }
    void copy(DeviceAddress to, DeviceAddress from, size_t bytes) override {
      real->copy(to, from, bytes);
    }
    void zero(DeviceAddress to, size_t bytes) override { real->zero(to, bytes); }
    void wait_for(BackendStream& other) override {
      real->wait_for(*static_cast<Queue&>(other).real);
    }
    void synchronize() override { real->synchronize(); }
    void* native_handle() const override { return real->native_handle(); }

    Forgetful& device;
    std::unique_ptr<detail::BackendStream> real;
  };

  std::shared_ptr<detail::Backend> real_;
};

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
  const Watchdog watchdog = GENERATE(Watchdog::on, Watchdog::debug);
  const auto device =
      std::make_shared<Forgetful>(test_device({.sm_count = 6, .expire_deadlines = true}));
  const Mesh mesh = Mesh::split(Device(device), ranks);
  const MatmulProblem problem{.m = 128, .n = 64, .k = 64};
  const MeshInstance gather = jit(all_gather_matmul(problem, ranks), mesh,
                                  {.deadline = std::chrono::milliseconds(200)}, {watchdog});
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

TEST_CASE("the debug watchdog ends a wait for a barrier", "[device]") {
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
  CHECK(message_of<DeadlockError>([&] { run(kernel, {{"x", counting(256)}}, debugging); }) ==
        to_string(SourceLine{__FILE__, line}) +
            ": stuck: rank 0, block 0 passed its deadline waiting for barrier 'landed[2]' to end a "
            "phase of parity 0");
  const MatmulProblem problem{.m = 64, .n = 64, .k = 64};
  check_products(Harness(matmul(problem)), problem, 64, 1, 1);
}

TEST_CASE("the debug watchdog drains a pipeline that only its consumers run", "[device]") {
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
      run(kernel, {{"x", counting(64)}, {"loads", {loads}}, {"steps", {steps}}}, debugging);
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
    Setup setup = debugging;
    setup.seed = seed;
    CHECK_THROWS_AS(run(kernel, {{"x", counting(256)}}, setup), DeadlockError);
  }
}

TEST_CASE("the debug watchdog checks run-time indices, and keeps them inside", "[device]") {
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
  Setup setup = debugging;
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

TEST_CASE("the debug watchdog finds nothing in the library's matmuls", "[device]") {
  const MatmulProblem problem{.m = 130, .n = 72, .k = GENERATE(200, 201)};
  const TuningConfig config{
      .tile_n = 32, .max_concurrent_steps = 2, .cluster_dimension = MatmulDimension::m};
  const Setup setup{.watchdog = Watchdog::debug};
  check_products(Harness(matmul(problem, config), setup), problem, 130, 1, 1);
  check_products(Harness(all_gather_matmul(problem, 3, config), setup), problem, 130, 3, 2);
  check_products(Harness(block_matmul({problem.m, *problem.n, *problem.k}), setup), problem, 130, 1,
                 1);
}

}  // namespace
}  // namespace inlay::test
