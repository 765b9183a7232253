// A matmul for each chunk, while a second stream moves another.
#include "inlay/dsl/kernels/collective/sum_slots.h"
#include "inlay/dsl/kernels/collective/transfers.h"
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/matmul.h"

namespace inlay::detail {
namespace {

class ChunkedMatmul : public Transfers {
 public:
  ChunkedMatmul(Sharing sharing, const MatmulProblem& problem, const Mesh& mesh,
                const CollectiveOptions& options)
      : Transfers(mesh, options), sharing_(sharing) {
    prepare([&] { return load_kernels(problem); });
  }

 private:
  Kernel load_kernels(const MatmulProblem& problem) {
    const bool gathers = sharing_ == Sharing::gathered;
    check_collective(sharing_, problem, mesh_.size(), INT32_MAX);
    const MatmulTiling t(problem, options_.config.value_or(simplest_config(problem)));
    require_two_consumers(t);
    MatmulProblem chunk = problem;
    chunk.strided = true;
    chunk.alignment = chunk_alignment(t);
    slot_dtype_ = gathers ? t.dtype : t.partial_dtype;
    slot_pitch_unit_ = ceil_div(chunk.alignment * 8, bit_width(slot_dtype_));
    if (!gathers) {
      chunk.out_dtype = slot_dtype_;
      if (t.m) chunk.m = ceil_div(*t.m, 2);
    }
    TuningConfig config = options_.config ? *options_.config : simplest_config(chunk);
    config.defer_stores &= gathers;
    chunk.m.reset();

    multiply_ = load(matmul(chunk, config), /*overlaps=*/true);
    if (!gathers) {
      sum_ = load(sum_slots({mesh_.size(), t.n, slot_dtype_, *t.out_dtype, chunk.alignment}));
    } else if (t.strided) {
      sum_ = load(sum_slots({1, t.k, t.dtype, t.dtype, chunk.alignment}));
    }
    return record(gathers ? "all_gather_matmul" : "matmul_reduce_scatter", [&] {
      const MatmulOperands x(t, sharing_, mesh_.size());
      const Ref& sent = gathers ? x.a : x.out;
      scratch("slots", slot_dtype_,
              {gathers && !t.strided ? mesh_.size() - 1 : mesh_.size(), sent.size(0),
               ceil_div(sent.size(1), slot_pitch_unit_) * slot_pitch_unit_});
    });
  }

  void enqueue(Arguments arguments) const override {
    const Views a = views_of(arguments, "a");
    const Views b = views_of(arguments, "b");
    const Views out = views_of(arguments, "out");
    sharing_ == Sharing::gathered ? gather(a, b, out) : scatter(a, b, out);
  }

  // In step s, a rank multiplies the rows of the rank s places on, while the next rank's arrive.
  void gather(const Views& a, const Views& b, const Views& out) const {
    const LocalStreams streams = composite_->streams();
    const int ranks = mesh_.size();
    const int64_t m = a.front().shape[0];
    const Views all = slots(m, a.front().shape[1]);
    const auto slot = [&](int index) { return rows_of(all, m, [=](int) { return index; }, 0, m); };
    const Views own = sum_ ? slot(ranks - 1) : a;
    if (sum_) (*sum_)(streams, stacked(a, 1), own);
    for (int step = 0; step < ranks; ++step) {
      if (step + 1 < ranks) transfer(own, slot(step), ranks - (step + 1));
      (*multiply_)(streams, step == 0 ? own : slot(step - 1), b,
                   rows_of(out, m, [=](int rank) { return (rank + step) % ranks; }, 0, m));
      composite_->await_transfers();
    }
  }

  // A rank's own slot is free until the end, so its halves take turns: while one is sent, the other
  // gets the next partial.
  void scatter(const Views& a, const Views& b, const Views& out) const {
    const LocalStreams streams = composite_->streams();
    const int ranks = mesh_.size();
    const int64_t m = out.front().shape[0];
    const Views all = slots(ranks * m, out.front().shape[1]);
    const auto ahead = [=](int places) {
      return [=](int rank) { return (rank + places) % ranks; };
    };
    for (int distance = 1; distance <= ranks; ++distance) {
      for (const auto& [first, count] :
           {std::pair(int64_t{0}, m - m / 2), std::pair(m - m / 2, m / 2)}) {
        const Views partial = rows_of(all, m, ahead(0), first, count);
        (*multiply_)(streams, rows_of(a, m, ahead(distance), first, count), b, partial);
        composite_->await_transfers();
        if (distance == ranks) continue;
        transfer(partial, rows_of(all, m, ahead(ranks - distance), first, count), distance);
      }
    }
    (*sum_)(streams, stacked(all, ranks), out);
  }

  Views slots(int64_t rows, int64_t columns) const {
    return scratch_views(0, slot_dtype_, rows, columns,
                         ceil_div(columns, slot_pitch_unit_) * slot_pitch_unit_);
  }

  Sharing sharing_;
  DType slot_dtype_ = f32;
  int64_t slot_pitch_unit_ = 1;
  std::optional<MeshInstance> multiply_;
  /// Adds up the partials, or closes the gaps in a strided `a`.
  std::optional<MeshInstance> sum_;
};

}  // namespace

std::shared_ptr<Transfers> prepare_chunked(Sharing sharing, const MatmulProblem& problem,
                                           const Mesh& mesh, const CollectiveOptions& options) {
  return std::make_shared<ChunkedMatmul>(sharing, problem, mesh, options);
}

}  // namespace inlay::detail
