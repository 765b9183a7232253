// Arguments that share memory, and views that leave theirs.
#include "inlay/tests/dsl/harness.h"

namespace inlay::test {
namespace {

// y = x + 1, by rows that lie a launch-time distance apart.
Kernel increment(bool is_in_place) {
  return record("increment", [&] {
    const Value rows = extent("rows");
    const Ref x =
        input("x", f32, {rows, 128}, {.strides = {extent("from", {.multiple_of = 4}), 1}});
    const Ref y = output("y", f32, {rows, 128}, {.strides = {extent("to", {.multiple_of = 4}), 1}});
    if (is_in_place) allow_in_place(y, x);
    const Axis row = grid_axis("row", rows);
    y[row].store(x[row].load() + 1);
  });
}

struct Pool {
  Pool() { memory.write(counting(1536)); }

  TensorView rows(int64_t first, int64_t pitch) const {
    return {memory.view().address + 4 * first, f32, {4, 128}, {pitch, 1}};
  }
  std::string refusal(const Kernel& kernel, const auto&... views) const {
    return message_of<ArgumentError>([&] { jit(kernel, device)(stream, views...); });
  }

  Device device = test_device();
  Stream stream = device.create_stream();
  Buffer memory = device.allocate(f32, {1536});
};

TEST_CASE_METHOD(Pool, "an output that overlaps an input is refused", "[device]") {
  const TensorView x = rows(0, 384);
  for (const TensorView& y : {x, rows(4, 384), rows(124, 384), rows(128, 256)}) {
    CHECK_CONTAINS(refusal(increment(false), x, y), "operand 'y' is written, and overlaps 'x'");
  }
  CHECK(memory.read() == counting(1536));
}

TEST_CASE_METHOD(Pool, "views that interleave pass, and are checked again when they move",
                 "[device]") {
  const Launcher launch = jit(increment(false), device);
  launch(stream, rows(0, 384), rows(128, 384));
  launch(stream, rows(128, 384), rows(256, 384));
  CHECK_THROWS_AS(launch(stream, rows(128, 384), rows(252, 384)), ArgumentError);
  CHECK(memory.read().at(3 * 384 + 256) == 3 * 384 + 2);
}

TEST_CASE_METHOD(Pool, "a kernel that allows it works in place, but not a little off", "[device]") {
  const Kernel kernel = Kernel::parse(dump(increment(true), Emit::ir));
  CHECK_CONTAINS(refusal(kernel, rows(0, 384), rows(384, 256)),
                 "the same address, shape and strides");
  CHECK_CONTAINS(refusal(kernel, rows(0, 384), rows(0, 256)),
                 "the same address, shape and strides");
  jit(kernel, device)(stream, rows(0, 384), rows(0, 384));
  CHECK(memory.read().at(384) == 385);
}

TEST_CASE("a promise about a view holds only if the operand has no other use") {
  const auto allowed = [](bool reads_more) {
    const Kernel kernel = record("part", [&] {
      const Ref x = input("x", f32, {2, 128});
      const Ref y = output("y", f32, {2, 128});
      const Axis row = grid_axis("row", 2);
      const Ref own = x[row];
      allow_in_place(y, own);
      y[row].store(reads_more ? own.load() + x[0].load() : own.load());
    });
    return kernel.signature().operands[1].in_place_with;
  };
  CHECK(allowed(false) == std::vector{0});
  CHECK(allowed(true).empty());
  CHECK_THROWS_AS(
      record("wrong", [] { allow_in_place(input("x", f32, {1}), output("y", f32, {1})); }),
      KernelError);
}

TEST_CASE_METHOD(Pool, "ranks on one device cannot write the same memory", "[device]") {
  const Mesh mesh = Mesh::split(device, 2);
  const MeshInstance launch = jit(increment(false), mesh);
  const std::vector x(2, rows(0, 384));
  launch(x, std::vector{rows(128, 384), rows(256, 384)});
  CHECK_CONTAINS(message_of<ArgumentError>([&] { launch(x, std::vector(2, rows(128, 384))); }),
                 "overlaps 'y' of increment on rank 1");
  mesh.synchronize();
}

TEST_CASE_METHOD(Pool, "a view that runs past its allocation is refused", "[device]") {
  CHECK_CONTAINS(refusal(increment(false), rows(260, 384), rows(128, 384)),
                 "operand 'x' takes 5120 bytes from");
  TensorView read_only = rows(128, 384);
  read_only.read_only = true;
  CHECK_CONTAINS(refusal(increment(false), rows(0, 384), read_only), "read-only");
  jit(increment(false), device)(stream, read_only, rows(0, 384));
}

TEST_CASE_METHOD(Pool, "a 4-bit output needs the whole word of its last element", "[device]") {
  const Kernel fill =
      record("fill", [] { output("y", u4, {extent("n")})[slice(0, 128)].store(1); });
  const Buffer bytes = device.allocate(u8, {6});
  jit(fill, device)(stream, TensorView{bytes.view().address, u4, {8}});
  CHECK_CONTAINS(refusal(fill, TensorView{bytes.view().address, u4, {9}}), "takes 8 bytes from");
}

TEST_CASE_METHOD(Pool, "a collective refuses memory that its device cannot use", "[device]") {
  const Mesh mesh({device});
  const std::vector<float> on_host(128);
  const auto refusal = [&](DeviceAddress source) {
    const TensorView from{source, f32, {128}};
    const TensorView to{memory.view().address, f32, {128}};
    return message_of<ArgumentError>([&] { all_gather(mesh, from, to); });
  };
  CHECK_CONTAINS(refusal(reinterpret_cast<DeviceAddress>(on_host.data())), "host pointer");
  CHECK_CONTAINS(refusal(rows(1500, 0).address), "its allocation ends after 144");
}

TEST_CASE("a matmul cannot overwrite what it multiplies") {
  const Device device = Device::emulator();
  const Buffer x = device.allocate(bf16, {64, 64});
  const Buffer w = device.allocate(bf16, {64, 64});
  const Launcher launch = jit(matmul({.m = 64, .n = 64, .k = 64}), device);
  CHECK_CONTAINS(message_of<ArgumentError>([&] { launch(device.create_stream(), x, w, x); }),
                 "operand 'out' is written, and overlaps 'a'");
}

Kernel with_residual(const MatmulProblem& problem, bool is_transposed = false) {
  return matmul(problem, [=](const OutputShape& out) {
    const Ref residual = input("residual", bf16, {out.rows, out.columns});
    return [=](const OutputPiece& x) {
      return x.sums + x.by_element(is_transposed ? residual.transposed() : residual).as(f32);
    };
  });
}

TEST_CASE("a residual that is read by element may be the output, and the checker agrees") {
  const auto [m, n] = GENERATE(std::pair(128, 128), std::pair(200, 264));
  const CompiledKernel kernel = compile(with_residual({.m = m, .n = n, .k = 64}));
  const CheckReport report = check(
      [&, m = m, n = n](const Mesh& mesh) {
        const Device& device = mesh.device(0);
        const std::array all{device.allocate(bf16, {m, 64}), device.allocate(bf16, {64, n}),
                             device.allocate(bf16, {m, n})};
        for (const Buffer& each : all) each.write(Numbers(each.element_count(), 1));
        Instance(kernel, device)(mesh.stream(0), all[0], all[1], all[2], all[2]);
        CHECK(all[2].read() == Numbers(all[2].element_count(), 65));
      },
      {.schedules = 3});
  CHECK(to_string(report).empty());
  const Kernel transposing = with_residual({.m = 128, .n = 128, .k = 64}, /*is_transposed=*/true);
  CHECK(transposing.signature().operands[2].in_place_with.empty());
}

TEST_CASE("an epilogue may index by its piece's place, whatever overhangs", "[device]") {
  const auto [m, n] = GENERATE(table<int64_t, int64_t>({{8, 8}, {136, 200}}));
  const Kernel kernel =
      matmul({.m = m, .n = n, .k = 16}, {.tile_m = 128, .tile_n = 128}, [](const OutputShape& out) {
        const Ref corners = input("corners", f32, {out.rows, out.columns});
        return [=](const OutputPiece& x) {
          return x.sums + corners[{x.rows.start.value(), x.columns.start.value()}].load();
        };
      });
  const Arrays inputs{
      {"a", Numbers(m * 16, 1)}, {"b", Numbers(16 * n, 1)}, {"corners", Numbers(m * n, 2)}};
  CHECK_SAME(run(kernel, inputs).at("out"), Numbers(m * n, 18));
}

TEST_CASE("the row kernels and attention are clean in place") {
  const auto is_clean = [](const Kernel& kernel, const Shape& shape, const auto& launch) {
    return check(
               [&](const Mesh& mesh) {
                 const Buffer x = mesh.device(0).allocate(f16, shape);
                 const Buffer other = mesh.device(0).allocate(f16, shape);
                 for (const Buffer& each : {x, other}) each.write(Numbers(x.element_count(), 1));
                 const Launcher run = jit(kernel, mesh.device(0));
                 launch(run, mesh.stream(0), x, other);
               },
               {.schedules = 2})
        .is_clean();
  };
  CHECK(is_clean(softmax({.width = 1000, .dtype = f16}), {3, 1000},
                 [](auto& run, auto& stream, auto& x, auto&) { run(stream, x, x); }));
  CHECK(is_clean(rms_norm({.width = 512, .dtype = f16}), {3, 512},
                 [](auto& run, auto& stream, auto& x, auto& other) {
                   run(stream, x, TensorView{other.view().address, f16, {512}}, x);
                 }));
  CHECK(is_clean(attention({.heads = 2, .dim = 64}), {1, 200, 2, 64},
                 [](auto& run, auto& stream, auto& q, auto& kv) { run(stream, q, kv, kv, q); }));
}

}  // namespace
}  // namespace inlay::test
