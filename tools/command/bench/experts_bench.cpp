// The layer has the sizes of Qwen3-30B-A3B. Its routing is random, and made beforehand.
#include "inlay/tools/command/bench/experts_bench.h"

#include <algorithm>
#include <cmath>
#include <fmt/format.h>
#include <numeric>
#include <random>

#include "inlay/dsl/jit.h"
#include "inlay/dsl/kernels/expert_parallel/expert_parallel.h"
#include "inlay/dsl/kernels/grouped_matmul/grouped_matmul.h"
#include "inlay/dsl/math.h"
#include "inlay/tools/command/bench/host_benchmarks.h"
#include "inlay/tools/command/bench/workload.h"
#include "inlay/tools/command/placement.h"

namespace inlay::command {
namespace {

constexpr int64_t experts = 128;
constexpr int64_t top = 8;
constexpr int64_t tokens = 4096;
constexpr int64_t slots = tokens * top;
constexpr int64_t width = 2048;
constexpr int64_t hidden = 768;

Value swiglu(const OutputPiece& x) { return silu(x.sums, Precision::fast) * x.gated_sums(); }

MatmulProblem expanding(int64_t groups, int64_t rows, const Target& target) {
  return {
      .m = rows, .n = 2 * hidden, .k = width, .gated = true, .target = target, .groups = groups};
}

MatmulProblem contracting(int64_t groups, int64_t rows, const Target& target) {
  return {.m = rows, .n = width, .k = hidden, .target = target, .groups = groups};
}

// The whole layer's operands, on one GPU. Drawing each weight would take longer than the timing.
struct Layer {
  explicit Layer(const Device& gpu)
      : x(gpu.allocate(bf16, {tokens, width})),
        ids(gpu.allocate(i32, {tokens, top})),
        weights(gpu.allocate(f32, {tokens, top})),
        up(gpu.allocate(bf16, {experts, 2 * hidden, width})),
        down(gpu.allocate(bf16, {experts, width, hidden})) {
    detail::HostArray::random(bf16, {tokens, width}, 1).write_to(x);
    detail::HostArray::random(f32, {tokens, top}, 2).write_to(weights);
    const Stream stream = gpu.create_stream();
    for (const Buffer& all : {up, down}) {
      const int64_t size = all.shape()[1] * all.shape()[2];
      const auto part = [&](const Buffer& of, int64_t first) {
        return gpu.borrow_buffer({of.view().address + 2 * first, bf16, {size}});
      };
      for (int64_t expert = 0; expert < experts; ++expert)
        stream.copy(part(all, expert * size), part(x, expert * 4104));
    }
    stream.synchronize();
    std::mt19937_64 random(3);
    std::vector<double> order(experts);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t token = 0; token < tokens; ++token) {
      std::ranges::shuffle(order, random);
      choices.insert(choices.end(), order.begin(), order.begin() + top);
    }
    ids.write(choices);
  }

  Buffer x, ids, weights, up, down;
  std::vector<double> choices;
};

struct Way {
  Contender contender;
  std::vector<Buffer> out;  // For each local rank.
};

// Each local rank's share of the first dimension, on its own device.
std::vector<Buffer> share_out(const Buffer& whole, const Mesh& mesh) {
  Shape shape = whole.shape();
  shape[0] /= mesh.size();
  std::vector<Buffer> shares;
  for (const int rank : mesh.local_ranks()) {
    const Device& device = mesh.device(rank);
    const DeviceAddress first = whole.view().address + rank * (whole.byte_count() / mesh.size());
    shares.push_back(device.allocate(whole.dtype(), shape));
    mesh.stream(rank).copy(shares.back(), device.borrow_buffer({first, whole.dtype(), shape}));
  }
  return shares;
}

Way spread_over(const Mesh& mesh, const Layer& layer) {
  const int ranks = mesh.size();
  const int64_t groups = experts / ranks;
  const int64_t rows = std::min(slots, 2 * slots / ranks);
  const Routing routing{top, tokens / ranks};
  const MeshInstance dispatch =
      jit(dispatch_matmul(expanding(groups, rows, target_of(mesh)), routing, ranks, swiglu), mesh);
  const MeshInstance combine =
      jit(matmul_combine(contracting(groups, rows, target_of(mesh)), routing, ranks), mesh);
  const auto fresh = [&](DType dtype, const Shape& shape) {
    std::vector<Buffer> each;
    for (const Device& device : mesh.devices()) each.push_back(device.allocate(dtype, shape));
    return each;
  };
  const std::vector<Buffer> out = fresh(bf16, {tokens / ranks, width});
  const auto launch = [=, x = share_out(layer.x, mesh), ids = share_out(layer.ids, mesh),
                       weights = share_out(layer.weights, mesh), up = share_out(layer.up, mesh),
                       down = share_out(layer.down, mesh), h = fresh(bf16, {rows, hidden}),
                       offsets = fresh(i32, {groups + 1}), origins = fresh(i32, {rows})](size_t) {
    dispatch(x, ids, up, h, offsets, origins);
    combine(h, down, offsets, origins, ids, weights, out);
  };
  return {{mesh.streams(), launch}, out};
}

// It is spared the sort, which the host has done.
Way grouped_on(const Mesh& alone, const Layer& layer) {
  const Device& gpu = alone.devices().front();
  std::vector<double> slot_of(slots);
  std::iota(slot_of.begin(), slot_of.end(), 0);
  std::ranges::stable_sort(slot_of, {},
                           [&](double slot) { return layer.choices[static_cast<size_t>(slot)]; });
  std::vector<double> token_of = slot_of;
  for (double& each : token_of) each = std::floor(each / top);
  std::vector<double> starts(experts + 1);
  for (const double expert : layer.choices) ++starts[static_cast<size_t>(expert) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const auto upload = [&](const std::vector<double>& values) {
    const Buffer buffer = gpu.allocate(i32, {std::ssize(values)});
    buffer.write(values);
    return buffer;
  };
  MatmulProblem first = expanding(experts, slots, target_of(alone));
  first.gathers = true;
  MatmulProblem second = contracting(experts, slots, target_of(alone));
  second.scatters = second.weighted = true;
  const Buffer out = gpu.allocate(bf16, {tokens, width});
  const auto launch = [=, &layer, expand = jit(grouped_matmul(first, swiglu), alone),
                       contract = jit(grouped_matmul(second), alone),
                       combine = jit(combine_experts({top, width}), alone),
                       offsets = upload(starts), a_rows = upload(token_of),
                       out_rows = upload(slot_of), h = gpu.allocate(bf16, {slots, hidden}),
                       each = gpu.allocate(bf16, {slots, width})](size_t) {
    expand(layer.x, layer.up, offsets, a_rows, h);
    contract(h, layer.down, offsets, out_rows, layer.weights.view().reshaped({slots}), each);
    combine(each, out);
  };
  return {{alone.streams(), launch}, {out}};
}

std::vector<double> result_of(const Way& way, const Mesh& mesh) {
  way.contender.enqueue(0);
  mesh.synchronize();
  std::vector<double> all;
  for (const Buffer& part : way.out) std::ranges::copy(part.read(), std::back_inserter(all));
  return all;
}

// The two round their weighted results at different places.
void require_close(std::span<const double> given, std::span<const double> expected) {
  for (size_t first = 0; first < given.size(); first += width) {
    double errors = 0;
    double sizes = 0;
    for (size_t at = first; at < first + width; ++at) {
      errors += (given[at] - expected[at]) * (given[at] - expected[at]);
      sizes += expected[at] * expected[at];
    }
    if (errors < 1e-4 * sizes) continue;
    throw DeviceFault(fmt::format("the expert-parallel layer is wrong at token {}", first / width));
  }
}

void report(const Mesh& mesh, const std::vector<double>& times, bool json) {
  const std::string device = mesh.devices().front().info().name + describe_sharing(mesh);
  const double alone = std::min(times[1], times[2]);
  const Settings sizes{
      {"experts", std::to_string(experts)}, {"top", std::to_string(top)},
      {"tokens", std::to_string(tokens)},   {"width", std::to_string(width)},
      {"hidden", std::to_string(hidden)},   {"ranks", std::to_string(mesh.size())}};
  const std::string line =
      json ? stage_json("layer", sizes, device, times[0], {"one rank", Timing{alone}}, "experts")
                 .str()
           : fmt::format(
                 "{} experts, top {}, {} tokens, on {} ranks of {}: {:.1f} us, {:.3f}x the time of "
                 "one "
                 "rank, which takes {:.1f} us with these kernels and {:.1f} us with grouped_matmul",
                 experts, top, tokens, mesh.size(), device, times[0], times[0] / alone, times[1],
                 times[2]);
  print_once(stdout, line + '\n');
}

}  // namespace

bool divides_experts(int ranks) { return ranks >= 1 && experts % ranks == 0; }

void bench_experts(std::optional<int> ranks, const MeshOptions& options, bool json) {
  if (ranks && !divides_experts(*ranks))
    throw ArgumentError(fmt::format("the ranks have to divide the {} experts", experts));
  std::vector<Mesh> meshes;
  if (is_one_of_several()) meshes.push_back(join_processes(options));
  for (const int count : ranks ? std::vector{*ranks} : std::vector{2, 4, 8}) {
    if (!is_one_of_several()) meshes.push_back(Mesh::split(first_gpu(), count));
  }
  const Mesh alone({meshes.front().devices().front()});
  const Layer layer(alone.device(0));
  const Way grouped = grouped_on(alone, layer);
  const Way undivided = spread_over(alone, layer);
  const std::vector<double> expected = result_of(grouped, alone);
  for (const Mesh& mesh : meshes) {
    Way spread = spread_over(mesh, layer);
    const size_t first = mesh.local_ranks().front() * expected.size() / mesh.size();
    require_close(result_of(spread, mesh), std::span(expected).subspan(first));
    std::array contenders{spread.contender, undivided.contender, grouped.contender};
    for (Contender& each : contenders) {
      if (mesh.has_processes()) each.processes = mesh;
    }
    report(mesh, detail::time_on_gpu(contenders, 1, Load::bursts), json);
  }
}

}  // namespace inlay::command
