#include "inlay/dsl/kernels/collective/collective_matmul.h"

#include <fmt/format.h>

#include "inlay/dsl/kernels/collective/transfers.h"
#include "inlay/dsl/kernels/config_checks.h"

namespace inlay {
namespace {

using detail::Sharing;

Kernel record_fused(Sharing sharing, const MatmulProblem& problem, int ranks,
                    const CollectiveOptions& options) {
  if (sharing == Sharing::summed) return detail::build_all_reduce(problem, ranks, options.config);
  const auto build =
      sharing == Sharing::gathered ? detail::build_all_gather : detail::build_reduce_scatter;
  return build(problem, ranks, options.config, options.epilogue);
}

CollectivePath default_path(const Mesh& mesh) {
  const bool fuses = mesh.maps_peers() && mesh.size() <= detail::max_fused_ranks;
  return fuses ? CollectivePath::mapped : CollectivePath::transfers;
}

}  // namespace

CollectiveMatmul CollectiveMatmul::all_gather(const MatmulProblem& problem, const Mesh& mesh,
                                              const CollectiveOptions& options) {
  return {Sharing::gathered, problem, mesh, options};
}

CollectiveMatmul CollectiveMatmul::reduce_scatter(const MatmulProblem& problem, const Mesh& mesh,
                                                  const CollectiveOptions& options) {
  return {Sharing::scattered, problem, mesh, options};
}

CollectiveMatmul CollectiveMatmul::all_reduce(const MatmulProblem& problem, const Mesh& mesh,
                                              const CollectiveOptions& options) {
  return {Sharing::summed, problem, mesh, options};
}

CollectiveMatmul::CollectiveMatmul(Sharing sharing, MatmulProblem problem, const Mesh& mesh,
                                   const CollectiveOptions& options)
    : mesh_(mesh), path_(options.path.value_or(default_path(mesh))) {
  const int ranks = mesh.size();
  if (problem.target == Target()) problem.target = target_of(mesh, options.prepare.sm_count);
  // One rank has nothing to transfer.
  const bool fuses = path_ == CollectivePath::mapped || ranks == 1;
  CompiledKernel fused;
  mesh.agree([&] {
    detail::require(sharing != Sharing::summed || !options.epilogue,
                    "an all-reduce takes no epilogue");
    if (fuses) {
      fused = compile(record_fused(sharing, problem, ranks, options), mesh.devices().front(),
                      options.compiling);
    }
    return fmt::format("takes the {} path", fuses ? "mapped" : "transfers");
  });
  if (!fuses) {
    const auto transfers = detail::prepare_transfers(sharing, problem, mesh, options);
    signature_ = {transfers, &transfers->whole_kernel()};
    launch_ = std::bind_front(&detail::Transfers::launch, transfers);
    return;
  }
  signature_ = std::make_shared<CompiledKernel>(CompiledKernel{fused.name, "", fused.signature});
  launch_ = std::bind_front(&MeshInstance::launch,
                            MeshInstance(std::move(fused), mesh, options.prepare, options.here));
}

void CollectiveMatmul::operator()(const LocalTensors& a, const LocalTensors& b,
                                  const LocalTensors& out) const {
  std::vector<std::vector<Argument>> by_rank(mesh_.local_ranks().size());
  for (const LocalTensors* tensors : {&a, &b, &out}) {
    // The launch refuses this count, in step with the other processes.
    if (const size_t given = tensors->each.size(); given != by_rank.size())
      return launch(std::vector<std::vector<Argument>>(given));
    for (size_t local = 0; local < by_rank.size(); ++local)
      by_rank[local].push_back(tensors->each[local]);
  }
  launch(by_rank);
}

void CollectiveMatmul::launch(std::span<const std::vector<Argument>> arguments_by_rank,
                              LocalStreams streams) const {
  launch_(arguments_by_rank, streams);
}

}  // namespace inlay
