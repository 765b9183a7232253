#include "inlay/compiler/layout/row_gather.h"

#include <numeric>

namespace inlay::layout {

// They take one line of the cache. With more lanes to a row, each would need more addresses.
constexpr int64_t lanes_of_line = 8;

RowGather::RowGather(std::span<const int64_t> shape, int element_bits, int64_t width)
    : run(128 / element_bits),
      lanes_of_row(shape[1] % run == 0 ? std::gcd(shape[1] / run, lanes_of_line) : 1),
      columns_(shape[1]),
      width_(width) {
  passes = (shape[0] + rows_of_pass() - 1) / rows_of_pass();
}

RegisterLayout RowGather::elements() const {
  const int64_t step = run * lanes_of_row;
  return with_rows({{run, 1, 1}, {columns_ / step, 1, step}, {passes, 0, rows_of_pass()}},
                   {lanes_of_row, 1, run});
}

RegisterLayout RowGather::rows() const {
  return with_rows({{(passes + lanes_of_row - 1) / lanes_of_row, 0, lanes_of_row * rows_of_pass()}},
                   {lanes_of_row, 0, rows_of_pass()});
}

RegisterLayout RowGather::with_rows(Digits registers, const Digit& within_row) const {
  RegisterLayout layout{std::move(registers),
                        {within_row, {rows_of_warp(), 0, 1}},
                        {{warps_per_warpgroup, 0, rows_of_warp()},
                         {width_, 0, warps_per_warpgroup * rows_of_warp()}}};
  for (Digits* digits : {&layout.registers, &layout.lanes, &layout.warps})
    std::erase_if(*digits, [](const Digit& digit) { return digit.extent == 1; });
  return layout;
}

}  // namespace inlay::layout
