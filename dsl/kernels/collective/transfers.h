// The collective matmuls on a mesh that does not map its peers. It is not installed.
#pragma once

#include <map>

#include "inlay/dsl/kernels/collective/collective_matmul.h"
#include "inlay/dsl/kernels/collective/config.h"
#include "inlay/runtime/launch/composite.h"

namespace inlay::detail {

class Transfers {
 public:
  virtual ~Transfers() = default;

  /// It has the fused kernel's operands, and then the scratch.
  const CompiledKernel& whole_kernel() const { return whole_; }
  void launch(std::span<const std::vector<Argument>> arguments_by_rank, LocalStreams streams) const;

 protected:
  /// A matrix on each local rank.
  using Views = std::vector<TensorView>;
  using Arguments = std::span<const std::vector<Argument>>;

  Transfers(const Mesh& mesh, const CollectiveOptions& options) : mesh_(mesh), options_(options) {}

  /// Every process calls it, once. `load` loads the kernels, and returns the whole.
  void prepare(const std::function<Kernel()>& load);
  virtual void enqueue(Arguments arguments) const = 0;

  /// Leaves some SMs to NCCL if it `overlaps` transfers.
  MeshInstance load(const Kernel& kernel, bool overlaps = false);
  /// Of the operand of that name.
  Views views_of(Arguments arguments, std::string_view operand) const;
  /// Of a scratch operand, with rows `pitch` elements apart.
  Views scratch_views(size_t number, DType dtype, int64_t rows, int64_t columns,
                      int64_t pitch) const;
  /// Passes each operand its namesake: of `own` if that has one, and else of the call.
  void run(const MeshInstance& kernel, Arguments arguments,
           const std::map<std::string, Views>& own) const;

  static int64_t pitch_of(const TensorView& matrix) {
    return matrix.strides.empty() ? matrix.shape[1] : matrix.strides[0];
  }
  /// `count` rows of each view, from `first` rows into the chunk that `chunk_of` gives its rank.
  Views rows_of(const Views& views, int64_t chunk_rows, const std::function<int(int)>& chunk_of,
                int64_t first, int64_t count) const;
  /// As `count` matrices of equal height, one after the other.
  static Views stacked(Views views, int64_t count);
  /// It takes the padding of the rows along.
  void transfer(const Views& sources, const Views& targets, int distance) const;

  Mesh mesh_;
  CollectiveOptions options_;
  std::optional<CompositeLaunch> composite_;

 private:
  size_t position_of(std::string_view operand) const;

  CompiledKernel whole_;
  // The whole never runs an epilogue, so only the kernel that does can tell how it reads.
  std::vector<std::string> in_place_with_out_;
};

/// In bytes. A chunk may start at any row, so it is only as aligned as the rows are.
int64_t chunk_alignment(const MatmulProblem& problem);

/// Throws as CollectiveMatmul's functions do.
std::shared_ptr<Transfers> prepare_transfers(Sharing sharing, const MatmulProblem& problem,
                                             const Mesh& mesh, const CollectiveOptions& options);
// Its two ways. The first, in chunked_matmul.cpp, is for a bare 16-bit all-gather or
// reduce-scatter.
std::shared_ptr<Transfers> prepare_chunked(Sharing sharing, const MatmulProblem& problem,
                                           const Mesh& mesh, const CollectiveOptions& options);
std::shared_ptr<Transfers> prepare_in_turn(Sharing sharing, const MatmulProblem& problem,
                                           const Mesh& mesh, const CollectiveOptions& options);

}  // namespace inlay::detail
