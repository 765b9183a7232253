#include "inlay/dsl/schedules/grid.h"

#include <fmt/format.h>

#include "inlay/dsl/schedules/points.h"
#include "inlay/dsl/terms.h"

namespace inlay {

LoopGrid::LoopGrid(std::initializer_list<Term> sizes) : sizes(sizes) {}
LoopGrid::LoopGrid(std::vector<Term> sizes, Shape tiling)
    : sizes(std::move(sizes)), tiling(std::move(tiling)) {}

LoopGrid tiled(std::vector<Term> sizes, Shape tiling) {
  return {std::move(sizes), std::move(tiling)};
}

Axes::Axes(const Axis& axis) : axes{axis} {}
Axes::Axes(std::initializer_list<Axis> axes) : axes(axes) {}

using detail::Builder;
using detail::grid_size;

void nd_loop(const LoopGrid& grid, const Axes& axes,
             const std::function<void(const LoopInfo&)>& body, Here here) {
  nd_loop(grid, axes, Values(), detail::without_carries(body), here);
}

Value nd_loop(const LoopGrid& grid, const Axes& axes, const Term& initial,
              const std::function<Value(const LoopInfo&, Value)>& body, Here here) {
  return nd_loop(grid, axes, Values{initial.value()}, detail::with_one_carry(body), here).front();
}

Values nd_loop(const LoopGrid& grid, const Axes& axes, const Values& initial,
               const std::function<Values(const LoopInfo&, Values)>& body, Here here) {
  const detail::CalledFrom caller(here);
  const detail::Points points(grid, here);
  const detail::Member member = detail::Member::of(axes, here);
  const Value steps = member.share_of(points.count(), here);
  return loop(steps, initial, [&](const Value& local_index, const Values& carries) {
    return body({points.at(member.piece(local_index, here), here), local_index, steps}, carries);
  });
}

std::array<Value, 2> planar_snake(const Term& index, const std::array<Term, 2>& shape,
                                  int minor_dim, const Term& tile_width) {
  const detail::CalledFrom caller(index.here());
  const Builder builder(index.here());
  if (minor_dim != 0 && minor_dim != 1)
    builder.fail(fmt::format("minor_dim is 0 or 1, not {}", minor_dim));
  const Value widest = tile_width.integer("tile_width");
  if (const int64_t known = widest.as_constant().value_or(1); known < 1) {
    builder.fail(fmt::format("tile_width is 1 or more, not {}", known));
  }
  const Value position = index.integer("an index");
  const Value minor_size = grid_size(shape[minor_dim]);
  const Value major_size = grid_size(shape[1 - minor_dim]);
  const std::optional<int64_t> points =
      detail::point_count({minor_size, major_size}, index.here()).as_constant();
  if (const auto known = position.as_constant();
      known && (*known < 0 || (points && *known >= *points))) {
    builder.fail(fmt::format("the index {} is outside the walk", *known));
  }

  const Value width = max(min(minor_size, widest), 1);
  const Value strip = position / (width * major_size);
  const Value in_strip = position % (width * major_size);
  const bool all_strips_are_full = (minor_size % width).as_constant() == 0;
  const Value strip_width =
      all_strips_are_full ? width : max(min(width, minor_size - strip * width), 1);
  const Value minor = strip * width + in_strip % strip_width;
  const Value forward = in_strip / strip_width;
  // Past the end of a narrow last strip, `forward` is outside the grid, and has to stay so.
  Value goes_forward = strip % 2 == 0;
  if (!all_strips_are_full) goes_forward = goes_forward | (forward >= major_size);
  const Value major = select(goes_forward, forward, max(major_size - 1 - forward, 0));
  if (minor_dim == 0) return {minor, major};
  return {major, minor};
}

}  // namespace inlay
