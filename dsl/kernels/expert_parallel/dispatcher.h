// Takes each token to its place among its experts' rows. It is not installed.
//
// The slots of each rank are cut into chunks. Every rank is told how many of each chunk go to each
// expert, and from that table all work out the same places: by expert, then rank, then slot. So a
// row is written once, straight to where TMA will load it, and its place is the same on every run.
#pragma once

#include "inlay/dsl/kernels/expert_parallel/routing.h"
#include "inlay/dsl/schedules/tickets.h"

namespace inlay::detail {

/// What a rank's peers write to.
struct Arrivals {
  /// Declares it.
  Arrivals(const MatmulTiling& t, const Routing& routing, int ranks, const Value& capacity);

  Ref counts;  ///< [ranks * chunks, experts].
  Ref rows;
  std::optional<Ref> scales;
  Ref origins;
  Semaphore counted;  ///< Chunks, of all ranks.
  Semaphore landed;   ///< The rows of each of this rank's experts, and then of the padding.
};

class Dispatcher {
 public:
  Dispatcher(Scope& scope, const MatmulTiling& t, const Routing& routing, const Arrivals& arrivals,
             const Ref& tokens, const Ref& ids, const Axis& rank, const Axis& warpgroup);

  /// The helpers count this rank's chunks. Returns the first ticket that is left.
  Value count() const;
  /// One warpgroup of each CTA waits for all the counts, and works out where each expert starts.
  void plan() const;
  /// After that and a barrier: where this rank's experts' rows start, in shared memory.
  Ref offsets() const { return starts_[rank_]; }
  /// And the helpers send the tokens, first those of every rank's first expert.
  void send(const Value& ticket) const;
  /// In the producer: waits for a tile's rows, which may reach into later experts'.
  void await(const Value& group, const Value& first_row) const;

 private:
  Value ids_of(const Value& chunk) const;
  /// Zeroes the rows after the last expert's that a tile may reach.
  void pad() const;
  void send_chunk(const Value& chunk, const Value& owner, const Value& group) const;
  void send_rows(const Value& owner, const Slice& places) const;

  const MatmulTiling& t_;
  Routing routing_;
  const Arrivals& arrivals_;
  Ref tokens_;
  Ref ids_;  // By slot.
  Value rank_;
  int64_t ranks_;
  int64_t experts_;
  int64_t chunks_;
  WarpgroupTickets tickets_;
  Ref histogram_;  // Of a chunk.
  Ref totals_;
  Ref starts_;  // [ranks, groups + 1].
  Ref listed_;  // The slots that are being sent.
  // The experts that the producer has waited for.
  Var first_awaited_;
  Var end_awaited_;
};

}  // namespace inlay::detail
