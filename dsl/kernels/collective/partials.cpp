#include "inlay/dsl/kernels/collective/partials.h"

#include <bit>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"

namespace inlay::detail {
namespace {

// Of a warpgroup, in one register of each thread.
constexpr int64_t register_bits = 128 * 32;

MatmulOperands with_all_rows(MatmulOperands x) {
  x.m = x.a.size(0);
  return x;
}

}  // namespace

MatmulTiling partial_tiling(const MatmulProblem& problem, TuningConfig config) {
  MatmulProblem sent = problem;
  sent.out_dtype = problem.partial_dtype;
  sent.gated = false;
  sent.piece_columns = 0;
  // The sums are finished by other warpgroups, beside the next tile's steps in any case.
  config.defer_stores = false;
  if (problem.piece_columns != 0) config.epi_tile_n = 0;
  MatmulTiling t(sent, config);
  t.moves_rows = t.moves_columns = false;
  return t;
}

PartialProduct::PartialProduct(const MatmulTiling& partial, MatmulOperands operands, int ranks)
    : t(partial),
      x(with_all_rows(std::move(operands))),
      ranks(ranks),
      rank(rank_axis("rank", ranks)),
      tiling(declare_axes(t)),
      split(t, tiling),
      scaling(declare_epilogue(t, x, std::nullopt)) {}

void PartialProduct::meet_ranks_late(parts::MainloopHooks& hooks) const {
  const Value late = ceil_div(x.k, t.tile_k * t.split_k) - t.max_concurrent_steps;
  hooks.each_step = [late, before = hooks.each_step](const Step& step) {
    if (before) before(step);
    when(step.index == late, [] { wait_for_ranks(); });
  };
}

PieceShape fit_piece(const MatmulTiling& partial, int64_t ranks, int64_t columns, int64_t most_rows,
                     int64_t room) {
  const int64_t row_bits = columns * bit_width(partial.partial_dtype);
  const auto rows_in = [&](int64_t registers) {
    return static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::max<int64_t>(registers * register_bits / row_bits, 1)));
  };
  // Each thread gets a whole vector of each rank, and so has the terms of its sums to itself.
  const int64_t wanted = std::min(rows_in(std::min(room / ranks, room / 4)),
                                  static_cast<int64_t>(std::bit_ceil<uint64_t>(most_rows)));
  return {std::max(wanted, rows_in(4)), columns};
}

Value sum_over_ranks(const MatmulTiling& partial, int64_t ranks, const PieceShape& piece,
                     int64_t room, const std::function<Value(const Slice&)>& fetch) {
  const int64_t each =
      ceil_div(piece.rows * piece.columns * bit_width(partial.partial_dtype), register_bits);
  int64_t batch = std::clamp<int64_t>(room / each, 1, ranks);
  while (ranks % batch != 0) --batch;
  const Shape shape{piece.rows, piece.columns};
  const auto add = [&](const Value& first, Value total) {
    for (const Value& term : split(fetch(slice(first, batch)), batch, 0))
      total = total + reshape(term, shape).as(f32);
    return total;
  };
  // Adding to -0 changes nothing, not even a sign.
  const Value nothing = full(f32, shape, -0.0);
  return batch == ranks ? add(constant(i64, 0), nothing) : loop({0, ranks, batch}, nothing, add);
}

}  // namespace inlay::detail
