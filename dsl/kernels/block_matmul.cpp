#include "inlay/dsl/kernels/block_matmul.h"

#include <algorithm>
#include <fmt/format.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/block_call.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/declarations.h"
#include "inlay/dsl/kernels/config_checks.h"

namespace inlay {
namespace {

MatmulBlocks checked(const BlockMatmulProblem& problem, const MatmulBlocks& given) {
  const int bits = bit_width(problem.dtype);
  if (!is_float(problem.dtype) && (!is_integer(problem.dtype) || bits > 8)) {
    throw ConfigError(fmt::format("dtype must be a float, or an integer of 4 or 8 bits, not {}",
                                  to_string(problem.dtype)));
  }
  detail::require_matmul_sizes(problem.m, problem.n, problem.k);
  const auto size = [](const char* name, int64_t value, int64_t usual) {
    detail::require_multiple(name, value, 1, 0, 65'536);
    return value == 0 ? usual : value;
  };
  // Only 16-bit operands are multiplied where they land; the others need registers on the way.
  return {size("block_m", given.m, 128), size("block_n", given.n, bits == 16 ? 128 : 64),
          size("block_k", given.k, 1024 / std::max(bits, 8))};
}

}  // namespace

Kernel block_matmul(const BlockMatmulProblem& problem, const MatmulBlocks& blocks) {
  const MatmulBlocks block = checked(problem, blocks);
  const DType sum_type = is_float(problem.dtype) ? f32 : i32;
  const DType out_type =
      problem.out_dtype.value_or(bit_width(problem.dtype) == 16 ? problem.dtype : sum_type);
  return record("block_matmul", [&] {
    const Value m = problem.m ? constant(i64, *problem.m) : extent("m");
    const Ref a = input("a", problem.dtype, {m, problem.k});
    const Ref b = input("b", problem.dtype, {problem.k, problem.n});
    const Ref out = output("out", out_type, {m, problem.n});
    // An empty k still takes a step, which writes the zeros.
    const int64_t steps = std::max<int64_t>(ceil_div(problem.k, block.k), 1);

    block_call(
        {.grid = {parallel(ceil_div(m, block.m)), parallel(ceil_div(problem.n, block.n)),
                  sequential(steps)},
         .inputs = {{a, {block.m, block.k}, [](auto i, auto, auto k) { return BlockIndex{i, k}; }},
                    {b, {block.k, block.n}, [](auto, auto j, auto k) { return BlockIndex{k, j}; }}},
         .outputs = {{out,
                      {block.m, block.n},
                      [](auto i, auto j, auto) { return BlockIndex{i, j}; }}},
         .scratch = {{"sums", sum_type, {block.m, block.n}}}},
        [&](const Ref& a_block, const Ref& b_block, const Ref& out_block, const Ref& sums) {
          when(program_id(2) == 0, [&] { sums.store(0); });
          sums.store(sums.load() + dot(a_block.load(), b_block.load()));
          when(program_id(2) == steps - 1, [&] { out_block.store(sums.load().as(out_type)); });
        });
  });
}

}  // namespace inlay
