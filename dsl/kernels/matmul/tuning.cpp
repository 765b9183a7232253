#include "inlay/dsl/kernels/matmul/tuning.h"

#include "inlay/dsl/kernels/matmul/settings.h"
#include "inlay/dsl/kernels/matmul/setup.h"
#include "inlay/dsl/kernels/matmul/variants.h"
#include "inlay/dsl/tuning/tune.h"

namespace inlay {

TuningConfig detail::tuned_config(std::string_view kernel,
                                  const std::function<Kernel(const TuningConfig&)>& build,
                                  const MatmulProblem& problem, const Mesh& mesh, int sm_count,
                                  const TuningFile& file) {
  const auto kind = kernel == kernel_name(problem)  ? MatmulKind::plain
                    : kernel == "matmul_all_reduce" ? MatmulKind::all_reduce
                                                    : MatmulKind::collective;
  const TuningKey key =
      tuning_key(std::string(kernel), detail::problem_settings(problem), mesh, sm_count);
  const auto config_for = [&](const Parameters& parameters) {
    MatmulProblem own = problem;
    own.target = parameters.target();
    return detail::default_config_with(own, parameters, kind);
  };
  const Target target = target_of(mesh, sm_count);
  std::optional<Winner> winner = file.find(key, mesh);
  // A gated problem's tuned code has the epilogue of whoever tuned it.
  if (winner && problem.gated) winner->code.reset();
  const auto record = [&](const Parameters& parameters) {
    detail::require_config_fields(winner->configuration);
    return build(config_for(parameters));
  };
  const bool serves = winner && !is_stale(*winner, record, mesh, target);
  return config_for(Parameters(serves ? winner->configuration : Settings(), mesh.size(), target));
}

TuningConfig tuned_matmul_config(const MatmulProblem& problem, const Device& device, int sm_count,
                                 const TuningFile& file) {
  const std::string_view name = detail::kernel_name(problem);
  const auto build = [&](const TuningConfig& config) {
    // A gated matmul needs an epilogue, and the caller's is not known.
    const Epilogue any([](const OutputPiece& piece) { return piece.sums; });
    return detail::build_matmul(name, problem, config,
                                problem.gated ? std::optional(any) : std::nullopt);
  };
  return detail::tuned_config(name, build, problem, Mesh({device}), sm_count, file);
}

Kernel tuned_matmul(const MatmulProblem& problem, const Device& device,
                    const std::optional<Epilogue>& epilogue, int sm_count, const TuningFile& file) {
  MatmulProblem own = problem;
  own.target = target_of(Mesh({device}), sm_count);
  return detail::build_with_variants(own, epilogue.has_value(), [&](const MatmulProblem& each) {
    TuningConfig config = tuned_matmul_config(each, device, sm_count, file);
    if (epilogue && config == default_matmul_config(each))
      config = default_matmul_config(each, /*has_epilogue=*/true);
    return detail::build_matmul(detail::kernel_name(each), each, config, epilogue);
  });
}

}  // namespace inlay
