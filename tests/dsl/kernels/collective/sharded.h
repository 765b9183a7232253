// The collective matmuls on any mesh, against a plain reference.
#pragma once

#include "inlay/tests/dsl/harness.h"

namespace inlay::test {

enum class Collective : uint8_t { all_gather, reduce_scatter, all_reduce };

CollectiveMatmul prepare(Collective kind, const MatmulProblem& problem, const Mesh& mesh,
                         const CollectiveOptions& options = {});

std::vector<Buffer> filled(const Mesh& mesh, DType dtype, const Shape& shape, double value);

/// Every rank's operands, which each process makes alike. Their products are exact, but so far
/// apart in size that the order of a sum and the rounding of its terms show.
class Sharded {
 public:
  /// The problem has all its sizes.
  Sharded(Collective kind, const MatmulProblem& problem, int ranks, uint64_t seed);

  /// Each rank's, one after another.
  Arrays inputs() const;
  Numbers expected() const;
  /// Launches twice on the local ranks, and checks the result and the gaps between its rows.
  void check(const Mesh& mesh, const CollectiveMatmul& multiply) const;

 private:
  MatmulProblem problem_;
  std::array<Shape, 3> shapes_;
  std::vector<std::array<Numbers, 3>> by_rank_;  // a, b as it is stored, and out.
};

}  // namespace inlay::test
