// `bench`: picks what to time, prints each result as it comes, and sums up.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fmt/format.h>
#include <set>

#include "inlay/tools/bench/compile_bench.h"
#include "inlay/tools/bench/sweep.h"
#include "inlay/tools/command/commands.h"
#include "inlay/tools/command/library_kernels.h"

namespace inlay::command {
namespace {

using Status = Measurement::Status;

void print_line(std::FILE* file, std::string_view line) {
  fmt::print(file, "{}\n", line);
  std::fflush(file);
}

Device gpu_to_time() {
  try {
    return first_gpu();
  } catch (const DeviceError& error) {
    throw DeviceError(
        fmt::format("bench needs a Hopper GPU ({}); `inlay bench compile` does not", error.what()));
  }
}

class Session {
 public:
  Session(const BenchOptions& options, const CompileOptions& compiling)
      : options_(options),
        compiling_(compiling),
        commentary_(options.json ? stderr : stdout),
        device_(gpu_to_time()) {
    print_line(commentary_,
               fmt::format("{}, {} SMs", device_.info().name, device_.info().sm_count));
  }

  void sweep(const KernelDescription& kernel, const Benchmark& benchmark,
             const std::vector<SweepGroup>& groups) {
    std::vector<double> speeds;
    for (const SweepGroup& group : groups) {
      const std::optional<Measurement> fastest = measure_group(kernel, benchmark, group);
      if (!fastest) continue;
      if (const auto speed = fastest->speed()) speeds.push_back(*speed);
      if (group.configurations.size() > 1) print_line(commentary_, "fastest: " + to_text(*fastest));
    }
    if (groups.size() < 2 || speeds.empty()) return;
    double logarithms = 0;
    for (const double speed : speeds) logarithms += std::log(speed);
    print_line(
        commentary_,
        fmt::format("{}: {:.3f}x the speed of {}, the geometric mean {}over {} of {} problems",
                    kernel.name, std::exp(logarithms / speeds.size()),
                    benchmark.baselines.front().name,
                    groups.front().configurations.size() > 1 ? "of the fastest " : "",
                    speeds.size(), groups.size()));
  }

  ExitStatus exit_status() const {
    if (seen_.contains(Status::wrong)) return ExitStatus::wrong;
    return seen_.contains(Status::timed) ? ExitStatus::fine : ExitStatus::bad_input;
  }

 private:
  std::optional<Measurement> measure_group(const KernelDescription& kernel,
                                           const Benchmark& benchmark, const SweepGroup& group) {
    std::optional<Measurement> fastest;
    const auto report = [&](const Measurement& result) {
      print_line(stdout, options_.json ? to_json(result) : to_text(result));
      seen_.insert(result.status);
      if (result.status != Status::timed) return;
      if (!fastest || result.timing.us < fastest->timing.us) fastest = result;
    };
    const auto warn = [](std::string_view text) { fmt::print(stderr, "inlay: {}\n", text); };
    measure(kernel, benchmark, group,
            {device_, time_on_gpu, options_.sustained, report, warn, compiling_});
    return fastest;
  }

  BenchOptions options_;
  CompileOptions compiling_;
  std::FILE* commentary_;
  Device device_;
  std::set<Status> seen_;
};

}  // namespace

ExitStatus bench(const KernelChoice& choice, const BenchOptions& options) {
  const Settings given = parse_settings(choice.parameters);
  if (choice.kernel == "compile") {
    if (!given.empty() || choice.ranks || options.sustained ||
        choice.compiling.watchdog != Watchdog::on) {
      throw ArgumentError("`bench compile` takes only --json");
    }
    bench_compile(options.json);
    return ExitStatus::fine;
  }

  if (choice.kernel.empty()) {
    Session session(options, choice.compiling);
    for (const KernelDescription& kernel : library_kernels()) {
      const Benchmark benchmark = benchmark_of(kernel.name);
      const std::optional<int> ranks = kernel.ranks > 1 ? choice.ranks : std::nullopt;
      session.sweep(kernel, benchmark, plan_sweep(benchmark, {}, ranks));
    }
    return session.exit_status();
  }

  const KernelDescription kernel = find_kernel(choice.kernel);
  const Benchmark benchmark = benchmark_of(choice.kernel);
  const std::vector<SweepGroup> groups = plan_sweep(benchmark, given, choice.ranks);
  Session session(options, choice.compiling);
  session.sweep(kernel, benchmark, groups);
  return session.exit_status();
}

}  // namespace inlay::command
