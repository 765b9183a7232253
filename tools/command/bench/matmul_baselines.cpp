#include "inlay/tools/command/bench/matmul_baselines.h"

#include <algorithm>

#include "inlay/dsl/kernels/collective/sum_slots.h"
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/description.h"
#include "inlay/dsl/kernels/matmul/matmul.h"
#include "inlay/dsl/kernels/matmul/tiling.h"
#include "inlay/runtime/mesh/collectives.h"
#include "inlay/tools/baselines/cublaslt.h"

namespace inlay::command {
namespace {

using Views = std::vector<TensorView>;
using Enqueue = std::function<void(size_t set)>;

bool scatters(const Workload& workload) { return workload.binding.parameters.has("partial_dtype"); }

bool reduces_for_all(const Workload& workload) { return workload.binding.parameters.has("norm"); }

// The baselines that exchange data do only the bare product.
void require_bare(const Workload& workload) {
  const MatmulProblem problem = detail::described_problem(workload.binding.parameters);
  if (!is_bare_product(workload.binding.parameters) || bit_width(problem.dtype) != 16 ||
      problem.keeps_gathered || problem.adds_residual || problem.norm_eps)
    throw DeviceError("this baseline is only for a bare product of 16-bit operands");
}

// The type, nearest to `out`, in which cuBLASLt gives an unscaled product.
DType bare_type(DType input, DType out) {
  if (input == i8) return i32;
  if (out == f32 || out == f16 || out == bf16) return out;
  return input == f16 ? f16 : bf16;
}

TensorView rows_of(const TensorView& dense, int64_t first, int64_t count) {
  const int64_t row_bytes = dense.shape[1] * detail::element_bytes(dense.dtype);
  return {dense.address + first * row_bytes, dense.dtype, {count, dense.shape[1]}};
}

// Each local rank's whole product, for each operand set.
class Products {
 public:
  struct Operands {
    Views a;
    Views b;
    Views out;
    std::optional<CublasLtMatmul::BlockScales> scales{};
  };

  /// A reduce-scatter's products are left in memory of their own, as `scattered_dtype`.
  explicit Products(const Workload& workload, std::optional<DType> scattered_dtype = {})
      : workload_(&workload) {
    const Mesh& mesh = workload.mesh;
    for (size_t set = 0; set < workload.sets.size(); ++set) {
      Operands& x =
          sets_.emplace_back(Operands{workload.sets.views(set, "a"), workload.sets.views(set, "b"),
                                      workload.sets.views(set, "out")});
      if (workload.binding.parameters.has("epilogue") &&
          !is_bare_product(workload.binding.parameters)) {
        const MatmulProblem problem = detail::described_problem(workload.binding.parameters);
        Shape shape = x.out[0].shape;
        shape.back() *= problem.gated ? 2 : 1;
        x.out = allocate(bare_type(problem.dtype, x.out[0].dtype), shape);
      }
      if (detail::described_problem(workload.binding.parameters).a_scale == Scale::block &&
          mesh.size() == 1)
        x.scales = {turned(workload.sets.views(set, "a_scale")[0]),
                    workload.sets.views(set, "b_scale")[0]};
      if (mesh.size() == 1) continue;
      if (scatters(workload)) {
        x.out = allocate(scattered_dtype.value_or(x.out[0].dtype),
                         {x.a[0].shape[0], x.out[0].shape[1]});
      } else {
        x.a = allocate(x.a[0].dtype, {x.out[0].shape[0], x.a[0].shape[1]});
      }
    }
  }

  const Operands& operator[](size_t set) const { return sets_[set]; }
  Operands& operator[](size_t set) { return sets_[set]; }

  Views allocate(DType dtype, const Shape& shape) {
    Views views;
    for (const int rank : workload_->mesh.local_ranks()) {
      memory_.push_back(workload_->mesh.device(rank).allocate(dtype, shape));
      views.push_back(memory_.back().view());
    }
    return views;
  }

  /// cuBLASLt wants a's scales with those of neighbouring rows side by side.
  TensorView turned(const TensorView& scales) {
    const std::vector<double> values = workload_->mesh.device(0).borrow_buffer(scales).read();
    const auto [rows, blocks] = std::pair(scales.shape.end()[-2], scales.shape.back());
    std::vector<double> moved(values.size());
    for (int64_t at = 0; at < rows * blocks; ++at)
      moved[at % blocks * rows + at / blocks] = values[at];
    const TensorView view = allocate(f32, scales.shape).front();
    memory_.back().write(moved);
    return view;
  }

  void poison_memory() const {
    for (const Buffer& buffer : memory_) buffer.fill_bytes(poison);
  }

  void gather(size_t set) const {
    try {
      all_gather(workload_->mesh, workload_->sets.views(set, "a"), sets_[set].a);
    } catch (const ArgumentError& error) {
      throw DeviceError(error.what());
    }
  }

  const Products& gathered() const {
    if (workload_->mesh.size() == 1 || scatters(*workload_)) return *this;
    for (size_t set = 0; set < sets_.size(); ++set) gather(set);
    workload_->mesh.synchronize();
    return *this;
  }

  /// The fastest of a few configurations, on each rank's share of the SMs.
  Enqueue by_inlay(const Timer& timer) const {
    const MatmulProblem own = detail::described_problem(workload_->binding.parameters);
    MatmulProblem problem{sets_[0].a[0].shape[0], own.n,        own.k,       own.dtype,
                          sets_[0].out[0].dtype,  own.b_layout, own.strided, own.alignment};
    problem.fast_accumulation = own.fast_accumulation;
    problem.target = own.target;
    const TuningConfig simplest = detail::simplest_config(problem);
    std::vector<TuningConfig> configs{simplest, default_matmul_config(problem),
                                      detail::with_usual_schedule(problem, simplest)};
    if (!own.gated) {
      configs.push_back(detail::tuning_config(workload_->binding.parameters));
      // Partials in f32 would not fit beside the sums.
      configs.back().defer_stores &= problem.out_dtype == detail::checked(own).out_dtype;
    }
    std::vector<Contender> candidates;
    for (const TuningConfig& config : configs) {
      const MeshInstance instance(compile(matmul(problem, config)), workload_->mesh);
      candidates.push_back({workload_->mesh.streams(), [instance, products = *this](size_t set) {
                              instance(products[set].a, products[set].b, products[set].out);
                            }});
    }
    const std::vector<double> times = timer(candidates, sets_.size(), Load::survey);
    return candidates[std::ranges::min_element(times) - times.begin()].enqueue;
  }

  /// On the first local rank's stream.
  Enqueue by_cublaslt(const Timer& timer) const {
    const std::span<const Stream> stream = workload_->mesh.streams().first(1);
    const Operands& example = sets_[0];
    const CublasLtMatmul library(
        workload_->mesh.devices().front(), example.a[0], example.b[0], example.out[0],
        detail::described_problem(workload_->binding.parameters), example.scales);
    std::vector<Contender> candidates;
    for (size_t algorithm = 0; algorithm < library.algorithm_count(); ++algorithm) {
      const auto enqueue = [=, products = *this](size_t set) {
        const auto& [a, b, out, scales] = products[set];
        for (size_t i = 0; i < a.size(); ++i)
          library.enqueue(algorithm, stream.front(), a[i], b[i], out[i], scales);
      };
      try {
        enqueue(0);
        candidates.push_back({stream, enqueue});
      } catch (const DeviceError&) {
        // A heuristic is only a proposal, which the library may still refuse.
        if (candidates.empty() && algorithm + 1 == library.algorithm_count()) throw;
      }
    }
    const std::vector<double> times = timer(candidates, sets_.size(), Load::survey);
    return candidates[std::ranges::min_element(times) - times.begin()].enqueue;
  }

 private:
  const Workload* workload_;
  std::vector<Operands> sets_;
  std::vector<Buffer> memory_;
};

// Adds up `count` dense matrices, `pitch` elements apart, into the workload's output.
std::function<void(size_t, const Views&)> prepare_sum(const Workload& workload, int count,
                                                      int64_t pitch) {
  const MatmulProblem problem = detail::described_problem(workload.binding.parameters);
  const TensorView out = workload.sets.views(0, "out").front();
  const int64_t n = out.shape[1];
  const MeshInstance sum(
      compile(detail::sum_slots({count, n, problem.partial_dtype, out.dtype, n % 8 == 0 ? 16 : 2})),
      workload.mesh);
  return [=, &workload](size_t set, Views slots) {
    for (TensorView& view : slots)
      view = {view.address, view.dtype, {count, out.shape[0], n}, {pitch, n, 1}};
    sum(slots, workload.sets.views(set, "out"));
  };
}

// Each rank's own rows are in their place already, so only the others' move.
Enqueue copy_then_multiply(const Workload& workload, const Timer& timer) {
  const Products products = Products(workload).gathered();
  return [=, multiply = products.by_inlay(timer), &mesh = workload.mesh](size_t set) {
    Views own;
    for (const TensorView& all : products[set].a) {
      const int64_t m = all.shape[0] / mesh.size();
      own.push_back(rows_of(all, std::ssize(own) * m, m));
    }
    all_gather(mesh, own, products[set].a);
    multiply(set);
  };
}

// A rank has a square of chunks. It multiplies into its row and sums its column, so that its own
// partial is not copied.
Enqueue multiply_then_copy(const Workload& workload, const Timer& timer) {
  const Mesh& mesh = workload.mesh;
  const int64_t ranks = mesh.size();
  Products products(workload);
  const int64_t m = products[0].out[0].shape[0] / ranks;
  const int64_t n = products[0].out[0].shape[1];
  const DType dtype = detail::described_problem(workload.binding.parameters).partial_dtype;
  const Views squares = products.allocate(dtype, {ranks * ranks * m, n});
  const auto chunk = [=](int64_t rank, int64_t sender, int64_t owner) {
    return rows_of(squares[rank], (sender * ranks + owner) * m, m);
  };
  Views rows;
  Views columns;
  for (int rank = 0; rank < ranks; ++rank) {
    rows.push_back(rows_of(squares[rank], rank * ranks * m, ranks * m));
    columns.push_back(chunk(rank, 0, rank));
  }
  for (size_t set = 0; set < workload.sets.size(); ++set) products[set].out = rows;
  std::vector<std::tuple<Stream, Buffer, Buffer>> copies;
  for (int owner = 0; owner < ranks; ++owner) {
    const Device& device = mesh.device(owner);
    for (int sender = 0; sender < ranks; ++sender) {
      if (sender == owner) continue;
      copies.emplace_back(mesh.stream(owner), device.borrow_buffer(chunk(owner, sender, owner)),
                          device.borrow_buffer(chunk(sender, sender, owner)));
    }
  }
  return [=, &mesh, multiply = products.by_inlay(timer),
          sum = prepare_sum(workload, mesh.size(), ranks * m * n)](size_t set) {
    multiply(set);
    barrier(mesh);
    for (const auto& [stream, to, from] : copies) stream.copy(to, from);
    sum(set, columns);
    barrier(mesh);
  };
}

}  // namespace

bool is_bare_product(const Parameters& parameters) {
  const MatmulProblem problem = detail::checked(detail::described_problem(parameters));
  return !detail::described_epilogue(parameters) && problem.a_scale == problem.b_scale &&
         (problem.a_scale == Scale::none || problem.a_scale == Scale::block) &&
         problem.out_dtype == bare_type(problem.dtype, *problem.out_dtype);
}

Contender matmuls_alone(const Workload& workload, const Timer& timer) {
  return {workload.mesh.streams(), Products(workload).gathered().by_inlay(timer)};
}

Contender fastest_cublaslt(const Workload& workload, const Timer& timer) {
  return {workload.mesh.streams().first(1), Products(workload).gathered().by_cublaslt(timer)};
}

// Streams that are captured into graphs of their own cannot wait for each other.
Contender copies_and_matmuls(const Workload& workload, const Timer& timer) {
  require_bare(workload);
  return {workload.mesh.streams(),
          scatters(workload) ? multiply_then_copy(workload, timer)
                             : copy_then_multiply(workload, timer),
          /*is_captured=*/false};
}

Contender nccl_and_cublaslt(const Workload& workload, const Timer& timer) {
  require_bare(workload);
  const Mesh& mesh = workload.mesh;
  const DType partial_dtype = detail::described_problem(workload.binding.parameters).partial_dtype;
  Products products(workload, partial_dtype);
  if (!scatters(workload)) {
    const Enqueue multiply = products.gathered().by_cublaslt(timer);
    // Otherwise the result would be right even if a later collective moved nothing.
    products.poison_memory();
    return {mesh.streams(), [=](size_t set) {
              const detail::BareCollectives bare;
              products.gather(set);
              multiply(set);
            }};
  }
  const TensorView out = workload.sets.views(0, "out").front();
  const Views reduced = products.allocate(partial_dtype, out.shape);
  const bool converts =
      out.dtype != partial_dtype || out.strides != detail::row_major_strides(out.shape);
  return {mesh.streams(), [=, &workload, multiply = products.by_cublaslt(timer),
                           convert = prepare_sum(workload, 1, 0)](size_t set) {
            const detail::BareCollectives bare;
            multiply(set);
            const auto reduce = reduces_for_all(workload) ? all_reduce : reduce_scatter;
            reduce(workload.mesh, products[set].out,
                   converts ? reduced : workload.sets.views(set, "out"), Reduction::sum, {});
            if (converts) convert(set, reduced);
          }};
}

}  // namespace inlay::command
