#include "inlay/dsl/kernels/matmul.h"

#include "inlay/dsl/kernels/tiled_matmul.h"

namespace inlay {

Kernel matmul(const MatmulProblem& problem, const TuningConfig& config) {
  const detail::MatmulTiling t(problem, config);
  return record("matmul", [&] {
    const detail::MatmulOperands x(t);
    const detail::MatmulAxes axes(t);
    run_scoped(
        [&](Scope& scope) { detail::TiledMatmul(scope, t, axes).multiply(x.a, x.b, x.out); });
  });
}

Kernel matmul(const MatmulProblem& problem) { return matmul(problem, default_config(problem)); }

}  // namespace inlay
