#include "inlay/dsl/kernels/matmul/description.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <fmt/format.h>
#include <numeric>
#include <random>

#include "inlay/dsl/kernels/matmul/named_epilogues.h"
#include "inlay/dsl/kernels/matmul/setup.h"
#include "inlay/dsl/kernels/matmul/variants.h"

namespace inlay::detail {
namespace {

bool has_epilogue(const Parameters& parameters) {
  return epilogue_of(parameters).make(bf16).has_value();
}

// A dynamic size is tuned at the value that is given, and the tuned configuration serves all.
Settings tuned_problem(const Parameters& parameters) {
  Settings settings = problem_settings(described_problem(parameters));
  // The one gated epilogue is not named, so that C++ finds its tuned configuration for any other.
  const NamedEpilogue& epilogue = epilogue_of(parameters);
  if (has_epilogue(parameters) && !epilogue.is_gated) settings["epilogue"] = epilogue.name;
  return settings;
}

std::vector<Settings> described_space(const Parameters& parameters, bool is_collective) {
  MatmulProblem problem = described_problem(parameters);
  problem.max_m.reset();
  if (problem.batch) problem.batch = parameters.integer("batch");
  problem.m = parameters.integer("m");
  problem.n = parameters.integer("n");
  problem.k = parameters.integer("k");
  Settings pinned;
  for (const ParameterSpec& field : config_parameters()) {
    if (parameters.has(field.name)) pinned[field.name] = parameters.text(field.name);
  }
  if (parameters.has("norm")) return all_reduce_space(problem, parameters.ranks(), pinned);
  return is_collective ? collective_matmul_space(problem, parameters.ranks(), pinned)
                       : matmul_space(problem, pinned);
}

Kernel build_described(std::string_view name, const Parameters& parameters) {
  return build_matmul(name, described_problem(parameters), tuning_config(parameters),
                      described_epilogue(parameters));
}

// A configuration that is given serves every m. Each variant is tuned at its largest.
std::vector<Settings> described_variants(const Parameters& parameters) {
  std::vector<Settings> variants;
  if (has_tuning_parameters(parameters)) return variants;
  for (const MatmulProblem& each :
       variant_problems(described_problem(parameters), has_epilogue(parameters))) {
    const std::string rows = std::to_string(*each.max_m);
    variants.push_back({{"max_m", rows}, {"m", rows}});
  }
  return variants;
}

// Each row's group is drawn evenly, so the groups are ragged.
std::vector<double> generate_routing(std::string_view input, const Parameters& parameters,
                                     uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<double> values;
  if (input == "offsets") {
    const int64_t groups = parameters.integer("groups");
    values.resize(groups + 1);
    for (int64_t left = parameters.integer("m"); left > 0; --left) ++values[1 + random() % groups];
    std::partial_sum(values.begin(), values.end(), values.begin());
  } else if (input == "a_rows" || input == "out_rows") {
    const int64_t rows =
        std::max<int64_t>(parameters.integer(input == "a_rows" ? "a_length" : "m"), 1);
    for (int64_t row = 0; row < parameters.integer("m"); ++row)
      values.push_back(static_cast<double>(row % rows));
    std::ranges::shuffle(values, random);
  }
  return values;
}

// A file of another rank is left for the check of its shape to refuse.
Settings infer_single_sizes(const Shapes& shapes, const Parameters& parameters) {
  Settings sizes;
  const auto shape_of = [&](const char* operand) {
    const auto file = shapes.find(operand);
    return file == shapes.end() ? Shape() : file->second;
  };
  const auto infer = [&](const char* operand, const char* stack, const char* rows,
                         const char* columns) {
    const Shape shape = shape_of(operand);
    if (shape.size() == 3 && stack != nullptr) sizes[stack] = std::to_string(shape[0]);
    if (shape.size() < 2) return;
    sizes[rows] = std::to_string(shape.end()[-2]);
    sizes[columns] = std::to_string(shape.back());
  };
  const MatmulProblem problem = matmul_problem(parameters);
  const bool is_plain = parameters.has("a_layout");
  const char* const stack = is_plain ? "batch" : "groups";
  const bool is_kn = is_plain && problem.b_layout == BLayout::kn;
  infer("b", stack, is_kn ? "k" : "n", is_kn ? "n" : "k");
  const char* const rows = problem.gathers ? "a_length" : "m";
  const bool is_km = problem.a_layout == ALayout::km;
  infer("a", is_plain ? stack : nullptr, is_km ? "k" : rows, is_km ? rows : "k");
  if (const Shape picks = shape_of("a_rows"); picks.size() == 1)
    sizes["m"] = std::to_string(picks[0]);
  if (const Shape offsets = shape_of("offsets"); offsets.size() == 1)
    sizes.emplace("groups", std::to_string(offsets[0] - 1));
  if (const Shape scales = shape_of("scales");
      !scales.empty() && scales.back() > 0 && sizes.contains("k")) {
    const int64_t k = std::stoll(sizes["k"]);
    if (k % scales.back() == 0)
      sizes["group"] = std::to_string(scales.back() == 1 ? 0 : k / scales.back());
  }
  return sizes;
}

// The layers of DeepSeek-V3, and a square.
std::vector<Settings> block_scaled_suite() {
  std::vector<Settings> suite;
  for (const auto& [m, n, k] : {std::array{4096, 4096, 4096},
                                {4096, 7168, 16384},
                                {4096, 24576, 1536},
                                {128, 7168, 16384},
                                {64, 4096, 7168}}) {
    suite.push_back(overridden(matmul_shape(m, n, k, "nk"),
                               {{"dtype", "e4m3"}, {"a_scale", "block"}, {"b_scale", "block"}}));
  }
  return suite;
}

// The linear layers of Llama 3 8B, as an engine launches them.
std::vector<Settings> serving_suite() {
  std::vector<Settings> suite;
  for (const auto& [n, k] : {std::pair{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}}) {
    for (const int m : {1, 8, 32, 100, 256, 1000, 4096})
      suite.emplace_back(matmul_shape(m, n, k, "nk"))["dynamic_m"] = "true";
  }
  return suite;
}

std::vector<Settings> matmul_suite() {
  return {
      matmul_shape(1024, 1024, 1024, "kn"),  matmul_shape(2048, 2048, 2048, "kn"),
      matmul_shape(4096, 4096, 4096, "kn"),  matmul_shape(8192, 8192, 8192, "kn"),
      matmul_shape(1024, 4096, 4096, "kn"),  matmul_shape(4096, 8192, 4096, "kn"),
      matmul_shape(3072, 576, 4096, "kn"),   matmul_shape(4000, 4008, 4104, "kn"),
      matmul_shape(4096, 28672, 4096, "nk"), matmul_shape(4096, 4096, 14336, "nk"),
      matmul_shape(512, 6144, 4096, "nk"),   matmul_shape(128, 14336, 4096, "nk"),
      matmul_shape(16, 8192, 8192, "nk"),
  };
}

// Half of the batches are spread evenly, and half evenly in their logarithm, to get thin ones too.
std::vector<Settings> random_matmul_suite(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  std::vector<Settings> suite;
  for (int shape = 0; shape < 20; ++shape) {
    const int octave = 1 << below(13);
    const int m = shape % 2 == 0 ? 1 + below(8192) : octave + below(octave);
    const int n = 512 + 64 * below(249);
    const int k = 512 + 64 * below(249);
    suite.push_back(matmul_shape(m, n, k, below(2) == 0 ? "kn" : "nk"));
  }
  return suite;
}

std::optional<uint64_t> seed_of_random_suite(std::string_view name) {
  constexpr std::string_view prefix = "random:";
  if (name == "random") return 0;
  if (!name.starts_with(prefix)) return std::nullopt;
  uint64_t seed = 0;
  const auto [end, error] = std::from_chars(name.begin() + prefix.size(), name.end(), seed);
  return error == std::errc() && end == name.end() ? std::optional(seed) : std::nullopt;
}

std::vector<Settings> narrow_matmul_suite() {
  std::vector<Settings> suite;
  for (const char* dtype : {"e4m3", "i8"}) {
    for (const int size : {4096, 8192})
      suite.emplace_back(matmul_shape(size, size, size, "nk"))["dtype"] = dtype;
  }
  return suite;
}

std::vector<Settings> named_suite(const std::string& name) {
  if (const std::optional<uint64_t> seed = seed_of_random_suite(name))
    return random_matmul_suite(*seed);
  if (name == "8bit") return narrow_matmul_suite();
  if (name == "block") return block_scaled_suite();
  if (name == "serving") return serving_suite();
  if (name != "swiglu")
    throw ArgumentError(fmt::format(
        "--suite is random, random:SEED, 8bit, block, serving or swiglu, not '{}'", name));
  Settings gated = matmul_shape(4096, 28672, 4096, "nk");
  gated["epilogue"] = "swiglu";
  return {gated};
}

LibraryKernel describe_matmul() {
  KernelDescription kernel{
      .name = "matmul",
      .summary = "out = a @ b, with scales and an epilogue if you like",
      .parameters = {
          {"m", "256", "Rows of a as [m, k]"},
          {"n", "256", "Columns of b as [k, n]"},
          {"k", "256", "Columns of a"},
          {"dtype", "bf16", "Of a and b: f16 or bf16; with b_layout=nk, e4m3, e5m2 or i8"},
          {"a_layout", "mk", "mk or km: how a is stored"},
          {"batch", "", "A first dimension of a, b and out"},
          {"dynamic_batch", "false", "Leave that open until launch"}}};
  std::ranges::copy(scale_parameters(), std::back_inserter(kernel.parameters));
  return {single(kernel), matmul_suite(), {"m", "n", "k"}, BaselineKind::tiled_cublaslt, {1},
          named_suite};
}

const Listed listed_matmul(1, describe_matmul);

}  // namespace

Settings matmul_shape(int m, int n, int k, const char* b_layout) {
  return {{"m", std::to_string(m)},
          {"n", std::to_string(n)},
          {"k", std::to_string(k)},
          {"b_layout", b_layout}};
}

// A file of another rank is left for the check of its shape to refuse.
Settings infer_sizes(const Shapes& shapes, const Parameters& parameters,
                     std::initializer_list<std::string_view> divided) {
  Settings sizes;
  const auto infer = [&](const char* operand, std::array<std::string_view, 2> names) {
    const auto file = shapes.find(operand);
    for (size_t dim = 0; file != shapes.end() && file->second.size() == 2 && dim < 2; ++dim) {
      const int shards = std::ranges::count(divided, names[dim]) > 0 ? parameters.ranks() : 1;
      sizes[std::string(names[dim])] = std::to_string(file->second[dim] / shards);
    }
  };
  const bool is_kn =
      !parameters.has("b_layout") || parameters.choice("b_layout", {"kn", "nk"}) == 0;
  is_kn ? infer("b", {"k", "n"}) : infer("b", {"n", "k"});
  infer("a", {"m", "k"});
  return sizes;
}

Settings infer_matmul_sizes(const Shapes& shapes, const Parameters& parameters) {
  return infer_sizes(shapes, parameters, {"m", "n"});
}

double matmul_flops(const Parameters& parameters) {
  const double ranks = parameters.ranks();
  const double batch = parameters.has("batch") ? parameters.real("batch") : 1;
  return 2 * batch * (ranks * parameters.real("m")) * (ranks * parameters.real("n")) *
         parameters.real("k");
}

KernelDescription tiled(KernelDescription kernel) {
  const std::vector<ParameterSpec> layout{
      {"b_layout", "kn", "kn or nk: how b is stored"},
      {"dynamic_m", "false", "Leave m open until launch"},
      {"dynamic_n", "false", "Leave n open until launch"},
      {"dynamic_k", "false", "Leave k open until launch"},
      {"strided", "false", "Leave the distances between rows open until launch"},
      {"alignment", "16", "In bytes, of each operand and of open distances between rows"},
  };
  std::ranges::copy(layout, std::back_inserter(kernel.parameters));
  for (const ParameterSpec& field : config_parameters()) {
    kernel.parameters.push_back(field);
    kernel.tunable.push_back(field.name);
  }
  kernel.space = [is_collective = kernel.ranks > 1](const Parameters& p) {
    return described_space(p, is_collective);
  };
  kernel.flops = matmul_flops;
  kernel.problem = tuned_problem;
  return kernel;
}

KernelDescription single(KernelDescription kernel) {
  const std::vector<ParameterSpec> shared{
      {"out_dtype", "", "f16, bf16, f32, e4m3, e5m2, i8 or i32; by default dtype, bf16 or i32"},
      {"batch_invariant", "false", "A row's bits depend on no other row, nor on m"},
      {"max_m", "", "With dynamic_m, the most rows of a launch"},
      epilogue_parameter()};
  std::ranges::copy(shared, std::back_inserter(kernel.parameters));
  kernel = tiled(std::move(kernel));
  if (std::ranges::count(kernel.parameters, "a_layout", &ParameterSpec::name) == 0)
    std::erase_if(kernel.parameters, [](const auto& each) { return each.name == "b_layout"; });
  kernel.build = [name = kernel.name](const Parameters& p) { return build_described(name, p); };
  kernel.infer = infer_single_sizes;
  kernel.reference = matmul_reference;
  kernel.generate = generate_routing;
  kernel.variants = described_variants;
  return kernel;
}

std::vector<ParameterSpec> scale_parameters() {
  return {{"a_scale", "none", "none, tensor, row or block: the f32 factors of a"},
          {"b_scale", "none", "The same for b, whose rows are those of [n, k]"},
          {"fast_accumulation", "false", "Sum 8-bit floats wholly in the tensor cores"}};
}

std::vector<ParameterSpec> routing_parameters() {
  return {{"gathers", "false", "Row i of the product is that of a[a_rows[i]]"},
          {"scatters", "false", "It goes to out[out_rows[i]]"},
          {"weighted", "false", "On its way it is multiplied by weights[out_rows[i]]"}};
}

MatmulProblem described_problem(const Parameters& parameters) {
  MatmulProblem problem = matmul_problem(parameters);
  problem.target = parameters.target();
  if (problem.weight_dtype && !parameters.has("zeros"))
    problem.zeros = is_unsigned_integer(*problem.weight_dtype);
  problem.gated = epilogue_of(parameters).is_gated;
  if (problem.dtype == i8 && has_epilogue(parameters) && !problem.out_dtype)
    problem.out_dtype = bf16;
  return problem;
}

std::optional<Epilogue> described_epilogue(const Parameters& parameters) {
  const DType dtype = parameters.dtype("dtype");
  return epilogue_of(parameters).make(bit_width(dtype) == 16 ? dtype : bf16);
}

bool has_tuning_parameters(const Parameters& parameters) {
  return std::ranges::any_of(
      config_parameters(), [&](const ParameterSpec& field) { return parameters.has(field.name); });
}

TuningConfig tuning_config(const Parameters& parameters) {
  using enum MatmulKind;
  // Each kind of collective has a parameter that the others lack.
  const bool is_collective = parameters.has("keeps_gathered") || parameters.has("partial_dtype");
  const auto kind = parameters.has("norm")     ? all_reduce
                    : is_collective            ? collective
                    : has_epilogue(parameters) ? with_epilogue
                                               : plain;
  const MatmulProblem problem = described_problem(parameters);
  TuningConfig config = default_config_with(problem, parameters, kind);
  if (!parameters.has("partial_dtype") || parameters.has("max_concurrent_steps")) return config;
  // What a rank stages is its partial product.
  MatmulProblem partial = problem;
  partial.out_dtype = problem.partial_dtype;
  partial.gated = false;
  config.max_concurrent_steps =
      default_config_with(partial, parameters, [&] { return config; }).max_concurrent_steps;
  return config;
}

}  // namespace inlay::detail
