#include "inlay/compiler/layout/register_layout.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace inlay::layout {
namespace {

int64_t lowest_bit(int64_t value) { return value & -value; }

void append(Digits& digits, Digit digit) {
  if (digit.extent > 1) digits.push_back(digit);
}

// Lanes take the low 32 threads' worth of digits, and warps the rest.
void append_to_threads(RegisterLayout& layout, Digit digit) {
  const int64_t lanes = std::min(digit.extent, warp_size / count(layout.lanes));
  append(layout.lanes, {lanes, digit.dim, digit.stride});
  append(layout.warps, {digit.extent / lanes, digit.dim, digit.stride * lanes});
}

// Eight threads of 16 bytes fill a cache line, so from there an exact split beats a padded one.
int64_t threads_along(int64_t runs) {
  if (lowest_bit(runs) >= 8) return lowest_bit(runs);
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(runs)));
}

int64_t coalesced_run(std::span<const int64_t> shape, int element_bits, int64_t width) {
  const int64_t elements = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
  int64_t run = std::min<int64_t>(128 / element_bits, lowest_bit(shape.back()));
  while (run > 1 && run * warpgroup_size * width > elements) run /= 2;
  return run;
}

// Hands the outermost registers of a warpgroup's layout to `parts` times as many warps: evenly if
// that can be done, and otherwise with the least padding.
void share_out(RegisterLayout& layout, std::span<const int64_t> shape, int64_t parts,
               size_t run_digits) {
  const auto waste = [&](const Digit& digit) {
    const int64_t share = (digit.extent + parts - 1) / parts;
    return static_cast<double>(share) / static_cast<double>(digit.extent);
  };
  auto best = layout.registers.end();
  for (auto digit = layout.registers.begin() + run_digits; digit != layout.registers.end();
       ++digit) {
    if (best == layout.registers.end() || waste(*digit) <= waste(*best)) best = digit;
  }
  if (best == layout.registers.end()) {
    int64_t covered = 1;
    for (const Digits* digits : {&layout.registers, &layout.lanes, &layout.warps}) {
      for (const Digit& digit : *digits) covered *= digit.dim == 0 ? digit.extent : 1;
    }
    return append(layout.warps, {parts, 0, std::max(covered, shape[0])});
  }
  append(layout.warps, {parts, best->dim, best->stride});
  *best = {(best->extent + parts - 1) / parts, best->dim, best->stride * parts};
  if (best->extent == 1) layout.registers.erase(best);
}

void widen(RegisterLayout& layout, std::span<const int64_t> shape, int64_t width,
           size_t run_digits) {
  for (; width % 2 == 0; width /= 2) share_out(layout, shape, 2, run_digits);
  if (width > 1) share_out(layout, shape, width, run_digits);
}

}  // namespace

// A range of columns has to start at a panel of `b`, and be one instruction's.
AccumulatorSplit::AccumulatorSplit(int64_t rows, int64_t columns, int64_t width)
    : down(std::gcd(rows / 64, width)) {
  for (int64_t parts = 2; parts <= width / down; ++parts) {
    if (width / down % parts == 0 && columns % (64 * parts) == 0 && columns / parts <= 256)
      across = parts;
  }
}

int64_t count(std::span<const Digit> digits) {
  int64_t product = 1;
  for (const Digit& digit : digits) product *= digit.extent;
  return product;
}

Coordinates offset_of(std::span<const Digit> digits, int64_t number, size_t rank) {
  Coordinates offset(rank);
  for (const Digit& digit : digits) {
    offset[digit.dim] += number % digit.extent * digit.stride;
    number /= digit.extent;
  }
  return offset;
}

RegisterLayout RegisterLayout::accumulator(int64_t rows, int64_t columns, int64_t width) {
  constexpr int64_t row = 0;
  constexpr int64_t column = 1;
  RegisterLayout layout{.registers = {{2, column, 1}, {2, row, 8}},
                        .lanes = {{4, column, 2}, {8, row, 1}},
                        .warps = {{4, row, 16}}};
  const auto [down, across] = AccumulatorSplit(rows, columns, width);
  append(layout.registers, {columns / across / 8, column, 8});
  append(layout.registers, {rows / down / 64, row, 64 * down});
  append(layout.warps, {down, row, 64});
  append(layout.warps, {across, column, columns / across});
  append(layout.warps, {width / down / across, 0, 0});
  return layout;
}

RegisterLayout RegisterLayout::tf32_operand(int64_t rows, int64_t depth, int64_t width) {
  RegisterLayout layout = accumulator(rows, depth, width);
  layout.lanes[0].stride = 1;
  layout.registers[0].stride = 4;
  std::swap(layout.registers[0], layout.registers[1]);
  return layout;
}

RegisterLayout RegisterLayout::coalesced(std::span<const int64_t> shape, int element_bits,
                                         int64_t width) {
  return in_runs(shape, coalesced_run(shape, element_bits, width), width);
}

RegisterLayout RegisterLayout::in_lines(std::span<const int64_t> shape, int64_t dim,
                                        int element_bits, int64_t width) {
  const int64_t last = std::ssize(shape) - 1;
  const int64_t run = coalesced_run(shape, element_bits, width);
  const auto step = [&](int64_t along) { return along == last ? run : 1; };
  const auto runs = [&](int64_t along) { return shape[along] / step(along); };
  const int64_t fewest = dim == last ? std::min<int64_t>(threads_along(runs(last)), 8) : 1;
  int64_t on_line = warpgroup_size * lowest_bit(width);
  Digits others;
  for (int64_t other = last; other >= 0; --other) {
    if (other == dim) continue;
    others.push_back({std::min(on_line / fewest, threads_along(runs(other))), other, step(other)});
    on_line /= others.back().extent;
  }
  // Threads that a short line has no use for are worth some padding.
  while (!others.empty() && on_line >= 2 * runs(dim) &&
         others.back().extent < runs(others.back().dim)) {
    others.back().extent *= 2;
    on_line /= 2;
  }

  RegisterLayout layout;
  append(layout.registers, {run, last, 1});
  const int64_t spare_lanes =
      dim == last ? warp_size : std::max<int64_t>(warp_size / count(others), 1);
  const Digit lanes{std::min(on_line, spare_lanes), dim, step(dim)};
  if (dim == last) append_to_threads(layout, lanes);
  for (const Digit& threads : others) append_to_threads(layout, threads);
  if (dim != last) append_to_threads(layout, lanes);
  // Registers that lie within a warp's part of a line cannot be padded to share among three.
  const int64_t thirds = on_line > lanes.extent ? width / lowest_bit(width) : 1;
  const Digit registers{(runs(dim) + on_line * thirds - 1) / (on_line * thirds), dim,
                        lanes.stride * lanes.extent};
  const Digit warps{on_line / lanes.extent, dim, registers.stride * registers.extent};
  append(layout.registers, registers);
  append(layout.warps, warps);
  append(layout.warps, {thirds, dim, warps.stride * warps.extent});
  for (const auto& [threads, other, stride] : others)
    append(layout.registers, {(runs(other) + threads - 1) / threads, other, stride * threads});
  widen(layout, shape, width / lowest_bit(width) / thirds, run > 1 ? 1 : 0);
  return layout;
}

RegisterLayout RegisterLayout::in_runs(std::span<const int64_t> shape, int64_t run, int64_t width) {
  const int64_t last = std::ssize(shape) - 1;
  RegisterLayout layout;
  append(layout.registers, {run, last, 1});
  int64_t free_threads = warpgroup_size;
  for (int64_t dim = last; dim >= 0; --dim) {
    const int64_t step = dim == last ? run : 1;
    const int64_t runs = shape[dim] / step;
    const int64_t threads = dim == 0 ? free_threads : std::min(free_threads, threads_along(runs));
    append_to_threads(layout, {threads, dim, step});
    append(layout.registers, {(runs + threads - 1) / threads, dim, step * threads});
    free_threads /= threads;
  }
  widen(layout, shape, width, run > 1 ? 1 : 0);
  return layout;
}

// A warp is 8 x 4 blocks, so an instruction takes whole sectors whichever way it runs.
std::optional<RegisterLayout> RegisterLayout::blocked(std::span<const int64_t> shape,
                                                      int element_bits, int64_t width) {
  constexpr int64_t row = 0;
  constexpr int64_t column = 1;
  if (shape.size() != 2) return std::nullopt;
  // Larger blocks of narrow elements would be too many registers in flight.
  const int64_t longest = std::min<int64_t>(128 / element_bits, 8);
  int64_t height = std::min(longest, lowest_bit(shape[row]) / 8);
  int64_t breadth = std::min(longest, lowest_bit(shape[column]) / 4);
  while (height * breadth * warpgroup_size > lowest_bit(shape[row]) * lowest_bit(shape[column]))
    (height >= breadth ? height : breadth) /= 2;
  if (height < 2 || breadth < 2) return std::nullopt;

  const int64_t across = std::gcd(shape[column] / (4 * breadth), warps_per_warpgroup);
  const int64_t down = warps_per_warpgroup / across;
  RegisterLayout layout{.registers = {{breadth, column, 1}, {height, row, 1}},
                        .lanes = {{4, column, breadth}, {8, row, height}}};
  append(layout.warps, {across, column, 4 * breadth});
  append(layout.warps, {down, row, 8 * height});
  for (const auto& [dim, covered] :
       {std::pair(column, 4 * breadth * across), {row, 8 * height * down}})
    append(layout.registers, {shape[dim] / covered, dim, covered});
  widen(layout, shape, width, 2);
  return layout;
}

RegisterLayout RegisterLayout::with_runs_along(int64_t dim) const {
  RegisterLayout layout = *this;
  std::ranges::stable_partition(
      layout.registers, [&](const Digit& digit) { return digit.dim == dim && digit.stride == 1; });
  Digits& digits = layout.registers;
  while (!digits.empty() && digits[0].dim == dim && digits[0].stride == 1) {
    const auto next = std::ranges::find_if(
        digits.begin() + 1, digits.end(),
        [&](const Digit& digit) { return digit.dim == dim && digit.stride == digits[0].extent; });
    if (next == digits.end()) break;
    digits[0].extent *= next->extent;
    digits.erase(next);
  }
  return layout;
}

int64_t RegisterLayout::run_length(int64_t dim) const {
  if (registers.empty() || registers[0].dim != dim || registers[0].stride != 1) return 1;
  int64_t run = lowest_bit(registers[0].extent);
  for (const Digits* digits : {&registers, &lanes, &warps}) {
    for (const Digit& digit : *digits) {
      if (digit.dim == dim && &digit != registers.data()) run = std::gcd(run, digit.stride);
    }
  }
  return run;
}

int64_t RegisterLayout::thread_reach(int64_t dim) const {
  int64_t reach = 0;
  for (const Digits* digits : {&lanes, &warps}) {
    for (const Digit& digit : *digits) {
      if (digit.dim == dim) reach += (digit.extent - 1) * digit.stride;
    }
  }
  return reach;
}

}  // namespace inlay::layout
