#include "inlay/tools/bench/benchmarks.h"

#include <algorithm>

#include "inlay/dsl/kernels/matmul.h"
#include "inlay/tools/bench/cublaslt.h"
#include "inlay/tools/command/library_kernels.h"

namespace inlay::command {
namespace {

Settings matmul_shape(int m, int n, int k, const char* b_layout) {
  return {{"m", std::to_string(m)},
          {"n", std::to_string(n)},
          {"k", std::to_string(k)},
          {"b_layout", b_layout}};
}

std::vector<Settings> matmul_suite() {
  return {
      matmul_shape(1024, 1024, 1024, "kn"),  matmul_shape(2048, 2048, 2048, "kn"),
      matmul_shape(4096, 4096, 4096, "kn"),  matmul_shape(8192, 8192, 8192, "kn"),
      matmul_shape(1024, 4096, 4096, "kn"),  matmul_shape(4096, 8192, 4096, "kn"),
      matmul_shape(3072, 576, 4096, "kn"),   matmul_shape(4000, 4008, 4104, "kn"),
      matmul_shape(4096, 28672, 4096, "nk"), matmul_shape(4096, 4096, 14336, "nk"),
      matmul_shape(512, 6144, 4096, "nk"),   matmul_shape(128, 14336, 4096, "nk"),
      matmul_shape(16, 8192, 8192, "nk"),
  };
}

// Each rank's product of all of `a` with its own `b`, on the workload's operand sets.
class GatheredProducts {
 public:
  struct Operands {
    const TensorView& a;
    const TensorView& b;
    const TensorView& out;
  };

  explicit GatheredProducts(const Workload& workload) : workload_(&workload) {
    if (workload.mesh.size() == 1) return;
    BoundOperand a = workload.binding.operands.front();
    a.spec.sharded_dim.reset();
    a.shape = a.whole_shape;
    a.strides = row_major_strides(a.shape);
    const Binding only_a{{a}, {}, workload.binding.parameters};
    gathered_.emplace_back(only_a, workload.mesh).write_inputs(workload.inputs);
    while (gathered_.size() < workload.sets.size()) {
      gathered_.emplace_back(only_a, workload.mesh);
      gathered_.back().copy_from(gathered_.front());
    }
    workload.mesh.synchronize();
  }

  int ranks() const { return workload_->mesh.size(); }

  Operands operands(size_t set, int rank) const {
    const OperandSet& own = workload_->sets[set];
    const OperandSet& with_a = gathered_.empty() ? own : gathered_[set];
    return {with_a.view("a", rank), own.view("b", rank), own.view("out", rank)};
  }

 private:
  const Workload* workload_;
  std::vector<OperandSet> gathered_;
};

Contender gathered_matmul(const Workload& workload, const Timer&) {
  const GatheredProducts products(workload);
  MatmulProblem problem = matmul_problem(workload.binding.parameters);
  problem.m = products.operands(0, 0).a.shape[0];
  const MeshInstance instance(compile(matmul(problem)), workload.mesh);
  return {workload.mesh.streams(), [=](size_t set) {
            std::vector<std::vector<Argument>> by_rank;
            for (int rank = 0; rank < products.ranks(); ++rank) {
              const auto [a, b, out] = products.operands(set, rank);
              by_rank.push_back({a, b, out});
            }
            instance.launch(by_rank);
          }};
}

// All ranks' products in turn, each on the whole GPU.
Contender fastest_cublaslt(const Workload& workload, const Timer& timer) {
  const GatheredProducts products(workload);
  const Stream stream = workload.mesh.stream(0);
  const auto example = products.operands(0, 0);
  const CublasLtMatmul library(workload.mesh.device(0), example.a, example.b, example.out,
                               matmul_problem(workload.binding.parameters).b_layout);
  std::vector<Contender> candidates;
  for (size_t algorithm = 0; algorithm < library.algorithm_count(); ++algorithm) {
    const auto enqueue = [=](size_t set) {
      for (int rank = 0; rank < products.ranks(); ++rank) {
        const auto [a, b, out] = products.operands(set, rank);
        library.enqueue(algorithm, stream, a, b, out);
      }
    };
    try {
      enqueue(0);
      candidates.push_back({workload.mesh.streams().first(1), enqueue});
    } catch (const DeviceError&) {
      // A heuristic is only a proposal, which the library may still refuse.
      if (candidates.empty() && algorithm + 1 == library.algorithm_count()) throw;
    }
  }
  const std::vector<double> times = timer(candidates, workload.sets.size(), Load::survey);
  return candidates[std::ranges::min_element(times) - times.begin()];
}

// On an H100 a copy takes a fifth longer inside a graph than outside.
Contender device_copy(const Workload& workload, const Timer&) {
  const auto copy = [&workload](size_t set) {
    const OperandSet& operands = workload.sets[set];
    workload.mesh.stream(0).copy(operands.buffer("out", 0), operands.buffer("x", 0));
  };
  return {workload.mesh.streams().first(1), copy, /*is_captured=*/false};
}

double matmul_flops(const Parameters& parameters) {
  const double ranks = parameters.ranks();
  return 2 * (ranks * parameters.real("m")) * (ranks * parameters.real("n")) * parameters.real("k");
}

std::vector<std::string> tuning_config_fields() {
  std::vector<std::string> names;
  for (const auto& [name, value] : settings_of({})) names.push_back(name);
  return names;
}

}  // namespace

Benchmark benchmark_of(std::string_view kernel) {
  const Baseline cublaslt{"cuBLASLt", fastest_cublaslt};
  if (kernel == "matmul") {
    return {.suite = matmul_suite(),
            .suite_ranks = {1},
            .size_parameters = {"m", "n", "k"},
            .tuning_parameters = tuning_config_fields(),
            .baselines = {cublaslt},
            .flops = matmul_flops,
            .implied_settings = [](const Parameters& p) { return settings_of(tuning_config(p)); }};
  }
  if (kernel == "all_gather_matmul") {
    return {.suite = {matmul_shape(1024, 4096, 4096, "kn")},
            .suite_ranks = {2, 4, 8},
            .size_parameters = {"m", "n", "k"},
            .tuning_parameters = tuning_config_fields(),
            .baselines = {{"gathered matmul", gathered_matmul}, cublaslt},
            .flops = matmul_flops};
  }
  if (kernel == "block_matmul") {
    return {.suite = {{{"m", "4096"}, {"n", "4096"}, {"k", "4096"}}},
            .suite_ranks = {1},
            .size_parameters = {"m", "n", "k"},
            .tuning_parameters = {"block_m", "block_n", "block_k"},
            .baselines = {cublaslt},
            .flops = matmul_flops};
  }
  if (kernel == "rms_norm" || kernel == "softmax") {
    return {.suite = {{{"rows", "32768"}, {"width", "8192"}}},
            .suite_ranks = {1},
            .size_parameters = {"rows", "width"},
            .baselines = {{"device copy", device_copy, /*has_same_result=*/false}}};
  }
  return {};
}

}  // namespace inlay::command
