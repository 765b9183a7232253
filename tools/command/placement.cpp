#include "inlay/tools/command/placement.h"

#include <cmath>
#include <cstdlib>
#include <fmt/format.h>

#include "inlay/dsl/kernels/matmul/description.h"
#include "inlay/runtime/mesh/processes/launcher.h"
#include "inlay/tools/command/operand_set.h"

namespace inlay::command {
namespace {

Mesh mesh_of_gpus(const Device& first, int ranks) {
  const std::vector<int> ordinals = Device::hopper_ordinals();
  const bool one_each = std::ssize(ordinals) >= ranks;
  std::vector<Device> devices(ranks, first);
  for (int rank = 1; one_each && rank < ranks; ++rank) devices[rank] = Device::cuda(ordinals[rank]);
  return Mesh(devices);
}

}  // namespace

std::optional<int> ranks_to_run(const KernelChoice& choice) {
  if (!is_one_of_several()) return choice.ranks;
  const int processes = launched_process()->size;
  if (choice.ranks.value_or(processes) == processes) return processes;
  throw ArgumentError(fmt::format("--ranks is {}, but the launcher has started {} processes",
                                  *choice.ranks, processes));
}

bool starts_processes(const MeshOptions& options) {
  return options.processes && !is_one_of_several() && std::getenv("INLAY_RANK") == nullptr;
}

bool is_one_of_several() { return launched_process().value_or(LaunchedProcess{}).size > 1; }

bool is_first_process() { return launched_process().value_or(LaunchedProcess{}).rank == 0; }

void print_once(std::FILE* file, std::string_view text) {
  if (!is_first_process()) return;
  fmt::print(file, "{}", text);
  std::fflush(file);
}

std::optional<std::chrono::nanoseconds> deadline_of(const MeshOptions& options) {
  if (!options.deadline_seconds) return std::nullopt;
  const double seconds = *options.deadline_seconds;
  if (seconds >= 1e-6 && seconds <= 1e6)
    return std::chrono::nanoseconds(std::llround(seconds * 1e9));
  throw ArgumentError(fmt::format("--deadline is from 1e-6 to 1e6 seconds, not {}", seconds));
}

Mesh join_processes(const MeshOptions& options, const std::optional<Device>& device) {
  JoinOptions joining;
  joining.deadline = deadline_of(options).value_or(joining.deadline);
  return Mesh::from_environment(device, joining);
}

std::string describe_sharing(const Mesh& mesh) {
  if (mesh.size() == 1) return "";
  const DeviceInfo& info = mesh.devices().front().info();
  const bool has_processes = mesh.has_processes();
  if (info.kind == DeviceKind::emulator) return has_processes ? ", in a process for each rank" : "";
  if (2 * mesh.sm_count() <= info.sm_count) {
    return has_processes ? ", shared by the ranks' processes" : ", shared by the ranks";
  }
  return has_processes ? ", a GPU and a process for each rank" : ", a GPU for each rank";
}

Placement place(const Job& job, std::string_view device, std::optional<int> sms,
                const MeshOptions& options, uint64_t emulator_seed) {
  const int ranks = job.parameters.ranks();
  const int sm_count = sms.value_or(job.description.sms);
  std::string reason;
  bool has_gpu = device != "emulator";
  // Opening the first GPU would leave a context of every process on it.
  if (has_gpu && Device::hopper_ordinals().empty()) {
    try {
      first_gpu();
    } catch (const DeviceError& error) {
      if (device == "cuda") throw;
      reason = fmt::format(", as no Hopper GPU can be used ({})", error.what());
      has_gpu = false;
    }
  }
  if (has_gpu) {
    const Mesh mesh =
        is_one_of_several() ? join_processes(options) : mesh_of_gpus(first_gpu(), ranks);
    return {mesh, sm_count > 0 ? sm_count : mesh.sm_count(),
            mesh.devices().front().info().name + describe_sharing(mesh), /*is_emulated=*/false};
  }
  EmulatorOptions emulator{.seed = emulator_seed};
  if (sm_count > 0) emulator.sm_count = sm_count;
  const Mesh mesh = is_one_of_several() ? join_processes(options, Device::emulator(emulator))
                                        : Mesh::emulated(ranks, emulator);
  return {mesh, emulator.sm_count, "emulator" + describe_sharing(mesh) + reason,
          /*is_emulated=*/true};
}

CollectiveFactory collective_of(std::string_view kernel, const MeshOptions& options) {
  const detail::LibraryKernel* const known = detail::library_kernel(kernel);
  const detail::BaselineKind kind = known ? known->baseline : detail::BaselineKind::none;
  if (kind == detail::BaselineKind::all_gather) return CollectiveMatmul::all_gather;
  if (kind == detail::BaselineKind::reduce_scatter) return CollectiveMatmul::reduce_scatter;
  if (kind == detail::BaselineKind::all_reduce) return CollectiveMatmul::all_reduce;
  if (!options.path) return nullptr;
  throw ArgumentError(
      "--path is for all_gather_matmul, matmul_reduce_scatter and matmul_all_reduce, but not from "
      "a bundle, which has "
      "only their fused kernels");
}

bool takes_transfers(CollectiveFactory collective, const Mesh& mesh,
                     std::optional<CollectivePath> path) {
  return collective != nullptr && (path ? path == CollectivePath::transfers : !mesh.maps_peers());
}

Prepared prepare(const Job& job, CollectiveFactory collective, const Mesh& mesh,
                 CollectiveOptions options) {
  if (!takes_transfers(collective, mesh, options.path)) {
    const MeshInstance instance = job.kernel.load(mesh, options.prepare, options.compiling);
    return {[=](auto arguments) { instance.launch(arguments); }, instance.load_log(),
            collective != nullptr ? "mapped" : ""};
  }
  if (detail::has_tuning_parameters(job.parameters))
    options.config = detail::tuning_config(job.parameters);
  options.epilogue = detail::described_epilogue(job.parameters);
  const CollectiveMatmul chunked =
      collective(detail::described_problem(job.parameters), mesh, options);
  return {[=](auto arguments) { chunked.launch(arguments); }, "",
          options.path ? "transfers" : "transfers, as " + mesh.why_unmapped()};
}

}  // namespace inlay::command
