#include <fmt/format.h>

#include "inlay/compiler/cache.h"
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/setup.h"
#include "inlay/tools/command/bench/host_benchmarks.h"
#include "inlay/tools/command/bench/workload.h"

namespace inlay::command {
namespace {

constexpr int compilations = 9;
constexpr int emulations = 3;

Settings cube(const std::string& side) { return {{"m", side}, {"n", side}, {"k", side}}; }

std::vector<double> times_us(int count, const auto& action) {
  std::vector<double> times;
  while (std::ssize(times) < count) times.push_back(wall_time_us(action));
  return times;
}

void time_compiler(const KernelDescription& matmul, bool json) {
  const Settings sizes = cube("4096");
  const std::vector<double> times =
      times_us(compilations, [&] { make_job(matmul, sizes, {}).kernel.compiled(); });
  const double megabytes = peak_resident_megabytes();
  if (json) {
    JsonObject object = stage_json("compile", sizes, "host", detail::median(times));
    fmt::print("{}\n", object.number("first_us", times.front()).number("peak_mb", megabytes).str());
  } else {
    fmt::print(
        "matmul {}, recording to PTX: first {:.1f} ms, median {:.1f} ms, peak memory {:.0f} MB\n",
        to_string(sizes), times.front() / 1e3, detail::median(times) / 1e3, megabytes);
  }
}

// The default 4096^3 matmul, recorded again and again in one kernel.
Kernel repeated_matmul(int copies) {
  const MatmulProblem problem{.m = 4096, .n = 4096, .k = 4096};
  const detail::MatmulTiling tiling(problem, detail::simplest_config(problem));
  return record("repeated_matmul", [&] {
    const detail::MatmulOperands x(tiling);
    const parts::Tiling axes = detail::declare_axes(tiling);
    for (int copy = 0; copy < copies; ++copy) detail::multiply(tiling, axes, x);
  });
}

// Stored IR has an op on each line that gives a place, and the places' definitions after them.
int64_t count_operations(const Kernel& kernel) {
  const std::string text = dump(kernel, Emit::ir);
  int64_t count = 0;
  for (size_t at = 0; (at = text.find(" loc(#loc", at + 1)) != std::string::npos;) ++count;
  return count;
}

// The sizes go up, so each one's peak is its own.
void time_scaling(bool json) {
  for (const int copies : {1, 4, 13}) {
    const double time =
        detail::median(times_us(compilations, [&] { compile(repeated_matmul(copies)); }));
    const double megabytes = peak_resident_megabytes();
    const int64_t operations = count_operations(repeated_matmul(copies));
    if (json) {
      JsonObject object = stage_json("scale", {{"copies", std::to_string(copies)}}, "host", time);
      fmt::print("{}\n", object.number("operations", static_cast<double>(operations))
                             .number("peak_mb", megabytes)
                             .str());
    } else {
      fmt::print("{} of it in one kernel, {} operations: median {:.1f} ms, peak memory {:.0f} MB\n",
                 copies, operations, time / 1e3, megabytes);
    }
  }
}

Kernel unrolled(int64_t copies, bool has_loops) {
  return record("unrolled", [&] {
    const Ref x = input("x", f32, {extent("rows"), 128});
    const Ref y = output("y", f32, {extent("out_rows"), 128});
    const Value trips = scalar("trips", i64);
    const auto add = [&](const auto& row) { y[row].store(x[row].load() + 1); };
    for (int64_t copy = 0; copy < copies; ++copy) {
      has_loops ? loop(trips, [&](const Value& trip) { add(trip + copy); }) : add(copy);
    }
  });
}

void time_unrolled(bool json) {
  for (const auto& [what, copies] : {std::pair<std::string, int>{"stores", 1000},
                                     {"loops", 300},
                                     {"stores", 10'000},
                                     {"loops", 3000}}) {
    const double time = wall_time_us([&] { compile(unrolled(copies, what == "loops")); });
    const double megabytes = peak_resident_megabytes();
    if (json) {
      JsonObject object = stage_json("unrolled", {{what, std::to_string(copies)}}, "host", time);
      fmt::print("{}\n", object.number("peak_mb", megabytes).str());
    } else {
      fmt::print("{} unrolled {}: {:.0f} ms, peak memory {:.0f} MB\n", copies, what, time / 1e3,
                 megabytes);
    }
  }
}

void time_emulator(const KernelDescription& matmul, bool json) {
  const Settings sizes = cube("512");
  const Job job = make_job(matmul, sizes, {});
  const Workload workload(job, Mesh::emulated(1));
  const MeshInstance instance(job.kernel.compiled(), workload.mesh);
  const auto launch = [&](size_t set) {
    instance.launch(workload.sets[set]);
    workload.mesh.synchronize();
  };
  const Contender emulated{workload.mesh.streams(), launch};
  const Verdict verdict = workload.check(emulated, workload.run(emulated));
  if (verdict.is_wrong) throw DeviceFault("the emulated matmul is wrong: " + verdict.text);

  const double time = detail::median(times_us(emulations, [&] { launch(0); }));
  if (json) {
    fmt::print("{}\n", stage_json("emulate", sizes, "emulator", time).str());
  } else {
    fmt::print("matmul {}, emulated: median {:.1f} ms\n", to_string(sizes), time / 1e3);
  }
}

}  // namespace

void bench_compile(bool json) {
  set_cache_options({.mode = CacheMode::off});
  const KernelDescription matmul = find_kernel("matmul");
  time_compiler(matmul, json);
  time_scaling(json);
  time_unrolled(json);
  time_emulator(matmul, json);
}

}  // namespace inlay::command
