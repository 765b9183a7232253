#include "inlay/dsl/kernels/collective/matmul_reduce_scatter.h"

#include "inlay/dsl/kernels/collective/inbox_sums.h"
#include "inlay/dsl/kernels/collective/slot_sums.h"

namespace inlay {
namespace {

using detail::MatmulOperands;
using detail::MatmulTiling;
using detail::PieceShape;
using detail::ScatteredOutput;

void scatter_few_rows(const MatmulTiling& t, MatmulTiling partial, int ranks,
                      const std::optional<Epilogue>& epilogue) {
  partial.own_producer_registers = detail::InboxSums::producer_registers(partial);
  const PieceShape piece =
      fit_piece(partial, ranks, t.piece_columns != 0 ? t.piece_columns : 512, most_rows(t),
                detail::room_in(*partial.own_producer_registers) / t.tile().halves());
  const MatmulOperands x(t, detail::Sharing::scattered, ranks);
  const ScatteredOutput out(t, x.out, piece, epilogue);
  const detail::PartialProduct product(partial, x, ranks);
  const detail::InboxSums sums(product, detail::Summers::by_rows, x.m, t.tile().halves(), piece);
  sums.run(sums.pieces(), [&](const Value& item) {
    const auto [rows, columns] = sums.place_of(item);
    out.store(rows, columns, [&](int64_t half) { return sums.sums_of(item, half); });
  });
}

void scatter_many_rows(const MatmulTiling& t, MatmulTiling partial, int ranks,
                       const std::optional<Epilogue>& epilogue) {
  detail::SlotSums::add_helper(partial);
  const PieceShape piece = detail::SlotSums::piece_of(partial, ranks, t.piece_columns);
  const MatmulOperands x(t, detail::Sharing::scattered, ranks);
  const ScatteredOutput out(t, x.out, piece, epilogue);
  const detail::PartialProduct product(partial, x, ranks);
  const detail::SlotSums sums(product, x.m, t.tile().halves());
  sums.run(sums.bands(), [&](const Value& band, int64_t room) {
    sums.add_up(band, epilogue ? piece : sums.piece_in(room), room,
                std::bind_front(&ScatteredOutput::store, &out));
  });
}

}  // namespace

Kernel detail::build_reduce_scatter(const MatmulProblem& problem, int ranks,
                                    const std::optional<TuningConfig>& config,
                                    const std::optional<Epilogue>& epilogue) {
  detail::check_epilogue(problem, epilogue.has_value());
  const auto record_with = [&](const MatmulProblem& each, const TuningConfig& own_config) {
    const MatmulTiling t(each, own_config);
    if (ranks == 1)
      return record_alone("matmul_reduce_scatter", detail::Sharing::scattered, t, epilogue);
    const MatmulTiling partial =
        detail::partial_tiling(detail::of_all_ranks(each, ranks), own_config);
    return record("matmul_reduce_scatter", [&] {
      most_rows(partial) <= detail::few_rows ? scatter_few_rows(t, partial, ranks, epilogue)
                                             : scatter_many_rows(t, partial, ranks, epilogue);
    });
  };
  return detail::build_collective(detail::Sharing::scattered, problem, ranks, config, record_with);
}

Kernel matmul_reduce_scatter(const MatmulProblem& problem, int ranks, const TuningConfig& config,
                             const std::optional<Epilogue>& epilogue) {
  return detail::build_reduce_scatter(problem, ranks, config, epilogue);
}

Kernel matmul_reduce_scatter(const MatmulProblem& problem, int ranks, const Epilogue& epilogue) {
  return detail::build_reduce_scatter(problem, ranks, std::nullopt, epilogue);
}

Kernel matmul_reduce_scatter(const MatmulProblem& problem, int ranks) {
  return detail::build_reduce_scatter(problem, ranks, std::nullopt, std::nullopt);
}

}  // namespace inlay
