#include "inlay/dsl/grid.h"

#include <algorithm>
#include <fmt/format.h>

namespace inlay {
namespace {

using detail::Builder;

Value grid_size(const Term& term) {
  const Value size = term.integer("a grid's size");
  if (const int64_t known = size.as_constant().value_or(0); known < 0) {
    Builder(term.here())
        .fail(fmt::format("a grid's size cannot be negative, and this one is {}", known));
  }
  return max(size, 0);
}

Value product(const Values& factors, Here here) {
  Value total = constant(i64, 1);
  int64_t known = 1;
  for (const Value& factor : factors) {
    if (__builtin_mul_overflow(known, factor.as_constant().value_or(1), &known)) {
      Builder(here).fail("the number of points in this grid overflows 64 bits");
    }
    total = total * factor;
  }
  return total;
}

// The digits of a step's number: for a tiled grid, the tile's index and then the index within it.
Values radices_of(const LoopGrid& grid, Here here) {
  const Builder builder(here);
  Values radices;
  for (const Term& size : grid.sizes) radices.push_back(grid_size(size));
  if (grid.tiling.empty()) return radices;
  if (grid.tiling.size() != radices.size()) {
    builder.fail(fmt::format("the grid has {} dimensions and its tiling {}", radices.size(),
                             grid.tiling.size()));
  }
  for (size_t dim = 0; dim < grid.tiling.size(); ++dim) {
    const int64_t tile = grid.tiling[dim];
    if (tile < 1 || !builder.is_multiple_of(radices[dim].handle(), tile)) {
      const std::optional<int64_t> size = radices[dim].as_constant();
      builder.fail(
          fmt::format("a tiling must be positive and divide the grid, and {} does not divide {}",
                      tile, size ? std::to_string(*size) : "every value that the size can have"));
    }
    radices[dim] = radices[dim] / tile;
    radices.push_back(constant(i64, tile));
  }
  return radices;
}

Values grid_index(Value step, const Values& radices, const Shape& tiling) {
  Values digits(radices.size());
  for (size_t at = radices.size(); at-- > 0;) {
    digits[at] = at == 0 ? step : step % radices[at];
    if (at > 0) step = step / radices[at];
  }
  for (size_t dim = 0; dim < tiling.size(); ++dim) {
    digits[dim] = digits[dim] * tiling[dim] + digits[tiling.size() + dim];
  }
  digits.resize(radices.size() - tiling.size());
  return digits;
}

}  // namespace

void nd_loop(const LoopGrid& grid, const Axes& axes,
             const std::function<void(const LoopInfo&)>& body, Here here) {
  const auto without_carries = [&](const LoopInfo& info, const Values&) {
    body(info);
    return Values();
  };
  nd_loop(grid, axes, Values(), without_carries, here);
}

Value nd_loop(const LoopGrid& grid, const Axes& axes, const Term& initial,
              const std::function<Value(const LoopInfo&, Value)>& body, Here here) {
  const auto with_one_carry = [&](const LoopInfo& info, const Values& carries) {
    return Values{body(info, carries.front())};
  };
  return nd_loop(grid, axes, Values{initial.value()}, with_one_carry, here).front();
}

Values nd_loop(const LoopGrid& grid, const Axes& axes, const Values& initial,
               const std::function<Values(const LoopInfo&, Values)>& body, Here here) {
  const detail::CalledFrom caller(here);
  const Values radices = radices_of(grid, here);
  const Value points = product(radices, here);
  Value member = constant(i64, 0);
  Value members = constant(i64, 1);
  for (const Axis& axis : axes.axes) {
    const auto is_same = [&](const Axis& other) {
      return other.handle().index == axis.handle().index;
    };
    if (std::ranges::count_if(axes.axes, is_same) > 1)
      Builder(here).fail("an axis is listed twice");
    member = member * axis.size() + axis;
    members = members * axis.size();
  }
  const Value steps = ceil_div(max(points - member, 0), members);
  return loop(steps, initial, [&](const Value& local_index, const Values& carries) {
    // The `min` changes nothing, but it shows the compiler that the divisions can be narrow.
    const Value step = min(local_index * members + member, max(points - 1, 0));
    return body({grid_index(step, radices, grid.tiling), local_index, steps}, carries);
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
      product({minor_size, major_size}, index.here()).as_constant();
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
  const Value major = select(strip % 2 == 0, forward, max(major_size - 1 - forward, 0));
  if (minor_dim == 0) return {minor, major};
  return {major, minor};
}

}  // namespace inlay
