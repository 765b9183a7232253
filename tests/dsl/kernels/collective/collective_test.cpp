// The collective matmuls, on both paths, within one process.
#include <algorithm>

#include "inlay/tests/dsl/kernels/collective/soak.h"

namespace inlay::test {

TEST_CASE("a CompositeLaunch moves a rank's bytes, and refuses what would go astray", "[device]") {
  const Mesh mesh = test_mesh(2);
  const Kernel operands = record("pass_on", [] {
    input("x", i32, {4});
    output("y", i32, {4});
    scratch("unused", i32, {1});
  });
  const CompiledKernel whole{.name = "pass_on", .signature = operands.signature()};
  CHECK_THROWS_AS(CompositeLaunch(whole, mesh, {.sm_count = -1}), ArgumentError);
  CHECK_THROWS_AS(CompositeLaunch({.name = "bare"}, mesh, {}), ArgumentError);

  const CompositeLaunch composite(whole, mesh, {});
  const std::vector<Buffer> x = mesh.allocate_symmetric(i32, {4});
  const std::vector<Buffer> y = mesh.allocate_symmetric(i32, {4});
  x[0].write(Numbers{1, 2, 3, 4});
  x[1].write(Numbers(4, 9));
  const auto pass_on = [&](const std::vector<TensorView>& targets, int distance) {
    composite.launch(std::vector<std::vector<Argument>>{{x[0], y[0]}, {x[1], y[1]}}, [&] {
      composite.transfer(std::array{x[0].view(), x[1].view()}, targets, 16, distance);
      composite.await_transfers();
    });
  };
  CHECK_THROWS_AS(pass_on({y[0].view()}, 1), ArgumentError);
  CHECK_THROWS_AS(pass_on({y[0].view(), y[1].view()}, -1), ArgumentError);
  pass_on({y[0].view(), y[1].view()}, 1);
  mesh.synchronize();
  CHECK(y[1].read() == Numbers{1, 2, 3, 4});
}

TEST_CASE("both paths give the same results at every shape and layout", "[device]") {
  const auto kind = GENERATE(Collective::all_gather, Collective::reduce_scatter);
  const auto [ranks, problem] = GENERATE(table<int, MatmulProblem>({
      {1, {64, 32, 32}},
      {2, {1, 8, 8}},
      {3, {131, 72, 40, f16, f32}},
      {4, {.m = 70, .n = 33, .k = 35, .b_layout = BLayout::nk, .partial_dtype = bf16}},
      {3, {.m = 70, .n = 33, .k = 35, .strided = true, .alignment = 2}},
      {2, {.m = 65, .n = 40, .k = 20, .strided = true, .partial_dtype = f16}},
      {2, {8, 8, 0}},
      {2, {0, 8, 8}},
  }));
  CAPTURE(kind, ranks, *problem.m, *problem.n, *problem.k);
  const Mesh mesh = test_mesh(ranks, {.seed = static_cast<uint64_t>(ranks)});
  const Sharded data(kind, problem, ranks, 1);
  for (const CollectivePath path : {CollectivePath::mapped, CollectivePath::transfers}) {
    CAPTURE(path);
    const CollectiveMatmul multiply = prepare(kind, problem, mesh, {path});
    CHECK(multiply.path() == path);
    data.check(mesh, multiply);
  }
}

TEST_CASE("both paths take the default of many waves, which defers its stores", "[device]") {
  const auto kind =
      GENERATE(Collective::all_gather, Collective::reduce_scatter, Collective::all_reduce);
  const auto path = GENERATE(CollectivePath::mapped, CollectivePath::transfers);
  CAPTURE(kind, path);
  const TuningConfig config = default_collective_matmul_config({16384, 8192, 4096}, 2);
  CHECK(config.defer_stores);
  const MatmulProblem problem{300, 520, 72};
  const Mesh mesh = test_mesh(2);
  Sharded(kind, problem, 2, 1).check(mesh, prepare(kind, problem, mesh, {path, config}));
}

TEST_CASE("both paths round alike", "[device]") {
  const auto kind = GENERATE(Collective::all_gather, Collective::reduce_scatter);
  const Mesh mesh = test_mesh(3);
  const int64_t size = on_gpu() ? 768 : 64;
  const bool gathers = kind == Collective::all_gather;
  std::mt19937_64 random(3);
  const auto normal = [&](int64_t rows) {
    const std::vector<Buffer> buffers = mesh.allocate_symmetric(bf16, {rows, size});
    Numbers values(rows * size);
    for (const Buffer& buffer : buffers) {
      std::ranges::generate(values, [&] { return std::normal_distribution()(random); });
      buffer.write(values);
    }
    return buffers;
  };
  const std::vector<Buffer> a = normal(gathers ? size : 3 * size);
  const std::vector<Buffer> b = normal(size);
  const auto result = [&](CollectivePath path) {
    const std::vector<Buffer> out = mesh.allocate_symmetric(f32, {gathers ? 3 * size : size, size});
    prepare(kind, {size, size, size, bf16, f32}, mesh, {path})(a, b, out);
    mesh.synchronize();
    return out[1].read();
  };
  CHECK_SAME(result(CollectivePath::mapped), result(CollectivePath::transfers));
}

TEST_CASE("both paths take an epilogue in place", "[device]") {
  const auto kind = GENERATE(Collective::all_gather, Collective::reduce_scatter);
  const auto path = GENERATE(CollectivePath::mapped, CollectivePath::transfers);
  const bool gathers = kind == Collective::all_gather;
  const Mesh mesh = test_mesh(2);
  const Epilogue adding = [](const OutputShape& shape) {
    const Ref residual = input("residual", bf16, {shape.rows, shape.columns});
    return [=](const OutputPiece& x) { return x.sums + x.by_element(residual).as(f32); };
  };
  const std::vector<Buffer> out = filled(mesh, bf16, {gathers ? 16 : 8, 16}, 3);
  prepare(kind, {8, 16, 16}, mesh, {.path = path, .epilogue = adding})(
      filled(mesh, bf16, {gathers ? 8 : 16, 16}, 1), filled(mesh, bf16, {16, 16}, 2), out, out);
  mesh.synchronize();
  CHECK(out[1].read() == (gathers ? Numbers(256, 35) : Numbers(128, 67)));
}

TEST_CASE("an error names the line that prepared a CollectiveMatmul") {
  const Mesh mesh = Mesh::emulated(2);
  const int line = __LINE__ + 1;
  const auto usual = CollectiveMatmul::all_gather({8, 8, 8}, mesh);
  const auto other = CollectiveMatmul::all_gather({8, 8, 8}, mesh, {CollectivePath::transfers});
  const std::vector<Buffer> wrong = mesh.allocate_symmetric(f32, {8, 8});
  CHECK_CONTAINS(message_of<ArgumentError>([&] { usual(wrong, wrong, wrong); }),
                 "prepared at " + to_string(SourceLine{__FILE__, line}));
  CHECK_CONTAINS(message_of<ArgumentError>([&] { other(wrong, wrong, wrong); }),
                 "prepared at " + to_string(SourceLine{__FILE__, line + 1}));
}

TEST_CASE("transfers take open sizes, and check a launch as the fused kernel does", "[device]") {
  const auto kind = GENERATE(Collective::all_gather, Collective::reduce_scatter);
  const Mesh mesh = test_mesh(2);
  CHECK(prepare(kind, {8, 8, 8}, mesh).path() == CollectivePath::mapped);
  const CollectiveMatmul multiply =
      prepare(kind, {}, mesh,
              {.path = CollectivePath::transfers,
               .prepare = {.largest_extents = {{"m", 100}, {"n", 40}, {"k", 40}}}});
  for (const int64_t m : {100, 0, 3}) Sharded(kind, {m, 40, 16}, 2, 1).check(mesh, multiply);
  const auto complaint = [&](const MatmulProblem& problem) {
    return message_of<ArgumentError>([&] { Sharded(kind, problem, 2, 1).check(mesh, multiply); });
  };
  CHECK_CONTAINS(complaint({101, 40, 40}), "raise PrepareOptions::largest_extents");
  CHECK_CONTAINS(complaint({8, 8, 12}), "a multiple of 8");
  CHECK_CONTAINS(complaint({8, 8, 8, f16}), "operand 'a' must have type bf16");
}

TEST_CASE("scratch is the gathered operand, or the partials") {
  const auto scratch_elements = [](const Kernel& kernel) {
    int64_t elements = 0;
    for (const OperandSpec& operand : kernel.signature().operands) {
      if (operand.kind != OperandKind::scratch) continue;
      elements += operand.shape[0].evaluate({}, 1) * operand.strides[0].evaluate({}, 1);
    }
    return elements;
  };
  CHECK(scratch_elements(all_gather_matmul({1000, 4096, 2048}, 8)) == 8 * 1000 * 2048);
  CHECK(scratch_elements(matmul_reduce_scatter({1000, 4096, 2048}, 8)) == 8 * 1000 * 4096);
}

TEST_CASE("launch after launch, with ranks that lag, nothing is stale", "[device][soak]") {
  const auto kind = GENERATE(Collective::all_gather, Collective::reduce_scatter);
  const auto path = GENERATE(CollectivePath::mapped, CollectivePath::transfers);
  soak(kind, test_mesh(4), path, on_gpu() ? 10'000 : 10);
}

// Eight ranks and their graphs would share hardware queues, and could hold each other up.
[[maybe_unused]] const int has_queues = setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);

TEST_CASE("nor is it in an all-reduce, or among experts", "[device][soak]") {
  const int ranks = GENERATE(2, 4, 8);
  if (!on_gpu() && ranks > 4) return;
  soak(Collective::all_reduce, test_mesh(ranks), CollectivePath::mapped, on_gpu() ? 10'000 : 10);
  soak_experts(test_mesh(ranks), on_gpu() ? 10'000 : 7);
}

// The emulator runs them in turn, and only checks that they touch nothing early.
TEST_CASE("nor when launches overlap", "[device][soak]") {
  soak(Collective::all_reduce, test_mesh(4), CollectivePath::mapped, on_gpu() ? 3000 : 5,
       {.overlap_launches = true});
}

}  // namespace inlay::test
