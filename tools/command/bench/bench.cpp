// `bench`: picks what to time, prints each result as it comes, and sums up.
#include <cmath>
#include <cstdio>
#include <fmt/format.h>
#include <map>
#include <set>

#include "inlay/tools/command/bench/experts_bench.h"
#include "inlay/tools/command/bench/host_benchmarks.h"
#include "inlay/tools/command/bench/sweep.h"

namespace inlay::command {
namespace {

using Status = Measurement::Status;

void require_gpu() {
  try {
    if (Device::hopper_ordinals().empty()) first_gpu();
  } catch (const DeviceError& error) {
    throw DeviceError(
        fmt::format("bench needs a Hopper GPU ({}); `inlay bench compile` does not", error.what()));
  }
}

struct Sweep {
  KernelDescription kernel;
  Benchmark benchmark;
  std::vector<SweepGroup> groups;
};

std::string describe_mean(const Sweep& sweep, const std::vector<double>& speeds) {
  double logarithms = 0;
  for (const double speed : speeds) logarithms += std::log(speed);
  return fmt::format("{}: {:.3f}x the speed of {}, the geometric mean {}over {} of {} problems\n",
                     sweep.kernel.name, std::exp(logarithms / speeds.size()),
                     sweep.benchmark.baselines.front().name,
                     sweep.groups.front().configurations.size() > 1 ? "of the fastest " : "",
                     speeds.size(), sweep.groups.size());
}

ExitStatus run_sweeps(const std::vector<Sweep>& sweeps, const KernelChoice& choice,
                      const BenchOptions& options) {
  const CollectiveOptions preparing{.path = options.path,
                                    .prepare = {.deadline = deadline_of(options)},
                                    .compiling = choice.compiling};
  require_gpu();
  std::optional<Mesh> processes;
  if (is_one_of_several()) processes = join_processes(options);
  const Device device = processes ? processes->devices().front() : first_gpu();
  std::FILE* commentary = options.json ? stderr : stdout;
  print_once(commentary, fmt::format("{}, {} SMs{}\n", device.info().name, device.info().sm_count,
                                     processes ? describe_sharing(*processes) : ""));

  std::set<Status> seen;
  const auto warn = [](std::string_view text) { fmt::print(stderr, "inlay: {}\n", text); };
  for (const Sweep& sweep : sweeps) {
    std::vector<double> speeds;
    for (const SweepGroup& group : sweep.groups) {
      std::optional<Measurement> fastest;
      const auto report = [&](const Measurement& result) {
        print_once(stdout, (options.json ? to_json(result) : to_text(result)) + '\n');
        seen.insert(result.status);
        if (result.status != Status::timed) return;
        if (!fastest || result.timing.us < fastest->timing.us) fastest = result;
      };
      measure(sweep.kernel, sweep.benchmark, group,
              {device, detail::time_on_gpu, options.sustained, report, warn, preparing, processes,
               choice});
      if (!fastest) continue;
      if (const auto speed = fastest->speed()) speeds.push_back(*speed);
      if (group.configurations.size() > 1)
        print_once(commentary, "fastest: " + to_text(*fastest) + '\n');
    }
    if (sweep.groups.size() > 1 && !speeds.empty())
      print_once(commentary, describe_mean(sweep, speeds));
  }
  if (!is_first_process()) return ExitStatus::fine;
  if (seen.contains(Status::wrong)) return ExitStatus::wrong;
  return seen.contains(Status::timed) ? ExitStatus::fine : ExitStatus::bad_input;
}

}  // namespace

ExitStatus bench(const KernelChoice& choice, const BenchOptions& options) {
  const Settings given = parse_settings(choice.parameters);
  const std::map<std::string, void (*)(bool)> of_the_host{{"compile", bench_compile},
                                                          {"latency", bench_latency},
                                                          {"launch", bench_launch},
                                                          {"memory", bench_memory}};
  if (const auto found = of_the_host.find(choice.kernel); found != of_the_host.end()) {
    if (!given.empty() || choice.ranks || options.sustained || options.processes || options.path ||
        options.deadline_seconds || options.suite || choice.compiling.overlap_launches ||
        choice.compiling.watchdog != Watchdog::on) {
      throw ArgumentError(fmt::format("`bench {}` takes only --json", choice.kernel));
    }
    if (choice.kernel == "launch") require_gpu();
    found->second(options.json);
    return ExitStatus::fine;
  }

  const std::optional<int> ranks = ranks_to_run(choice);
  const bool wants_processes = options.processes || is_one_of_several();
  if (wants_processes && !ranks) throw ArgumentError("bench --processes needs --ranks");
  const bool is_layer = choice.kernel == "experts";
  std::vector<Sweep> sweeps;
  if (is_layer) {
    if (!given.empty() || options.sustained || options.path || options.suite)
      throw ArgumentError("`bench experts` takes only --ranks, --processes, --deadline and --json");
    require_gpu();
  } else if (!choice.kernel.empty()) {
    collective_of(choice.kernel, options);
    const Benchmark benchmark = with_suite(benchmark_of(choice.kernel, is_one_of_several()),
                                           choice.kernel, options.suite, given);
    sweeps.push_back({find_kernel(choice.kernel), benchmark, plan_sweep(benchmark, given, ranks)});
  } else {
    if (options.suite) throw ArgumentError("only matmul takes --suite");
    for (const KernelDescription& kernel : detail::library_kernels()) {
      const bool is_collective = kernel.ranks > 1;
      if (wants_processes && !is_collective) continue;
      const Benchmark benchmark = benchmark_of(kernel.name, is_one_of_several());
      sweeps.push_back(
          {kernel, benchmark, plan_sweep(benchmark, {}, is_collective ? ranks : std::nullopt)});
    }
  }
  if (starts_processes(options)) return start_processes(*ranks, options.command_line);
  const ExitStatus status = is_layer ? ExitStatus::fine : run_sweeps(sweeps, choice, options);
  if (is_layer || (choice.kernel.empty() && wants_processes && divides_experts(*ranks)))
    bench_experts(ranks, options, options.json);
  return status;
}

}  // namespace inlay::command
