#include "inlay/dsl/kernels/matmul/description.h"

#include "inlay/dsl/kernels/collective/all_gather_matmul.h"
#include "inlay/dsl/kernels/collective/config.h"
#include "inlay/dsl/kernels/collective/matmul_all_reduce.h"
#include "inlay/dsl/kernels/collective/matmul_reduce_scatter.h"
#include "inlay/dsl/kernels/collective/reference.h"
#include "inlay/dsl/kernels/matmul/named_epilogues.h"

namespace inlay::detail {
namespace {

const ParameterSpec partial_dtype{"partial_dtype", "f32", "f32, bf16 or f16: how products travel"};

LibraryKernel collective(Sharing sharing, BaselineKind kind, KernelDescription kernel) {
  kernel.parameters.insert(
      kernel.parameters.begin() + 3,
      {{"dtype", "bf16", "Of a and b: f16 or bf16; with b_layout=nk, e4m3, e5m2 or i8"},
       {"out_dtype", "", "As that of matmul"},
       {"max_m", "", "With dynamic_m, the most rows of a launch"}});
  std::ranges::copy(scale_parameters(), std::back_inserter(kernel.parameters));
  kernel.ranks = 4;
  kernel.launches = 3;
  kernel.variants = [sharing](const Parameters& p) {
    std::vector<Settings> variants;
    if (has_tuning_parameters(p)) return variants;
    for (const int64_t rung : collective_rungs(sharing, described_problem(p), p.ranks()))
      variants.push_back({{"max_m", std::to_string(rung)}, {"m", std::to_string(rung)}});
    return variants;
  };
  return {tiled(kernel), {matmul_shape(1024, 4096, 4096, "kn")}, {"m", "n", "k"}, kind, {2, 4, 8}};
}

LibraryKernel describe_all_gather_matmul() {
  const auto build = [](const Parameters& p) {
    return all_gather_matmul(described_problem(p), p.ranks(), tuning_config(p),
                             described_epilogue(p));
  };
  return collective(
      Sharing::gathered, BaselineKind::all_gather,
      {.name = "all_gather_matmul",
       .summary = "out = a @ b, while the ranks' rows of a travel to each other",
       .build = build,
       .parameters = {{"m", "128", "One rank's rows of a"},
                      {"n", "128", "One rank's columns of out"},
                      {"k", "256", "Columns of a"},
                      {"keeps_gathered", "false", "All the rows of a are an output too"},
                      epilogue_parameter()},
       .infer = infer_matmul_sizes,
       .reference = all_gather_reference});
}

LibraryKernel describe_matmul_reduce_scatter() {
  const auto build = [](const Parameters& p) {
    return matmul_reduce_scatter(described_problem(p), p.ranks(), tuning_config(p),
                                 described_epilogue(p));
  };
  return collective(
      Sharing::scattered, BaselineKind::reduce_scatter,
      {.name = "matmul_reduce_scatter",
       .summary = "out = a @ b, where each rank sends its partial products to their owners",
       .build = build,
       .parameters = {{"m", "128", "One rank's rows of out"},
                      {"n", "128", "Columns of out"},
                      {"k", "128", "One rank's columns of a"},
                      partial_dtype,
                      epilogue_parameter()},
       .infer = [](const Shapes& shapes,
                   const Parameters& p) { return infer_sizes(shapes, p, {"m", "k"}); },
       .reference = reduce_scatter_reference});
}

LibraryKernel describe_matmul_all_reduce() {
  const auto build = [](const Parameters& p) {
    return matmul_all_reduce(described_problem(p), p.ranks(), tuning_config(p));
  };
  LibraryKernel kernel =
      collective(Sharing::summed, BaselineKind::all_reduce,
                 {.name = "matmul_all_reduce",
                  .summary = "out = a @ b on every rank, each of which has a part of k",
                  .build = build,
                  .parameters = {{"m", "8", "Rows of a and of out"},
                                 {"n", "1024", "Columns of out"},
                                 {"k", "128", "One rank's columns of a"},
                                 partial_dtype,
                                 {"residual", "false", "Add a residual to the sum"},
                                 {"norm", "false", "Apply RMSNorm to each row"},
                                 {"eps", "1e-6", "Added to the mean square"}},
                  .infer = [](const Shapes& shapes,
                              const Parameters& p) { return infer_sizes(shapes, p, {"k"}); },
                  .reference = all_reduce_reference});
  kernel.flops = [](const Parameters& p) { return matmul_flops(p) / p.ranks(); };
  kernel.suite = {matmul_shape(1, 4096, 1792, "nk"), matmul_shape(32, 4096, 1792, "nk")};
  return kernel;
}

const Listed listed_all_gather_matmul(2, describe_all_gather_matmul);
const Listed listed_matmul_reduce_scatter(3, describe_matmul_reduce_scatter);
const Listed listed_matmul_all_reduce(3, describe_matmul_all_reduce);

// A gated matmul needs an epilogue, and the caller's is not known.
std::optional<Epilogue> any_epilogue(const MatmulProblem& problem) {
  if (!problem.gated) return std::nullopt;
  return [](const OutputPiece& piece) { return piece.sums; };
}

}  // namespace

}  // namespace inlay::detail

inlay::TuningConfig inlay::tuned_all_gather_matmul_config(const MatmulProblem& problem,
                                                          const Mesh& mesh, int sm_count,
                                                          const TuningFile& file) {
  const auto build = [&](const TuningConfig& config) {
    return all_gather_matmul(problem, mesh.size(), config, detail::any_epilogue(problem));
  };
  return detail::tuned_config("all_gather_matmul", build, problem, mesh, sm_count, file);
}

inlay::TuningConfig inlay::tuned_matmul_reduce_scatter_config(const MatmulProblem& problem,
                                                              const Mesh& mesh, int sm_count,
                                                              const TuningFile& file) {
  const auto build = [&](const TuningConfig& config) {
    return matmul_reduce_scatter(problem, mesh.size(), config, detail::any_epilogue(problem));
  };
  return detail::tuned_config("matmul_reduce_scatter", build, problem, mesh, sm_count, file);
}

inlay::TuningConfig inlay::tuned_matmul_all_reduce_config(const MatmulProblem& problem,
                                                          const Mesh& mesh, int sm_count,
                                                          const TuningFile& file) {
  const auto build = [&](const TuningConfig& config) {
    return matmul_all_reduce(problem, mesh.size(), config);
  };
  return detail::tuned_config("matmul_all_reduce", build, problem, mesh, sm_count, file);
}
