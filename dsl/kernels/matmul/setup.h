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

int64_t producer_registers(const MatmulTiling& t);
parts::Tiling declare_axes(const MatmulTiling& t);
/// The scales, the user's function and the weights. It is empty if there is nothing to do.
Epilogue::Body declare_epilogue(const MatmulTiling& t, const MatmulOperands& x,
                                const std::optional<Epilogue>& epilogue);
/// Throws ConfigError if the problem needs an epilogue that it lacks, or the other way round.
void check_epilogue(const MatmulProblem& problem, bool has_epilogue);
/// Records it again, if its epilogue turns out to need `skips_outside_subtiles`.
Kernel record_tiled(std::string_view name, MatmulTiling t,
                    const std::function<void(const MatmulTiling&)>& body);

/// What a split along k needs. It declares nothing for another configuration.
struct SplitMemory {
  SplitMemory(const MatmulTiling& t, const parts::Tiling& tiling);

  std::optional<std::pair<Ref, Semaphore>> memory;
};

/// Where a kernel differs from the plain matmul. Either may be empty.
struct TileHooks {
  /// Every warpgroup calls it before a tile's steps.
  std::function<void(const parts::WorkItem&, const parts::TileCorner&, parts::MainloopHooks&)>
      prepare{};
  /// In the consumers that have a tile's sums, in place of the store to `out`.
  std::function<void(const Ref& accumulator, const parts::WorkItem&, const parts::TileCorner&)>
      write{};
};

/// What it is given has to outlive it.
class MatmulParts {
 public:
  MatmulParts(Scope& scope, const MatmulTiling& t, const parts::Tiling& tiling,
              const MatmulOperands& x, const SplitMemory& split, Epilogue::Body epilogue = {});

  /// Every warpgroup calls it, once.
  void multiply(const parts::Scheduler& tiles, const TileHooks& hooks = {}) const;
  /// Of all the product's tiles, in the configuration's order.
  parts::TileScheduler all_tiles() const;
  parts::TileOrder order() const { return {t_.grid_minor_dim, t_.grid_tile_width}; }

  parts::Mainloop mainloop;
  parts::TileStore store;

 private:
  const MatmulTiling& t_;
  const parts::Tiling& tiling_;
  const MatmulOperands& x_;
  const SplitMemory& split_;
};

/// out = a @ b, within a kernel.
void multiply(const MatmulTiling& t, const parts::Tiling& tiling, const MatmulOperands& x,
              const Epilogue::Body& epilogue = {});

/// The library's kernel of that name. Without a configuration it has the default, and variants.
Kernel build_matmul(std::string_view name, const MatmulProblem& problem,
                    const std::optional<TuningConfig>& config,
                    const std::optional<Epilogue>& epilogue);

}  // namespace inlay::detail
