#include "inlay/tests/tools/command/profile/kernels.h"

#include <deque>
#include <random>

namespace inlay::test {

void maybe_scope(bool is_named, std::string_view name, const Body& body) {
  is_named ? named_scope(name, body) : body();
}

Kernel pipelined_matmul(bool is_named, int64_t tile_m, int64_t tile_n) {
  const auto part = [&](std::string_view name, const Body& body) {
    maybe_scope(is_named, name, body);
  };
  return record("pipelined", [&] {
    const Ref a = input("a", bf16, {4 * tile_m, 192});
    const Ref b = input("b", bf16, {192, 2 * tile_n});
    const Ref out = output("out", bf16, {4 * tile_m, 2 * tile_n});
    const Axis block = cluster_axis("block", 2);
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    const auto multiply_tiles = [&](Scope& scope) {
      const Pipeline pipeline(
          scope, warpgroup,
          {{"a stages", bf16, {2 * tile_m, 64}, 128}, {"b stages", bf16, {64, tile_n}, 128, block}},
          {.stages = 2, .delay_release = 1});
      const Ref staging = scope.shared("staging", bf16, {2, tile_m, 64}, {.swizzle = 128});
      const auto multiply_tile = [&](const Ref& sums, const Value& column) {
        const auto sources = [&](const Value& step) {
          std::vector<Ref> views;
          part("locate", [&] {
            views.push_back(a[{slice(block * 2 * tile_m, 2 * tile_m), slice(step * 64, 64)}]);
            views.push_back(b[{slice(step * 64, 64), slice(column, tile_n)}]);
          });
          return views;
        };
        pipeline.run(3, sources, [&](const Step& step) {
          part("multiply", [&] {
            wgmma(sums, step.blocks[0][slice(warpgroup * tile_m, tile_m)], step.blocks[1]);
          });
        });
        pipeline.on_compute([&] {
          const Slice rows = slice((2 * block + warpgroup) * tile_m, tile_m);
          for (int64_t first = 0; first < tile_n; first += 64) {
            part("store", [&] {
              wait_smem_to_gmem_reads();
              staging[warpgroup].store(sums[{whole, slice(first, 64)}].load().as(bf16));
              copy_smem_to_gmem(staging[warpgroup], out[{rows, slice(column + first, 64)}]);
            });
          }
        });
      };
      loop(2, [&](const Value& tile) {
        run_scoped([&](Scope& inner) {
          part("tile",
               [&] { multiply_tile(inner.accumulator(f32, {tile_m, tile_n}), tile * tile_n); });
        });
      });
    };
    part("all", [&] { run_scoped(multiply_tiles); });
  });
}

std::vector<Numbers> launch_twice(const MeshInstance& instance, const Mesh& mesh) {
  std::mt19937_64 random(1);   // NOLINT(bugprone-random-generator-seed): each call gets the same.
  std::deque<Buffer> buffers;  // Arguments point into it.
  std::vector<std::vector<Argument>> arguments(mesh.size());
  for (int rank = 0; rank < mesh.size(); ++rank) {
    for (const OperandSpec& operand : instance.kernel().signature.operands) {
      if (operand.kind == OperandKind::scratch) continue;
      Shape shape;
      for (const Expr& size : operand.shape) shape.push_back(size.evaluate({}, 0));
      const Buffer& buffer = buffers.emplace_back(mesh.device(rank).allocate(operand.dtype, shape));
      Numbers values(buffer.element_count());
      for (double& value : values) value = static_cast<double>(random() % 3);
      buffer.write(values);
      arguments[rank].emplace_back(buffer.view());
    }
  }
  instance.launch(arguments);
  instance.launch(arguments);
  mesh.synchronize();
  std::vector<Numbers> contents;
  contents.reserve(buffers.size());
  for (const Buffer& buffer : buffers) contents.push_back(buffer.read());
  return contents;
}

void check_behaves_alike(const Kernel& kernel, const CompileOptions& options) {
  INFO(kernel.name());
  const int ranks = kernel.signature().ranks;
  const auto run = [](const CompiledKernel& compiled, const Mesh& mesh) {
    const PrepareOptions preparing{.print = [](std::string_view) {}, .profile_bytes = 1 << 20};
    return launch_twice(MeshInstance(compiled, mesh, preparing), mesh);
  };
  const CompiledKernel compiled = compile(kernel, options);
  const bool are_same = run(compiled, test_mesh(ranks)) == run(compile(kernel), test_mesh(ranks));
  CHECK(are_same);
  const CheckReport report =
      check([&](const Mesh& mesh) { run(compiled, mesh); }, {.ranks = ranks, .schedules = 2});
  CHECK(to_string(report).empty());
}

std::string outline(const Profile& profile, const Profile::Track& track) {
  std::string text;
  // What is left of each open span, the track first.
  std::vector<std::pair<int64_t, int64_t>> rests{{track.begin, track.end}};
  int depth = 0;
  bool is_in_order = true;
  for (const Profile::Span& span : track.spans) {
    if (span.depth > depth) text += '(';
    if (span.depth <= depth && !text.empty()) text += std::string(depth - span.depth, ')') + ' ';
    text += profile.scopes.at(span.scope);
    depth = span.depth;
    auto& [begin, end] = rests.at(depth);
    is_in_order &= begin <= span.begin && span.begin <= span.end && span.end <= end;
    begin = span.end;
    rests.resize(depth + 1);
    rests.emplace_back(span.begin, span.end);
  }
  CHECK(is_in_order);
  return text + std::string(depth, ')');
}

}  // namespace inlay::test
