#include "inlay/dsl/kernels/matmul.h"

#include "inlay/dsl/kernels/tiled_matmul.h"

namespace inlay {

Kernel matmul(const MatmulProblem& problem, const TuningConfig& config) {
  const detail::MatmulTiling t(problem, config);
  return record("matmul", [&] {
    const Value m = t.m ? constant(i64, *t.m) : extent("m");
    const Ref a = input("a", t.dtype, {m, t.k});
    const Ref b = declare_b(t, /*is_sharded=*/false);
    const Ref out = output("out", *t.out_dtype, {m, t.n});
    const detail::MatmulAxes axes(t);
    run_scoped([&](Scope& scope) { detail::TiledMatmul(scope, t, axes).multiply(a, b, out); });
  });
}

Kernel matmul(const MatmulProblem& problem) { return matmul(problem, default_config(problem)); }

}  // namespace inlay
