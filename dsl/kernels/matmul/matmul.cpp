// A persistent, warp-specialised matmul. Each SM has one CTA, which a scheduler deals tiles of the
// output to. For each tile a producer warpgroup streams a and b through a ring in shared memory,
// and two consumers multiply them on the tensor cores and store the result through an epilogue.
// The ring carries on between tiles, so the next tile's loads overlap this one's store.
#include "inlay/dsl/kernels/matmul/matmul.h"

#include <fmt/format.h>

#include "inlay/dsl/kernels/fitting.h"
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/picks.h"
#include "inlay/dsl/kernels/matmul/setup.h"
#include "inlay/dsl/kernels/matmul/variants.h"
#include "inlay/dsl/parts/group_scheduler.h"

namespace inlay {

namespace {

using detail::MatmulOperands;
using detail::MatmulTiling;

Kernel record_matmul(const MatmulProblem& problem, const TuningConfig& config,
                     const std::optional<Epilogue>& epilogue) {
  const MatmulTiling tiling(problem, config);
  detail::check_epilogue(problem, epilogue.has_value());
  return record_tiled(detail::kernel_name(tiling), tiling, [&](const MatmulTiling& t) {
    const MatmulOperands x(t);
    const Epilogue::Body finish = declare_epilogue(t, x, epilogue);
    detail::multiply(t, detail::declare_axes(t), x, finish);
  });
}

Kernel record_to_fit(const MatmulProblem& problem, const TuningConfig& config,
                     const std::optional<Epilogue>& epilogue) {
  const auto build = [&](const TuningConfig& c) { return record_matmul(problem, c, epilogue); };
  if (!epilogue) return build(config);
  return detail::first_that_fits<TuningConfig>(detail::with_leaner_defaults(problem, config),
                                               build);
}

}  // namespace

void detail::multiply(const MatmulTiling& t, const parts::Tiling& tiling, const MatmulOperands& x,
                      const Epilogue::Body& epilogue) {
  const SplitMemory split(t, tiling);
  run_scoped([&](Scope& scope) {
    const MatmulParts p(scope, t, tiling, x, split, epilogue);
    x.offsets ? p.multiply(parts::GroupScheduler(scope, tiling, *x.offsets, x.m, x.out.size(1),
                                                 p.order(), Here::current()))
              : p.multiply(p.all_tiles());
    if (x.out_rows) check_distinct_targets(scope, tiling, x);
  });
}

Kernel detail::build_matmul(std::string_view name, const MatmulProblem& problem,
                            const std::optional<TuningConfig>& config,
                            const std::optional<Epilogue>& epilogue) {
  if (const std::string_view own = kernel_name(problem); own != name) {
    throw ConfigError(fmt::format(
        "this is a problem for {}, not {}: quantized_matmul takes those with a weight_dtype, and "
        "grouped_matmul the others with groups",
        own, name));
  }
  if (problem.keeps_gathered || problem.adds_residual || problem.norm_eps)
    throw ConfigError("keeps_gathered, adds_residual and norm_eps are for the collective matmuls");
  if (config) return record_to_fit(problem, *config, epilogue);
  return build_with_variants(problem, epilogue.has_value(), [&](const MatmulProblem& each) {
    return record_to_fit(each, default_matmul_config(each, epilogue.has_value()), epilogue);
  });
}

Kernel matmul(const MatmulProblem& problem, const TuningConfig& config,
              const std::optional<Epilogue>& epilogue) {
  return detail::build_matmul("matmul", problem, config, epilogue);
}

Kernel matmul(const MatmulProblem& problem, const Epilogue& epilogue) {
  return detail::build_matmul("matmul", problem, std::nullopt, epilogue);
}

Kernel matmul(const MatmulProblem& problem) {
  return detail::build_matmul("matmul", problem, std::nullopt, std::nullopt);
}

}  // namespace inlay
