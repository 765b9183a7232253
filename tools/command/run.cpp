// `run`: launches a kernel on files or on random data, and checks the result.
#include <algorithm>
#include <cstdio>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "inlay/runtime/instance.h"
#include "inlay/tools/command/checker.h"
#include "inlay/tools/command/commands.h"
#include "inlay/tools/command/files.h"
#include "inlay/tools/command/npy.h"

namespace inlay::command {
namespace {

// Admits a 2048^3 matmul, which is 64 times the work of the 512^3 that takes about a second.
constexpr int64_t most_emulated_elements = int64_t{1} << 24;

struct Placement {
  Mesh mesh;
  int sm_count;  ///< For each rank.
  std::string description;
};

Placement place_on_gpus(const Device& first, int ranks, int sms) {
  const std::vector<int> ordinals = Device::hopper_ordinals();
  const bool one_each = std::ssize(ordinals) >= ranks;
  std::vector<Device> devices(ranks, first);
  for (int rank = 1; one_each && rank < ranks; ++rank) devices[rank] = Device::cuda(ordinals[rank]);
  const Mesh mesh(devices);
  const char* sharing = one_each ? ", a GPU for each rank" : ", shared by the ranks";
  return {mesh, sms > 0 ? sms : mesh.sm_count(), first.info().name + (ranks > 1 ? sharing : "")};
}

Placement place(const RunOptions& options, int ranks, int sms) {
  std::string reason;
  if (options.device != "emulator") {
    std::optional<Device> gpu;
    try {
      gpu = first_gpu();
    } catch (const DeviceError& error) {
      if (options.device == "cuda") throw;
      reason = fmt::format(", as no Hopper GPU can be used ({})", error.what());
    }
    if (gpu) return place_on_gpus(*gpu, ranks, sms);
  }
  EmulatorOptions emulator{.seed = options.seed};
  if (sms > 0) emulator.sm_count = sms;
  return {Mesh::emulated(ranks, emulator), emulator.sm_count, "emulator" + reason};
}

void check_size_for_emulator(const Binding& binding) {
  int64_t elements = 0;
  for (const BoundOperand& operand : binding.operands) {
    const int64_t own = element_count({operand.footprint(), binding.parameters.ranks()});
    elements = element_count({elements + own});
  }
  if (elements <= most_emulated_elements) return;
  throw ResourceError(
      fmt::format("the operands have {} elements, and the command emulates at most {}; give "
                  "smaller sizes (a few hundred a side take seconds), or run on a Hopper GPU",
                  elements, most_emulated_elements),
      elements, most_emulated_elements);
}

// `kind` is input or output; an in-out operand counts as both.
const OperandSpec& operand_for_file(const Job& job, const std::string& name, OperandKind kind) {
  std::vector<std::string_view> candidates;
  for (const OperandSpec& operand : job.kernel.signature().operands) {
    if (operand.kind != kind && operand.kind != OperandKind::in_out) continue;
    if (operand.name == name) return operand;
    candidates.emplace_back(operand.name);
  }
  throw ArgumentError(
      fmt::format("{} has no {} '{}'; it has {}", job.description.name,
                  kind == OperandKind::input ? "input" : "output", name,
                  candidates.empty() ? "none" : fmt::to_string(fmt::join(candidates, ", "))));
}

std::map<std::string, OutputFile> open_outputs(const std::vector<std::string>& words) {
  std::map<std::string, OutputFile> files;
  for (const auto& [name, path] : parse_settings(words, "--out NAME=FILE.npy")) {
    const OutputFile file(path);
    for (const auto& [other_name, other] : files) {
      if (!file.replaces_same_file_as(other)) continue;
      throw ArgumentError(fmt::format("{} and {} cannot both go to {}", other_name, name, path));
    }
    files.emplace(name, file);
  }
  return files;
}

struct Outcome {
  Verdict verdict{};
  std::vector<Output> outputs{};
};

// Where `debug_print` goes.
struct KernelLines {
  std::FILE* file = stdout;
  bool is_muted = false;

  void print(std::string_view line) const {
    if (is_muted) return;
    fmt::print(file, "{}\n", line);
    std::fflush(file);
  }
};

// Launches go in pairs with nothing between the two, so that a rank can run ahead into the next.
Outcome launch_and_check(const Job& job, const Binding& binding, const Mesh& mesh,
                         const MeshInstance& instance, const HostArrays& from_files, int launches,
                         uint64_t seed, KernelLines& lines) {
  std::vector<OperandSet> sets;
  while (std::ssize(sets) < std::min(launches, 2)) sets.emplace_back(binding, mesh);

  Outcome outcome;
  for (int done = 0; done < launches;) {
    std::vector<HostArrays> inputs;
    for (int i = 0; i < std::min(launches - done, 2); ++i) {
      inputs.push_back(make_inputs(binding, seed + done + i, from_files));
      sets[i].write_inputs(inputs[i]);
      sets[i].reset_outputs(inputs[i], poison);
    }
    for (size_t i = 0; i < inputs.size(); ++i) instance.launch(sets[i].arguments_by_rank());
    for (size_t i = 0; i < inputs.size(); ++i, ++done) {
      outcome.outputs = sets[i].read_outputs();
      const Checker checker(job.description, binding, inputs[i], seed + done);
      outcome.verdict = checker.check(outcome.outputs, [&](std::byte filler) {
        sets[i].reset_outputs(inputs[i], filler);
        // The user did not ask for this launch, so its lines would only puzzle.
        lines.is_muted = true;
        instance.launch(sets[i].arguments_by_rank());
        std::vector<Output> outputs = sets[i].read_outputs();
        lines.is_muted = false;
        return outputs;
      });
      if (!outcome.verdict.is_wrong) continue;
      if (launches > 1)
        outcome.verdict.text += fmt::format(" (launch {} of {})", done + 1, launches);
      return outcome;
    }
  }
  if (launches > 1) outcome.verdict.text += fmt::format(", in each of {} launches", launches);
  return outcome;
}

}  // namespace

ExitStatus run(const KernelChoice& choice, const RunOptions& options) {
  const Settings given = parse_settings(choice.parameters);
  const std::map<std::string, OutputFile> output_files = open_outputs(options.outputs);
  std::map<std::string, NpyArray> input_files;
  Shapes shapes;
  for (const auto& [name, path] : parse_settings(options.inputs, "--in NAME=FILE.npy")) {
    shapes[name] = input_files.try_emplace(name, read_file(path), path).first->second.shape();
  }

  const Job job = make_job(find_kernel(choice.kernel), given, choice.ranks, shapes);
  for (const auto& [name, file] : output_files) operand_for_file(job, name, OperandKind::output);
  HostArrays from_files;
  for (const auto& [name, file] : input_files) {
    from_files.emplace(name,
                       file.convert_to(operand_for_file(job, name, OperandKind::input).dtype));
  }
  input_files.clear();

  const int ranks = job.parameters.ranks();
  const auto [mesh, sm_count, where] =
      place(options, ranks, options.sms.value_or(job.description.sms));
  const Binding binding = bind_operands(job, sm_count, shapes);
  if (mesh.device(0).info().kind == DeviceKind::emulator) check_size_for_emulator(binding);

  const bool stdout_is_taken = std::ranges::any_of(
      output_files, [](const auto& entry) { return entry.second.is_standard_output(); });
  std::FILE* report = stdout_is_taken ? stderr : stdout;
  KernelLines lines{report};
  const MeshInstance instance(compile(job.kernel), mesh,
                              {.sm_count = sm_count,
                               .largest_extents = binding.extents,
                               .print = [&](std::string_view line) { lines.print(line); }});

  const Settings& settings = binding.parameters.settings();
  fmt::print(report, "kernel  {}{}{}\n", job.description.name, settings.empty() ? "" : " ",
             spell(settings));
  fmt::print(report, "device  {}\n", where);
  fmt::print(report, "ranks   {} of {} SM{}\n", ranks, sm_count, sm_count == 1 ? "" : "s");
  std::fflush(report);

  const auto [verdict, outputs] =
      launch_and_check(job, binding, mesh, instance, from_files,
                       options.launches.value_or(job.description.launches), options.seed, lines);
  for (const Output& output : outputs) {
    const auto file = output_files.find(output.spec.name);
    if (file == output_files.end() || output.rank.value_or(0) != 0) continue;
    file->second.write(encode_npy(output.array));
  }
  fmt::print(report, "{}  {}\n", verdict.is_wrong ? "WRONG " : "result", verdict.text);
  return verdict.is_wrong ? ExitStatus::wrong : ExitStatus::fine;
}

}  // namespace inlay::command
