// How a matmul's output is cut among clusters, CTAs and warpgroups. The parts of a matmul share it.
#pragma once

#include <optional>

#include "inlay/dsl/declarations.h"

namespace inlay {

/// The output's rows or its columns; or, only for `wg_dimension`, the depth of the sums.
enum class MatmulDimension : uint8_t { m, n, k };

/// How `a` is stored: as [m, k], or as [k, m] like the activations in a weight's gradient.
enum class ALayout : uint8_t { mk, km };
/// How `b` is stored: as [k, n], or as [n, k] like a linear layer's weight.
enum class BLayout : uint8_t { kn, nk };

namespace parts {

/// One consumer warpgroup's tile, the depth of a step, and where the others' tiles lie.
struct TileShape {
  int64_t m = 64;   ///< A multiple of 64.
  int64_t n = 256;  ///< A multiple of 8, up to 256.
  int64_t k = 64;   ///< A multiple of 32 bytes.
  /// The consumers sit side by side along this dimension. Along k they share each step's depth,
  /// and the first gets the tile's sums.
  MatmulDimension wg_dimension = MatmulDimension::m;
  /// Two CTAs sit side by side along this dimension, and multicast the operand that they share.
  std::optional<MatmulDimension> cluster_dimension{};
  /// The consumers take whole tiles in turn instead.
  bool ping_pong = false;
  /// The tensor cores compute the transposed product, so `m` and `n` trade rules.
  bool swap_operands = false;
  /// Half of the `n` columns come from each half of `b`, and the epilogue joins them.
  bool gated = false;
  /// The warpgroups of a CTA that multiply. One more is the producer.
  int64_t consumers = 2;
  /// Warpgroups after the producer, which the parts leave to you.
  int64_t helpers = 0;

  /// The columns of `b` that make one of the output.
  int64_t halves() const { return gated ? 2 : 1; }
  Shape accumulator() const { return swap_operands ? Shape{n, m} : Shape{m, n}; }
  int64_t consumers_along(MatmulDimension dimension) const {
    return !ping_pong && wg_dimension == dimension ? consumers : 1;
  }
  // A CTA's tile, in rows of `a` and columns of `b`.
  int64_t cta_m() const { return m * consumers_along(MatmulDimension::m); }
  int64_t cta_n() const { return n * consumers_along(MatmulDimension::n); }
  /// What a consumer multiplies of a step's depth.
  int64_t own_k() const { return k / consumers_along(MatmulDimension::k); }
  // A cluster's, in CTAs.
  int64_t cluster_m() const { return cluster_dimension == MatmulDimension::m ? 2 : 1; }
  int64_t cluster_n() const { return cluster_dimension == MatmulDimension::n ? 2 : 1; }
  int64_t cluster_size() const { return cluster_m() * cluster_n(); }
};

/// A tile shape, and the axes of a persistent launch for it.
struct Tiling : TileShape {
  /// Declares the axes, with at most `ctas` CTAs. The parts themselves declare nothing.
  explicit Tiling(const TileShape& shape, const Term& ctas = sm_count(),
                  Here here = Here::current());

  /// Throws KernelError unless it has this shape's.
  void require_accumulator(const Ref& given, Here here = Here::current()) const;

  // Where this consumer's tile starts within its CTA's, in rows of `a` and columns of `b`.
  Value own_row() const { return warpgroup * (cta_m() > m ? m : 0); }
  Value own_column() const { return warpgroup * (cta_n() > n ? n : 0); }
  /// And within a step.
  Value own_depth() const { return warpgroup * (k > own_k() ? own_k() : 0); }

  Axis cluster;
  Axis cta;  ///< Within its cluster.
  Axis warpgroup;
};

/// Where a CTA's tile starts along one dimension of the output.
struct TileStart {
  Value first;
  /// So many of its first rows or columns are a neighbour's to store.
  std::optional<Value> repeated{};
  int64_t multiple_of = 1;  ///< If it is known that `first` is one, and is not negative.
};

struct TileCorner {
  TileStart row;
  TileStart column;
  /// Which matrix of a batch, or which group of rows, it is of.
  std::optional<Value> group{};
  /// Where that group's rows end. The rest of the tile is not stored.
  std::optional<Value> end_row{};
};

}  // namespace parts
}  // namespace inlay
