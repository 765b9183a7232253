// A matmul's parts, as its problem and configuration ask for them.
#pragma once

#include "inlay/dsl/kernels/matmul/operands.h"
#include "inlay/dsl/parts/mainloop.h"
#include "inlay/dsl/parts/scaling.h"
#include "inlay/dsl/parts/split_k.h"
#include "inlay/dsl/parts/tile_scheduler.h"
#include "inlay/dsl/parts/tile_store.h"

namespace inlay::detail {

/// The most CTAs that a split along k has semaphores for.
inline constexpr int64_t most_split_ctas = 256;

parts::WeightScales weight_scales(const MatmulTiling& t, const MatmulOperands& x);
parts::Tiling declare_axes(const MatmulTiling& t);

struct MatmulParts {
  MatmulParts(Scope& scope, const MatmulTiling& t, const parts::Tiling& tiling,
              const MatmulOperands& x, Epilogue::Body epilogue = {});

  parts::Mainloop mainloop;
  parts::TileStore store;
  parts::TileScheduler scheduler;
};

/// out = a @ b, within a kernel.
void multiply(const MatmulTiling& t, const parts::Tiling& tiling, const MatmulOperands& x,
              const Epilogue::Body& epilogue = {});

/// The library's kernel of that name. Without a configuration it has the default, and variants.
Kernel build_matmul(std::string_view name, const MatmulProblem& problem,
                    const std::optional<TuningConfig>& config,
                    const std::optional<Epilogue>& epilogue);

}  // namespace inlay::detail
