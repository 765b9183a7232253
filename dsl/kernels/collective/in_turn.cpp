// One matmul, with the ranks' exchange before or after it.
#include <numeric>

#include "inlay/dsl/kernels/collective/partials.h"
#include "inlay/dsl/kernels/collective/sum_slots.h"
#include "inlay/dsl/kernels/collective/transfers.h"
#include "inlay/dsl/kernels/matmul/matmul.h"

namespace inlay::detail {
namespace {

// Of the sums that a CTA finishes.
constexpr int64_t finished_rows = 8;
constexpr int64_t finishing_room = 32;

std::vector<TensorView> as_bytes(std::vector<TensorView> matrices) {
  for (TensorView& view : matrices)
    view = {view.address, u8, {view.shape[0] * view.strides[0] * bit_width(view.dtype) / 8}};
  return matrices;
}

Kernel spread_scales(int ranks) {
  return record("spread_scales", [&] {
    constexpr int64_t count = 1024;
    const Value rows = extent("rows");
    const Ref scales = input("scales", f32, {ranks, 1}, {.alignment = 4});
    const Ref spread = output("spread", f32, {ranks, rows}, {.alignment = 4});
    const Axis rank = grid_axis("rank", ranks);
    spread[{rank, slice(grid_axis("part", ceil_div(rows, count)) * count, count)}].store(
        scales[{rank, 0}].load());
  });
}

class GatherThenMultiply : public Transfers {
 public:
  GatherThenMultiply(const MatmulProblem& problem, const Mesh& mesh,
                     const CollectiveOptions& options)
      : Transfers(mesh, options) {
    prepare([&] { return load_kernels(problem); });
  }

 private:
  Kernel load_kernels(const MatmulProblem& problem) {
    const int ranks = mesh_.size();
    check_collective(Sharing::gathered, problem, ranks, INT32_MAX);
    const TuningConfig usual = default_collective_matmul_config(problem, ranks);
    const MatmulTiling t(problem, options_.config.value_or(usual));
    p_ = t;
    MatmulProblem all = of_all_ranks(problem, ranks);
    all.keeps_gathered = false;
    if (t.a_scale == Scale::tensor) {
      all.a_scale = Scale::row;
      spread_ = load(spread_scales(ranks));
    }
    const auto record_with = [&](const MatmulProblem& each, const TuningConfig& config) {
      return matmul(each, config, options_.epilogue);
    };
    multiply_ = load(build_to_fit(all, options_.config.value_or(usual), usual, record_with));
    if (t.strided || t.keeps_gathered) {
      const int64_t row_bytes = t.strided ? 0 : t.k.value_or(0) * bit_width(t.dtype) / 8;
      copy_ = load(sum_slots({1, t.k, t.dtype, t.dtype, std::gcd(t.alignment, row_bytes)}));
    }
    return record("all_gather_matmul", [&] {
      const GatherOperands x(t, ranks);
      if (options_.epilogue) {
        options_.epilogue->declare(
            {x.out.size(0), x.out.size(1), t.epi_tile_m, t.epi_tile_n, *t.out_dtype, x.groups});
      }
      scratch("rows", t.dtype, {x.m * ranks, ceil_div(x.k, pitch_unit()) * pitch_unit()});
      scratch("scales", f32, {x.m * ranks, t.has_block_scales() ? x.a_scale->size(1) : Term(1)});
      scratch("scales of ranks", f32, {ranks});
    });
  }

  int64_t pitch_unit() const {
    return p_.strided ? ceil_div(p_.alignment * 8, bit_width(p_.dtype)) : 1;
  }

  void enqueue(Arguments arguments) const override {
    const LocalStreams streams = composite_->streams();
    const int ranks = mesh_.size();
    Views own = views_of(arguments, "a");
    const int64_t m = own.front().shape[0];
    const int64_t k = own.front().shape[1];
    const Views rows =
        scratch_views(0, p_.dtype, ranks * m, k, ceil_div(k, pitch_unit()) * pitch_unit());
    if (p_.strided) {
      const Views packed = rows_of(rows, m, std::identity(), 0, m);
      (*copy_)(streams, stacked(own, 1), packed);
      own = packed;
    }
    for (TensorView& view : own) view.strides = {pitch_of(rows.front()), 1};
    all_gather(mesh_, as_bytes(own), as_bytes(rows), streams);
    if (p_.keeps_gathered) (*copy_)(streams, stacked(rows, 1), views_of(arguments, "gathered"));
    run(*multiply_, arguments, {{"a", rows}, {"a_scale", gather_scales(arguments, m)}});
  }

  Views gather_scales(Arguments arguments, int64_t m) const {
    if (p_.a_scale == Scale::none) return {};
    const LocalStreams streams = composite_->streams();
    const int ranks = mesh_.size();
    const Views own = views_of(arguments, "a_scale");
    const int64_t width = p_.a_scale == Scale::block ? own.front().shape[1] : 1;
    Views all = scratch_views(1, f32, ranks * m, width, width);
    if (spread_) {
      const Views each = scratch_views(2, f32, ranks, 1, 1);
      all_gather(mesh_, own, each, streams);
      (*spread_)(streams, each, scratch_views(1, f32, ranks, m, m));
    } else {
      all_gather(mesh_, own, all, streams);
    }
    if (p_.a_scale == Scale::block) return all;
    for (TensorView& view : all) view = {view.address, f32, {ranks * m}};
    return all;
  }

  MatmulProblem p_;
  std::optional<MeshInstance> copy_;
  std::optional<MeshInstance> spread_;
  std::optional<MeshInstance> multiply_;
};

class MultiplyThenSum : public Transfers {
 public:
  MultiplyThenSum(Sharing sharing, const MatmulProblem& problem, const Mesh& mesh,
                  const CollectiveOptions& options)
      : Transfers(mesh, options), scatters_(sharing == Sharing::scattered) {
    prepare([&] { return load_kernels(sharing, problem); });
  }

 private:
  Kernel load_kernels(Sharing sharing, const MatmulProblem& problem) {
    const int ranks = mesh_.size();
    check_collective(sharing, problem, ranks, INT32_MAX);
    check_epilogue(problem, options_.epilogue.has_value());
    MatmulProblem all = of_all_ranks(problem, scatters_ ? ranks : 1);
    all.adds_residual = false;
    all.norm_eps.reset();
    // Without a split along k, it gives the fused kernel's bits.
    all.batch_invariant |= scatters_ && !options_.config;
    const MatmulTiling t(problem,
                         options_.config.value_or(default_collective_matmul_config(problem, 1)));
    const MatmulTiling partial = partial_tiling(all, options_.config.value_or(t));
    MatmulProblem sent = partial;
    sent.strided = true;
    sent.alignment = std::max<int64_t>(chunk_alignment(problem), 2);
    is_gated_ = t.gated;
    dtype_ = t.partial_dtype;
    unit_ = std::max<int64_t>(8, sent.alignment / 2);
    multiply_ = load(options_.config ? matmul(sent, partial) : matmul(sent));
    if (scatters_) copy_ = load(sum_slots({1, t.n, dtype_, dtype_}));
    finish_ = load(record("finish", [&] { scatters_ ? add_up(t) : normalize(t); }));
    return record(scatters_ ? "matmul_reduce_scatter" : "matmul_all_reduce", [&] {
      const MatmulOperands x(t, sharing, ranks);
      if (scatters_) {
        const ScatteredOutput out(t, x.out, piece_of(t), options_.epilogue);
      } else {
        const ReducedOutput out(t, x.out);
      }
      scratch("partials", dtype_, {scatters_ ? 2 : 1, x.a.size(0), ceil_div(x.n, unit_) * unit_});
    });
  }

  static PieceShape piece_of(const MatmulTiling& t) {
    return {finished_rows, t.piece_columns != 0 ? t.piece_columns : 256};
  }

  Ref declare_partials(const MatmulOperands& x, int64_t count) const {
    const Value pitch = ceil_div(x.n, unit_) * unit_;
    return input("partials", dtype_, {count, x.m, x.n}, {{x.m * pitch, pitch, 1}});
  }

  void add_up(const MatmulTiling& t) const {
    const int ranks = mesh_.size();
    const PieceShape piece = piece_of(t);
    const MatmulOperands x(t, Sharing::scattered, ranks);
    const ScatteredOutput out(t, x.out, piece, options_.epilogue);
    const Ref partials = declare_partials(x, ranks);
    const Value width = x.out.size(1);
    const Slice rows = slice(grid_axis("row", ceil_div(x.m, piece.rows)) * piece.rows, piece.rows);
    const Slice columns =
        slice(grid_axis("column", ceil_div(width, piece.columns)) * piece.columns, piece.columns);
    out.store(rows, columns, [&](int64_t half) {
      return sum_over_ranks(t, ranks, piece, finishing_room, [&](const Slice& some) {
        return partials[{some, rows, slice(half * width, width)}][{whole, whole, columns}].load();
      });
    });
  }

  void normalize(const MatmulTiling& t) const {
    const MatmulOperands x(t, Sharing::summed);
    const ReducedOutput out(t, x.out);
    const Ref totals = declare_partials(x, 1)[0];
    const Axis row = grid_axis("row", x.m);
    const auto take = [&](const Slice& columns) {
      return totals[{slice(row, 1), columns}].load().as(x.out.dtype());
    };
    out.store_row(row, take, finishing_room);
  }

  void enqueue(Arguments arguments) const override {
    const LocalStreams streams = composite_->streams();
    const int ranks = scatters_ ? mesh_.size() : 1;
    const int64_t rows = views_of(arguments, "a").front().shape[0];
    const int64_t n = views_of(arguments, "out").front().shape[1] * (is_gated_ ? 2 : 1);
    const int64_t pitch = ceil_div(n, unit_) * unit_;
    const Views partials = scratch_views(0, dtype_, rows, n, pitch);
    run(*multiply_, arguments, {{"out", partials}});
    Views sums = partials;
    if (scatters_) {
      sums = rows_of(partials, rows, [](int) { return 1; }, 0, rows);
      exchange(partials, sums, rows / ranks);
    } else {
      const Views padded = scratch_views(0, dtype_, rows, pitch, pitch);
      all_reduce(mesh_, padded, padded, inlay::Reduction::sum, streams);
    }
    run(*finish_, arguments, {{"partials", stacked(sums, ranks)}});
  }

  void exchange(const Views& partials, const Views& slots, int64_t m) const {
    const int ranks = mesh_.size();
    const auto chunk = [&](const Views& views, int places) {
      return rows_of(views, m, [=](int rank) { return (rank + places) % ranks; }, 0, m);
    };
    for (int distance = 1; distance < ranks; ++distance)
      transfer(chunk(partials, distance), chunk(slots, ranks - distance), distance);
    (*copy_)(composite_->streams(), stacked(chunk(partials, 0), 1), chunk(slots, 0));
    composite_->await_transfers();
  }

  bool scatters_;
  bool is_gated_ = false;
  DType dtype_ = f32;  // Of the partials.
  int64_t unit_ = 8;   // Of their pitch.
  std::optional<MeshInstance> multiply_;
  std::optional<MeshInstance> copy_;
  std::optional<MeshInstance> finish_;
};

}  // namespace

std::shared_ptr<Transfers> prepare_in_turn(Sharing sharing, const MatmulProblem& problem,
                                           const Mesh& mesh, const CollectiveOptions& options) {
  if (sharing == Sharing::gathered)
    return std::make_shared<GatherThenMultiply>(problem, mesh, options);
  return std::make_shared<MultiplyThenSum>(sharing, problem, mesh, options);
}

}  // namespace inlay::detail
