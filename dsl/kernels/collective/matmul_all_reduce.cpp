// With few rows, each rank sends its partials to all and adds them up itself. If that would be more
// than an SM takes in one trip, each adds up a share and sends that to all. With many rows it is a
// reduce-scatter and an all-gather. All three add in rank order, and so give the same bits.
#include "inlay/dsl/kernels/collective/matmul_all_reduce.h"

#include "inlay/dsl/kernels/collective/inbox_sums.h"
#include "inlay/dsl/kernels/collective/slot_sums.h"
#include "inlay/dsl/math.h"

namespace inlay {
namespace {

using detail::MatmulOperands;
using detail::MatmulTiling;
using detail::PieceShape;
using detail::ReducedOutput;

constexpr int64_t piece_columns = 512;
// Over NVLink, about what a second trip costs.
constexpr int64_t most_broadcast_bytes = 1 << 20;

bool sends_to_all(const MatmulTiling& t, int ranks, int64_t room) {
  const int64_t bytes = ranks * most_rows(t) * t.n.value_or(8192) * bit_width(t.partial_dtype) / 8;
  return ranks <= 2 || bytes <= std::min(t.target.sm_count * room * 512, most_broadcast_bytes);
}

void reduce_few_rows(const MatmulTiling& t, MatmulTiling partial, int ranks) {
  partial.own_producer_registers = detail::InboxSums::producer_registers(partial);
  const int64_t room = detail::room_in(*partial.own_producer_registers);
  const bool is_direct = sends_to_all(t, ranks, room);
  // Thin pieces spread the work over the SMs.
  const int64_t blocks = ceil_div(t.n.value_or(8192), piece_columns * (is_direct ? 1 : ranks));
  const PieceShape piece =
      fit_piece(partial, ranks, piece_columns,
                std::max<int64_t>(ceil_div(most_rows(t) * blocks, t.target.sm_count), 1), room);
  const MatmulOperands x(t, detail::Sharing::summed, ranks);
  const ReducedOutput out(t, x.out);
  const detail::PartialProduct product(partial, x, ranks);
  const detail::InboxSums sums(
      product, is_direct ? detail::Summers::all : detail::Summers::by_columns, x.m, 1, piece);
  const auto totals_of = [&](const Value& item) { return sums.sums_of(item).as(x.out.dtype()); };
  if (is_direct && !out.needs_whole_rows()) {
    return sums.run(sums.pieces(), [&](const Value& item) {
      const auto [rows, columns] = sums.place_of(item);
      out.store(rows, columns, [&] { return totals_of(item); });
    });
  }

  const Inbox totals =
      Inbox("totals", x.out.dtype(), {x.m, detail::padded_columns(x.n)})[{whole, slice(0, x.n)}];
  const auto share = [&](const Value& item) {
    const auto [rows, columns] = sums.place_of(item);
    const Inbox own = totals[{rows, columns}];
    const Value total = totals_of(item);
    if (is_direct) return own.send(total);
    loop(ranks, [&](const Value& step) {
      remote_ref(own, (product.rank + 1 + step) % ranks).send(total);
    });
  };
  const int64_t height = out.needs_whole_rows() || most_rows(t) <= t.target.sm_count ? 1 : 2;
  const int64_t span =
      std::min(room * 128 * 32 / bit_width(x.out.dtype()) / height / (t.adds_residual ? 2 : 1),
               std::max<int64_t>(ceil_div(t.n.value_or(8192), 1024), 1) * 1024);
  const auto finish = [&](const Value& item) {
    const Value row = item.as(i64) * height;
    if (out.needs_whole_rows()) {
      const auto take = [&](const Slice& columns) {
        return totals[{slice(row, 1), columns}].receive();
      };
      return out.store_row(row, take, room);
    }
    loop({0, x.n, span}, [&](const Value& first) {
      const Slice rows = slice(row, height);
      const Slice columns = slice(first, span);
      out.store(rows, columns, [&] { return totals[{rows, columns}].receive(); });
    });
  };
  const Value pieces = sums.pieces().as(i32);
  sums.run(sums.pieces() + ceil_div(x.m, height), [&](const Value& item) {
    when(item < pieces, [&] { share(item); }, [&] { finish(max(item - pieces, 0)); });
  });
}

void reduce_many_rows(const MatmulTiling& t, MatmulTiling partial, int ranks) {
  constexpr int64_t rows_of_item = 4;
  detail::SlotSums::add_helper(partial);
  const MatmulOperands x(t, detail::Sharing::summed, ranks);
  const ReducedOutput out(t, x.out);
  const detail::PartialProduct product(partial, x, ranks);
  const Value own_rows = ceil_div(x.m, ranks);
  const detail::SlotSums sums(product, own_rows, 1);
  const Ref totals =
      scratch("totals", x.out.dtype(),
              {ranks, own_rows, detail::padded_columns(x.n)})[{whole, whole, slice(0, x.n)}];
  const Semaphore gathered = semaphores("gathered", {ceil_div(own_rows, sums.tile_rows())});

  const auto share = [&](const Value& band, int64_t room) {
    const auto send = [&](const Slice& rows, const Slice& columns, const auto& sums_of) {
      const Value total = sums_of(0).as(x.out.dtype());
      loop(ranks, [&](const Value& step) {
        remote_ref(totals, (product.rank + step) % ranks)[{product.rank, rows, columns}].store(
            total);
      });
    };
    semaphore_signal_all(gathered[sums.add_up(band, sums.piece_in(room), room, send)]);
  };
  const auto finish = [&](const Value& item, int64_t room) {
    const Value owner = (item % ranks).as(i64);
    const Value first = (item / ranks).as(i64) * rows_of_item;
    semaphore_wait(gathered[first / sums.tile_rows()],
                   (sums.bands_in_row_of_tiles() * ranks).as(i32), {.decrement = false});
    const Value end = min(min(first + rows_of_item, own_rows), x.m - owner * own_rows);
    loop({first, end}, [&](const Value& row) {
      const auto take = [&](const Slice& columns) {
        return totals[{owner, slice(row, 1), columns}].load();
      };
      out.store_row(owner * own_rows + row, take, out.needs_whole_rows() ? room / 2 : room);
    });
  };
  const Value bands = sums.bands().as(i32);
  sums.run(sums.bands() + ceil_div(own_rows, rows_of_item) * ranks, [&](const Value& item,
                                                                        int64_t room) {
    when(item < bands, [&] { share(item, room); }, [&] { finish(max(item - bands, 0), room); });
  });
}

}  // namespace

Kernel detail::build_all_reduce(const MatmulProblem& problem, int ranks,
                                const std::optional<TuningConfig>& config) {
  const auto record_with = [&](const MatmulProblem& each, const TuningConfig& own_config) {
    const MatmulTiling t(each, own_config);
    if (ranks == 1 && !t.adds_residual && !t.norm_eps)
      return record_alone("matmul_all_reduce", detail::Sharing::summed, t, std::nullopt);
    const MatmulTiling partial = detail::partial_tiling(each, own_config);
    return record("matmul_all_reduce", [&] {
      most_rows(t) <= detail::few_rows ? reduce_few_rows(t, partial, ranks)
                                       : reduce_many_rows(t, partial, ranks);
    });
  };
  return detail::build_collective(detail::Sharing::summed, problem, ranks, config, record_with);
}

Kernel matmul_all_reduce(const MatmulProblem& problem, int ranks, const TuningConfig& config) {
  return detail::build_all_reduce(problem, ranks, config);
}

Kernel matmul_all_reduce(const MatmulProblem& problem, int ranks) {
  return detail::build_all_reduce(problem, ranks, std::nullopt);
}

}  // namespace inlay
