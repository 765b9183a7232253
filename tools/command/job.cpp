#include "inlay/tools/command/job.h"

#include <algorithm>
#include <charconv>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ranges>

#include "inlay/dsl/kernels/library.h"
#include "inlay/dsl/tuning/tune.h"
#include "inlay/runtime/core/spelling.h"
#include "inlay/tools/command/binding.h"
#include "inlay/tools/command/bundle_reading.h"
#include "inlay/tools/command/files.h"
#include "inlay/tools/command/kernel_file.h"
#include "inlay/tools/command/kernel_path.h"

namespace inlay::command {
namespace {

std::string names_of(const std::vector<KernelDescription>& kernels) {
  return fmt::to_string(fmt::join(std::views::transform(kernels, &KernelDescription::name), ", "));
}

KernelDescription describe_dumped_kernel(const std::string& path) {
  const Kernel kernel = Kernel::parse(read_file(path), path);
  return {.name = kernel.name(),
          .build = [kernel] { return Kernel(kernel); },
          .ranks = kernel.signature().ranks};
}

// The declared parameters, and the extents and scalars, which need no declaration.
std::vector<std::string> parameter_names(const Job& job) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  };
  for (const ParameterSpec& parameter : job.description.parameters) add(parameter.name);
  for (const std::string& name : job.description.tunable) add(name);
  for (const ExtentSpec& extent : job.kernel.signature().extents) add(extent.name);
  for (const OperandSpec& operand : job.kernel.signature().operands) {
    if (operand.kind == OperandKind::scalar) add(operand.name);
  }
  return names;
}

void check_request(const Job& job) {
  const std::vector<std::string> known = parameter_names(job);
  for (const auto& [name, value] : job.given) {
    if (std::ranges::count(known, name) > 0) continue;
    throw ArgumentError(
        fmt::format("{} has no parameter '{}'; it has {}", job.description.name, name,
                    known.empty() ? "none" : fmt::to_string(fmt::join(known, ", "))));
  }
  const int written_for = job.kernel.signature().ranks;
  if (written_for != job.parameters.ranks()) {
    throw ArgumentError(fmt::format("{} is written for --ranks {}, not {}", job.description.name,
                                    written_for, job.parameters.ranks()));
  }
}

template <typename Number>
std::optional<std::string> respelled(const std::string& text) {
  Number number{};
  const auto [stop, status] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (status != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return fmt::to_string(number);
}

// 04096 is 4096, and 1e-6 is 0.000001.
std::string canonical(const std::string& value) {
  const bool is_real = value.find_first_of(".eE") != std::string::npos;
  return (is_real ? respelled<double>(value) : respelled<int64_t>(value)).value_or(value);
}

Job without_variants(Job job) {
  job.description.variants = {};
  if (!std::exchange(job.variants, {}).empty())
    job.kernel = job.kernel.recorded().with_variants({});
  return job;
}

Job with_variants(Job job, std::vector<Job> variants) {
  std::vector<Kernel> kernels;
  kernels.reserve(variants.size());
  for (const Job& variant : variants) kernels.push_back(variant.kernel.recorded());
  if (!variants.empty()) job.kernel = job.kernel.recorded().with_variants(kernels);
  job.variants = std::move(variants);
  return job;
}

// They get what was inferred for the job as if it were given.
std::vector<Job> described_variants(const Job& job) {
  if (!job.description.variants) return {};
  Settings inherited = job.parameters.settings();
  for (const std::string& name : job.description.tunable) {
    if (!job.given.contains(name)) inherited.erase(name);
  }
  const KernelDescription plain = without_variants(job).description;
  std::vector<Job> variants;
  for (const Settings& changes : job.description.variants(job.parameters)) {
    variants.push_back(make_job(plain, overridden(inherited, changes), job.parameters.ranks(), {},
                                job.parameters.target()));
  }
  return variants;
}

}  // namespace

std::vector<KernelDescription> library_descriptions() {
  const std::vector<detail::LibraryKernel>& kernels = detail::library_kernels();
  return {kernels.begin(), kernels.end()};
}

std::vector<KernelDescription> find_kernels(const std::string& kernel) {
  if (is_bundle(kernel)) {
    matching_entries(kernel, {});  // It says so if the file is no bundle after all.
    throw ArgumentError(std::string(bundle_has_no_source));
  }
  const std::optional<KernelPath> path = parse_kernel_path(kernel);
  std::vector<KernelDescription> all = !path ? library_descriptions()
                                       : path->is_ir
                                           ? std::vector{describe_dumped_kernel(path->file)}
                                           : load_kernel_file(path->file);
  if (path && !path->name) return all;

  const std::string& name = path ? *path->name : kernel;
  const auto chosen = std::ranges::find(all, name, &KernelDescription::name);
  if (chosen != all.end()) return {*chosen};
  if (path) {
    throw ArgumentError(
        fmt::format("{} has no kernel '{}'; it has {}", path->file, name, names_of(all)));
  }
  throw ArgumentError(
      fmt::format("there is no kernel '{}'; give one of {}, or FILE.cpp, FILE.mlir or a bundle",
                  name, names_of(all)));
}

KernelDescription find_kernel(const std::string& kernel) {
  const std::vector<KernelDescription> all = find_kernels(kernel);
  if (all.size() > 1) {
    throw ArgumentError(fmt::format("{0} has the kernels {1}; pick one, as in {0}:{2}", kernel,
                                    names_of(all), all.front().name));
  }
  return all.front();
}

std::string spell_configuration(const Settings& configuration) {
  return configuration.empty() ? "the defaults" : to_string(configuration);
}

bool are_alike(const std::string& value, const std::string& other) {
  using detail::lower_case, detail::read_dtype, detail::read_flag;
  return lower_case(canonical(value)) == lower_case(canonical(other)) ||
         (read_flag(value) && read_flag(value) == read_flag(other)) ||
         (read_dtype(value) && read_dtype(value) == read_dtype(other));
}

Parameters parameters_with_defaults(const KernelDescription& description, const Settings& given,
                                    std::optional<int> ranks, const Target& target) {
  if (description.ranks < 1 || description.launches < 1 || description.sms < 0) {
    throw ArgumentError(fmt::format(
        "{} needs .ranks and .launches of at least 1 and .sms of at least 0, not {}, {} and {}",
        description.name, description.ranks, description.launches, description.sms));
  }
  Settings settings = given;
  for (const ParameterSpec& parameter : description.parameters) {
    if (!parameter.default_value.empty()) settings.emplace(parameter.name, parameter.default_value);
  }
  const int rank_count = ranks.value_or(description.ranks);
  if (description.derive)
    settings.merge(description.derive(Parameters(settings, rank_count, target)));
  return Parameters(std::move(settings), rank_count, target);
}

Job make_job(const KernelDescription& description, const Settings& given, std::optional<int> ranks,
             const Shapes& input_shapes, const Target& target) {
  Parameters parameters = parameters_with_defaults(description, given, ranks, target);
  if (description.infer && !input_shapes.empty()) {
    Settings settings = given;
    settings.merge(description.infer(input_shapes, parameters));
    parameters = parameters_with_defaults(description, settings, ranks, target);
  }
  std::optional<Kernel> kernel;
  // Keys, bundles and references compare values as text.
  Settings settings =
      detail::respelled_by([&] { kernel = description.build(parameters); }, parameters.settings());
  // A kernel with a fixed number of ranks need not declare it as well.
  parameters = Parameters(std::move(settings), ranks.value_or(kernel->signature().ranks), target);
  Job job{description, given, parameters, *kernel};
  check_request(job);
  return with_variants(job, described_variants(job));
}

Job launched_variant(const Job& job, int sm_count, const Shapes& input_shapes) {
  if (job.variants.empty()) return without_variants(job);
  const size_t chosen = job.kernel.variant_for(bind_operands(job, sm_count, input_shapes).extents);
  return chosen < job.variants.size() ? job.variants[chosen] : without_variants(job);
}

Job find_job(const std::string& kernel, const Settings& given, std::optional<int> ranks,
             const Shapes& input_shapes, const Target& target) {
  if (!is_bundle(kernel)) return make_job(find_kernel(kernel), given, ranks, input_shapes, target);
  Job job = bundled_job(kernel, given, ranks);
  check_request(job);
  return job;
}

bool is_set_at_launch(const Signature& signature, std::string_view name) {
  const auto is_that_scalar = [&](const OperandSpec& operand) {
    return operand.name == name && operand.kind == OperandKind::scalar;
  };
  return std::ranges::count(signature.extents, name, &ExtentSpec::name) > 0 ||
         std::ranges::any_of(signature.operands, is_that_scalar);
}

TuningFile tuning_file_of(const KernelChoice& choice) {
  return choice.tuning_file ? TuningFile(*choice.tuning_file) : TuningFile();
}

Settings problem_of(const KernelDescription& description, const Parameters& parameters) {
  if (description.problem) return description.problem(parameters);
  Settings problem;
  for (const auto& [name, value] : parameters.settings()) problem[name] = canonical(value);
  for (const std::string& name : description.tunable) problem.erase(name);
  return problem;
}

TuningKey key_of(const Job& job, const Mesh& mesh, int sm_count, const Shapes& input_shapes) {
  const Parameters with_extents = bind_operands(job, sm_count, input_shapes).parameters;
  return tuning_key(job.description.name, problem_of(job.description, with_extents), mesh,
                    sm_count);
}

std::optional<Job> unless_stale(const Job& job, Winner winner, const Mesh& mesh,
                                const Target& target, const CompileOptions& compiling,
                                const Shapes& input_shapes) {
  const KernelDescription& kernel = job.description;
  const int ranks = job.parameters.ranks();
  Settings& tuned = winner.configuration;
  std::erase_if(tuned, [&](const auto& setting) { return job.given.contains(setting.first); });
  std::optional<Job> result;
  const auto build = [&](const Parameters& asked) {
    // The winner's own code may be of another problem with the same key.
    if (asked.settings() != tuned)
      return kernel.build(
          parameters_with_defaults(kernel, asked.settings(), ranks, asked.target()));
    for (const auto& [name, value] : tuned) {
      if (std::ranges::count(kernel.tunable, name) == 0)
        throw ArgumentError(name + " is not tunable");
    }
    result = make_job(kernel, overridden(job.given, tuned), ranks, input_shapes, asked.target());
    result->tuned = tuned;
    return result->kernel.recorded();
  };
  return is_stale(winner, build, mesh, target, compiling) ? std::nullopt : result;
}

Job with_winner(const Job& job, const KernelChoice& choice, const Mesh& mesh, int sm_count,
                const Shapes& input_shapes) {
  if (job.kernel.is_bundled()) return job;
  const Target target = target_of(mesh, sm_count);
  const auto tune = [&](const Job& plain, const Shapes& shapes) {
    const auto is_given = [&](const std::string& name) { return plain.given.contains(name); };
    if (choice.untuned || std::ranges::all_of(plain.description.tunable, is_given)) return plain;
    const std::optional<Winner> winner =
        tuning_file_of(choice).find(key_of(plain, mesh, sm_count, shapes), mesh);
    return winner ? unless_stale(plain, *winner, mesh, target, choice.compiling, shapes)
                        .value_or(plain)
                  : plain;
  };
  const Job fresh =
      target == job.parameters.target()
          ? job
          : make_job(job.description, job.given, job.parameters.ranks(), input_shapes, target);
  return change_each(fresh, [&](const Job& plain, bool is_variant) {
    return tune(plain, is_variant ? Shapes() : input_shapes);
  });
}

Job change_each(const Job& job, const std::function<Job(const Job&, bool is_variant)>& change) {
  std::vector<Job> variants;
  variants.reserve(job.variants.size());
  for (const Job& variant : job.variants) variants.push_back(change(variant, true));
  return with_variants(change(without_variants(job), false), std::move(variants));
}

}  // namespace inlay::command
