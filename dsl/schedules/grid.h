// Sharing out a grid of work among the CTAs of a persistent kernel.
#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <vector>

#include "inlay/dsl/control.h"
#include "inlay/dsl/declarations.h"

namespace inlay {

/// The index space of an `nd_loop`: `{rows, columns}`, or one that `tiled` makes.
struct LoopGrid {
  LoopGrid(std::initializer_list<Term> sizes);
  LoopGrid(std::vector<Term> sizes, Shape tiling = {});

  std::vector<Term> sizes;
  Shape tiling{};
};

/// A grid that is walked tile by tile, and row-major within each. The tiling divides the sizes.
LoopGrid tiled(std::vector<Term> sizes, Shape tiling);

/// The axes that share a loop: one, several with the last varying fastest, or `{}` for none.
struct Axes {
  Axes(const Axis& axis);
  Axes(std::initializer_list<Axis> axes);

  std::vector<Axis> axes;
};

/// What the body of a loop over a grid gets.
struct LoopInfo {
  Values index;           ///< In the grid.
  Value local_index;      ///< How many steps this member of the axes has already taken.
  Value num_local_steps;  ///< How many it takes in all; empty in a `dynamic_scheduling_loop`.
};

/// Deals the grid's work items, in row-major order, to the members of the axes in turn. Some may
/// get one fewer than others, or none. Leave the cluster axis out if the body multicasts.
void nd_loop(const LoopGrid& grid, const Axes& axes,
             const std::function<void(const LoopInfo&)>& body, Here here = Here::current());
/// With carries, as in `loop`.
Value nd_loop(const LoopGrid& grid, const Axes& axes, const Term& initial,
              const std::function<Value(const LoopInfo&, Value carry)>& body,
              Here here = Here::current());
Values nd_loop(const LoopGrid& grid, const Axes& axes, const Values& initial,
               const std::function<Values(const LoopInfo&, Values carries)>& body,
               Here here = Here::current());

/// Like `nd_loop`, but whichever cluster (or CTA, without a cluster axis) is free takes the next
/// work item, so that uneven work evens out. All its warpgroups run the loop, and get the same
/// items. The last warpgroup draws them, so a `Pipeline`'s producer still runs ahead.
///
/// The grid, and any loop or branch around it, is the same for all CTAs. It does not wait for the
/// other clusters at its end. It takes fewer than 2^32 work items in a launch.
void dynamic_scheduling_loop(const LoopGrid& grid, const std::function<void(const LoopInfo&)>& body,
                             Here here = Here::current());
Value dynamic_scheduling_loop(const LoopGrid& grid, const Term& initial,
                              const std::function<Value(const LoopInfo&, Value carry)>& body,
                              Here here = Here::current());
Values dynamic_scheduling_loop(const LoopGrid& grid, const Values& initial,
                               const std::function<Values(const LoopInfo&, Values carries)>& body,
                               Here here = Here::current());

/// The point at `index` of a walk through `shape` that keeps neighbours close, so that the tiles in
/// flight share operands in the L2. The walk cuts `minor_dim` (0 or 1) into strips `tile_width`
/// wide. It crosses a strip, steps along it, and turns round at its end into the next:
///
///     0  2  4      shape {3, 3}, minor_dim 0, tile_width 2
///     1  3  5
///     8  7  6
///
/// An index outside the walk gives a point outside the grid, or as a constant is an error.
std::array<Value, 2> planar_snake(const Term& index, const std::array<Term, 2>& shape,
                                  int minor_dim, const Term& tile_width);

}  // namespace inlay
