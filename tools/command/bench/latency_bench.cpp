#include <cstdlib>
#include <fmt/format.h>

#include "inlay/compiler/cache.h"
#include "inlay/dsl/jit.h"
#include "inlay/dsl/kernels/matmul/description.h"
#include "inlay/tools/command/bench/host_benchmarks.h"
#include "inlay/tools/command/bench/workload.h"
#include "inlay/tools/command/files.h"

namespace inlay::command {
namespace {

std::vector<Settings> latency_problems() {
  using detail::matmul_shape;
  Settings any_rows = matmul_shape(100, 4096, 4096, "nk");
  any_rows["dynamic_m"] = "true";
  return {matmul_shape(4096, 4096, 4096, "kn"), matmul_shape(2048, 6144, 4096, "kn"),
          matmul_shape(1024, 4096, 2048, "kn"), matmul_shape(3072, 2048, 5120, "kn"),
          matmul_shape(512, 8192, 1024, "kn"),  any_rows};
}

struct Latency {
  double to_code_us = 0;  ///< Cold, until there is PTX; from the disk, until there is a kernel.
  std::optional<double> to_result_us{};
  std::optional<std::string_view> assembler{};
};

void check(const Workload& workload, const Launcher& launcher) {
  const Contender again{workload.mesh.streams(), [&](size_t set) {
                          launcher.launch(workload.mesh.stream(0), workload.sets[set].front());
                        }};
  const Verdict verdict = workload.check(again, workload.first_set.read_outputs());
  if (verdict.is_wrong) throw DeviceFault("the first result is wrong: " + verdict.text);
}

// Its operands are on the device beforehand, as an engine's are.
Latency first_result(const KernelDescription& kernel, const Settings& sizes,
                     const Workload* workload, bool is_cold) {
  if (workload != nullptr) workload->first_set.reset_outputs(workload->inputs);
  std::optional<Kernel> recorded;
  CompiledKernel compiled;
  Latency latency{wall_time_us([&] {
    recorded = make_job(kernel, sizes, {}).kernel.recorded();
    const bool wants_ptx = is_cold || workload == nullptr;
    compiled = wants_ptx ? compile(*recorded) : compile(*recorded, workload->mesh.device(0));
  })};
  if (workload == nullptr) return latency;
  const Device& gpu = workload->mesh.device(0);
  const Stream& stream = workload->mesh.stream(0);
  const std::vector<Argument> arguments = workload->sets[0].front();
  std::optional<Launcher> launcher;
  latency.to_result_us = latency.to_code_us + wall_time_us([&] {
                           launcher =
                               is_cold ? jit(*recorded, gpu) : Launcher(std::move(compiled), gpu);
                           launcher->launch(stream, arguments);
                           stream.synchronize();
                         });
  const CompiledKernel& loaded = launcher->kernel();
  const bool took_binary = !loaded.cubin.empty() && launcher->load_log() == loaded.assembler_log;
  latency.assembler = took_binary ? "ptxas" : "the driver";
  check(*workload, *launcher);
  return latency;
}

void report(const Settings& sizes, std::string_view device, bool is_cold, const Latency& latency,
            bool json) {
  if (json) {
    JsonObject object = stage_json(is_cold ? "cold" : "disk", sizes, device, latency.to_result_us);
    return fmt::print(
        "{}\n",
        object.number("to_code_us", latency.to_code_us).text("assembler", latency.assembler).str());
  }
  fmt::print("matmul {}, {}: recording to {} {:.1f} ms{}\n", to_string(sizes),
             is_cold ? "cold" : "from the disk", is_cold ? "PTX" : "code", latency.to_code_us / 1e3,
             latency.to_result_us ? fmt::format(", to the first result {:.1f} ms, assembled by {}",
                                                *latency.to_result_us / 1e3, *latency.assembler)
                                  : "");
}

}  // namespace

void bench_latency(bool json) {
  // The driver reads this when it starts.
  setenv("CUDA_CACHE_DISABLE", "1", /*replace=*/1);
  const std::optional<Mesh> gpu =
      Device::hopper_ordinals().empty() ? std::nullopt : std::optional(Mesh({first_gpu()}));
  const std::string device = gpu ? gpu->device(0).info().name : "host";
  fmt::print(json ? stderr : stdout, "{}\n",
             gpu ? device : "There is no Hopper GPU, so nothing is launched");

  const auto workload_for = [&](const KernelDescription& kernel, const Settings& sizes) {
    return gpu ? std::make_unique<Workload>(make_job(kernel, sizes, {}), *gpu) : nullptr;
  };
  set_cache_options({.mode = CacheMode::off});
  const KernelDescription other = find_kernel("rms_norm");
  first_result(other, {}, workload_for(other, {}).get(), /*is_cold=*/true);

  const KernelDescription matmul = find_kernel("matmul");
  for (const Settings& sizes : latency_problems()) {
    const std::unique_ptr<Workload> workload = workload_for(matmul, sizes);
    const TemporaryFolder folder;
    for (const bool is_cold : {true, false}) {
      // A size of 0 empties the memory.
      set_cache_options({.folder = folder.path(), .memory_bytes = 0});
      set_cache_options(
          {.mode = is_cold ? CacheMode::on : CacheMode::only, .folder = folder.path()});
      report(sizes, device, is_cold, first_result(matmul, sizes, workload.get(), is_cold), json);
    }
  }
}

}  // namespace inlay::command
