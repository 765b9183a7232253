#include "inlay/tools/command/bench/benchmarks.h"

#include <fmt/format.h>

#include "inlay/dsl/kernels/matmul/description.h"
#include "inlay/tools/command/bench/matmul_baselines.h"

namespace inlay::command {
namespace {

using detail::BaselineKind;

// On an H100 a copy takes a fifth longer inside a graph than outside.
Contender device_copy(const Workload& workload, const Timer&) {
  std::vector<std::pair<Buffer, Buffer>> sets;
  sets.reserve(workload.sets.size());
  const auto bytes_of = [&](size_t set, const char* operand) {
    return detail::footprint_of(workload.sets.views(set, operand).front(), workload.mesh.device(0));
  };
  for (size_t set = 0; set < workload.sets.size(); ++set)
    sets.emplace_back(bytes_of(set, "out"), bytes_of(set, "x"));
  const auto copy = [sets, &workload](size_t set) {
    workload.mesh.stream(0).copy(sets[set].first, sets[set].second);
  };
  return {workload.mesh.streams().first(1), copy, /*is_captured=*/false};
}

Settings whole_config(const Parameters& parameters) {
  return to_matmul_settings(detail::tuning_config(parameters));
}

bool never(const Parameters&) { return false; }

bool is_gathered(const Parameters& parameters) {
  return !parameters.has("partial_dtype") && is_bare_product(parameters) &&
         !parameters.flag("keeps_gathered");
}

std::vector<Baseline> baselines_of(BaselineKind kind, bool has_processes) {
  if (kind == BaselineKind::none) return {};
  if (kind == BaselineKind::device_copy) return {{"device copy", device_copy, never}};
  if (kind == BaselineKind::cublaslt) return {{"cuBLASLt", fastest_cublaslt}};
  if (kind == BaselineKind::tiled_cublaslt)
    return {{"cuBLASLt", fastest_cublaslt, is_bare_product}};
  const Baseline alone{"matmuls alone", matmuls_alone, is_gathered};
  if (has_processes) return {alone, {"NCCL and cuBLASLt", nccl_and_cublaslt}};
  if (kind == BaselineKind::all_reduce) return {alone};
  return {alone,
          {"copies and matmuls", copies_and_matmuls},
          {"cuBLASLt", fastest_cublaslt, is_gathered}};
}

}  // namespace

Benchmark benchmark_of(std::string_view kernel, bool has_processes) {
  const detail::LibraryKernel* const known = detail::library_kernel(kernel);
  if (!known) return {};
  Benchmark benchmark{*known, baselines_of(known->baseline, has_processes)};
  benchmark.collective = collective_of(kernel);
  if (std::ranges::count(known->tunable, "swap_operands") > 0)
    benchmark.implied_settings = whole_config;
  return benchmark;
}

Benchmark with_suite(Benchmark benchmark, std::string_view kernel,
                     const std::optional<std::string>& name, const Settings& given) {
  if (!name) return benchmark;
  if (!benchmark.named_suite) throw ArgumentError(fmt::format("{} takes no --suite", kernel));
  benchmark.suite = benchmark.named_suite(*name);
  for (const std::string& size : benchmark.sizes) {
    if (!given.contains(size)) continue;
    throw ArgumentError(fmt::format("--suite has sizes of its own, so give either it or {}", size));
  }
  return benchmark;
}

}  // namespace inlay::command
