// A warp-specialised pipeline: one warpgroup loads tiles into a ring of stages in shared memory
// while the others compute on them.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "inlay/dsl/async.h"
#include "inlay/dsl/indexed.h"
#include "inlay/dsl/pipelines/turns.h"
#include "inlay/dsl/ring.h"

namespace inlay {

/// One of the tiles that each step loads.
struct StagedBlock {
  std::string name{};
  DType dtype = f32;
  Shape shape{};
  int64_t swizzle = 0;
  /// The cluster axis, if all the CTAs along it load the same data.
  std::optional<Axis> multicast{};
  CachePolicy cache = CachePolicy::normal;
  /// It is put together from this many views of one shape, side by side along `parts_dim`.
  int64_t parts = 1;
  int64_t parts_dim = 0;
  Here here = Here::current();
};

/// How a Pipeline shares out its stages, registers and work.
struct PipelineOptions {
  int64_t stages = 2;
  /// A stage is given back to the producer this many steps late, so that a step's wgmma and
  /// outgoing copies can still be running during the next. It is less than `stages`.
  int64_t delay_release = 0;
  /// What the producer keeps. The consumers get the rest.
  int64_t loader_registers = 40;
  /// Each `run` is computed by one warpgroup, the next in turn, so that one's epilogue overlaps
  /// another's steps. Otherwise all compute every step.
  bool take_turns = false;
  /// The consumers do a run's last steps, this many, one after another instead of side by side, so
  /// that one's epilogue overlaps another's steps. At most `stages - delay_release`, and 0 with
  /// `take_turns`.
  int64_t stagger = 0;
  /// So many warpgroups follow the producer on the axis, and take no part.
  int64_t helpers = 0;
};

/// What the consumers get at each step of a Pipeline.
struct Step {
  Value index;
  std::vector<Ref> blocks;  ///< In shared memory, in the order of their StagedBlocks.
};

/// One of two views of one shape, which may be of different operands.
struct EitherView {
  Value condition;
  Ref if_true;
  Ref if_false;
};

/// What fills a stage's buffer: a view of global memory or picked rows of one, which are copied
/// asynchronously, or a tile that the producer has computed in its registers.
using StageSource = std::variant<Ref, Value, Elements, EitherView>;

/// One for each StagedBlock, or for each part of one.
struct StageSources : std::vector<StageSource> {
  using vector::vector;
  StageSources(const std::vector<Ref>& views);
};

/// The last warpgroup of the axis, but for any helpers, is the producer. The ring carries on from
/// one `run` to the next, so the producer fetches the next run's first tiles while the others
/// finish this one.
class Pipeline {
 public:
  /// What one step loads: a view of global memory for each tile, or for each part of one.
  using Sources = std::function<std::vector<Ref>(Value step)>;
  /// The same, where any may be a tile. `run` takes either.
  using MixedSources = std::function<StageSources(Value step)>;

  Pipeline(Scope& scope, const Axis& warpgroups, std::vector<StagedBlock> blocks,
           const PipelineOptions& options = {}, Here here = Here::current());

  /// Every warpgroup calls this: the producer runs `sources` and the others `each_step`. A stage is
  /// not refilled while that step's wgmma or copies still read it, and at the end none do. Then the
  /// warpgroups that have computed run `epilogue`.
  void run(const Term& steps, const MixedSources& sources,
           const std::function<void(const Step&)>& each_step, const Body& epilogue = {}) const;

  // Only those warpgroups run `body`.
  void on_loader(const Body& body, Here here = Here::current()) const;
  void on_compute(const Body& body, Here here = Here::current()) const;

 private:
  void load(const Value& steps, const MixedSources& sources) const;
  void compute(const Value& steps, const std::function<void(const Step&)>& each_step,
               const Body& after_last_step) const;
  void take_turn(const Value& steps, const std::function<void(const Body& pass_on)>& work) const;
  Value is_staggered(const Value& steps) const;
  void await_last_steps(const Value& steps, const Value& index) const;
  void drain(Here here) const;
  RingStage position() const { return {stage_.load(), lap_.load()}; }
  void advance() const;
  void skip(const Value& steps) const;
  void release(int64_t steps_ago) const;

  std::vector<StagedBlock> blocks_;
  PipelineOptions options_;
  Value warpgroup_;
  int64_t consumers_;
  int64_t sharing_ctas_;  // The CTAs that a stage's data is multicast to.
  StageRing ring_;
  Var stage_;
  Var lap_;
  Var runs_;  // Whose turn it is.
  std::vector<Ref> buffers_;
  std::optional<Turns> turns_;
};

}  // namespace inlay
