// The loop over k of a warp-specialised matmul: a producer warpgroup fills a ring of stages by TMA,
// and the consumers multiply them by wgmma.
#pragma once

#include "inlay/dsl/parts/shared_sums.h"
#include "inlay/dsl/parts/tile.h"
#include "inlay/dsl/pipelines/pipeline.h"
#include "inlay/dsl/schedules/stream_k.h"

namespace inlay::parts {

/// How many products of 8-bit floats the tensor cores add before their sum is added in f32.
inline constexpr int64_t promotion_depth = 128;

/// The operands' types, and the ring.
struct MainloopOptions {
  DType a_dtype = bf16;
  DType b_dtype = a_dtype;
  BLayout b_layout = BLayout::kn;
  int64_t stages = 4;
  int64_t stagger = 0;  ///< See PipelineOptions.
  int64_t producer_registers = 40;
  /// If set, the tensor cores only start a sum, for a part of the accumulator of this shape at a
  /// time, and the threads add it up. 8-bit floats need it to be accurate, and `scale` needs it.
  Shape promoted{};
  CachePolicy a_cache = CachePolicy::normal;
  CachePolicy b_cache = CachePolicy::normal;
  ALayout a_layout = ALayout::mk;
  /// The producer asks the L2 cache for the next step's views, which pays if its threads copy them.
  bool prefetches = false;
  /// What each stage holds beside a and b, such as their scales. `fetch_extras` fills them.
  std::vector<StagedBlock> extras{};
};

/// One CTA's tile of `a @ b`. What lies past an edge counts as zero.
struct TileProduct {
  Ref a;         ///< As [m, k], however it is stored.
  Ref b;         ///< As [k, n].
  Value row;     ///< The tile's first, of `a`.
  Value column;  ///< Of `b`.
  std::optional<Share> k_range{};
};

/// A range of k that the consumers multiply.
struct Depth : Slice {
  Value offset{};             ///< From the start of its step.
  std::vector<Ref> extras{};  ///< That step's, in shared memory.
};

/// Where a kernel adds its own work. Any may be empty. `k` is the range that a step covers.
struct MainloopHooks {
  /// In the producer: what a step loads, in place of the tile's own views. A view picks a page or
  /// an expert, and Elements gather single rows. A tile needs `producer_registers` to hold it.
  std::function<StageSource(const Slice& k)> fetch_a{};
  std::function<StageSource(const Slice& k)> fetch_b{};
  std::function<StageSources(const Slice& k)> fetch_extras{};
  /// Turns the tensor cores' left operand, which is `a` or with `swap_operands` the transpose of
  /// `b`, into f16 or bf16 in registers. So weights are dequantised.
  std::function<Value(const Ref& left, const Depth& k)> transform{};
  /// What multiplies the products of up to `promotion_depth` of k, in a part of this consumer's
  /// accumulator.
  std::function<Value(const Depth& k, const Slice& rows, const Slice& columns)> scale{};
  /// In the consumers, once a step's wgmma have started. `blocks[0]` is of `a`.
  std::function<void(const Step&)> each_step{};
};

/// Its ring carries on from one tile to the next, so the producer fetches during an epilogue.
class Mainloop {
 public:
  Mainloop(Scope& scope, const Tiling& tiling, const MainloopOptions& options = {},
           Here here = Here::current());

  /// Every warpgroup calls this. The consumers that have the tile's sums then run `epilogue`.
  void run(const TileProduct& product, const std::function<void(const Ref& accumulator)>& epilogue,
           const MainloopHooks& hooks = {}, Here here = Here::current()) const;

  void on_producer(const Body& body) const { pipeline_.on_loader(body); }
  void on_consumers(const Body& body) const { pipeline_.on_compute(body); }

 private:
  StageSources sources(const TileProduct& product, const Slice& k,
                       const MainloopHooks& hooks) const;
  void multiply(const Ref& accumulator, const Ref& left, const Ref& right, const Depth& k,
                const MainloopHooks& hooks) const;
  void multiply_in_parts(const Ref& accumulator, const Ref& left, const Ref& right, const Depth& k,
                         const MainloopHooks& hooks) const;

  Tiling tiling_;
  MainloopOptions options_;
  Pipeline pipeline_;
  std::optional<detail::SharedSums> shared_sums_;
};

}  // namespace inlay::parts
