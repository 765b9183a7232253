// The collective matmuls, made ready on any mesh.
#pragma once

#include <functional>
#include <optional>

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/kernels/matmul/config.h"
#include "inlay/dsl/parts/epilogue.h"
#include "inlay/runtime/launch/instance.h"
#include "inlay/runtime/mesh/collectives.h"

namespace inlay {
namespace detail {
enum class Sharing : uint8_t;
}  // namespace detail

/// Both give the same bits, except in an all-reduce or with a `split_k`.
enum class CollectivePath : uint8_t {
  mapped,     ///< One fused kernel, which reaches into its peers' memory.
  transfers,  ///< Matmuls, and transfers beside or between them: NCCL's, between processes.
};

/// How a CollectiveMatmul is built, compiled and prepared.
struct CollectiveOptions {
  /// By default `mapped`, if the mesh maps its peers and has at most 16 ranks.
  std::optional<CollectivePath> path{};
  /// By default the kernel's, with its variants. `tuned_all_gather_matmul_config` and its like give
  /// tuned configurations.
  std::optional<TuningConfig> config{};
  PrepareOptions prepare{};
  CompileOptions compiling{};
  std::optional<Epilogue> epilogue{};  ///< An all-reduce takes none.
  SourceLine here = calling_line();    ///< For errors.
};

/// Every process of the mesh makes the same calls.
class CollectiveMatmul {
 public:
  /// See `all_gather_matmul`.
  static CollectiveMatmul all_gather(const MatmulProblem& problem, const Mesh& mesh,
                                     const CollectiveOptions& options = {});
  /// See `matmul_reduce_scatter`.
  static CollectiveMatmul reduce_scatter(const MatmulProblem& problem, const Mesh& mesh,
                                         const CollectiveOptions& options = {});
  /// See `matmul_all_reduce`.
  static CollectiveMatmul all_reduce(const MatmulProblem& problem, const Mesh& mesh,
                                     const CollectiveOptions& options = {});

  CollectivePath path() const { return path_; }

  // As those of a MeshInstance, with the kernel's operands.
  void operator()(const LocalTensors& a, const LocalTensors& b, const LocalTensors& out) const;
  template <typename... Arguments>
    requires(sizeof...(Arguments) > 3)
  void operator()(const Arguments&... arguments) const {
    const detail::MeshArguments all(*signature_, mesh_.local_ranks().size(), arguments...);
    launch(all.by_rank, all.streams);
  }
  void launch(std::span<const std::vector<Argument>> arguments_by_rank,
              LocalStreams streams = {}) const;

 private:
  CollectiveMatmul(detail::Sharing sharing, MatmulProblem problem, const Mesh& mesh,
                   const CollectiveOptions& options);

  Mesh mesh_;
  CollectivePath path_;
  std::shared_ptr<const CompiledKernel> signature_;  // It has no code.
  std::function<void(std::span<const std::vector<Argument>>, LocalStreams)> launch_;
};

}  // namespace inlay
