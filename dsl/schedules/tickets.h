// Dynamic scheduling by single warpgroups.
#pragma once

#include "inlay/dsl/declarations.h"
#include "inlay/dsl/scope.h"
#include "inlay/dsl/sync.h"

namespace inlay {

/// A CTA's own index saves a draw. But work that waits for a lower ticket's needs all to be drawn,
/// since another kernel may keep that CTA from starting.
enum class FirstTicket : uint8_t { drawn, own_index };

/// Unlike in a `dynamic_scheduling_loop`, no role's registers live through another's code.
class ProducerTickets {
 public:
  /// `cta` is the only axis of the grid, in a kernel without clusters.
  ProducerTickets(Scope& scope, const Axis& cta, FirstTicket first = FirstTicket::drawn,
                  Here here = Here::current());

  /// One warpgroup of each CTA calls it, once. Each i32 below `count` goes to one of them, and a
  /// CTA's tickets rise.
  void for_each(const Term& count, const std::function<void(const Value& ticket)>& body) const;

 private:
  Axis cta_;
  FirstTicket first_;
  detail::Handle counter_;
  Ref slot_;
  Barrier drawn_;
};

/// When a warpgroup draws its next ticket.
enum class NextTicket : uint8_t {
  ahead,  ///< Before its work, so the one that ends the loop costs no time after the last work.
  after,  ///< So it never holds one that an idle warpgroup could take.
};

/// Tickets for whichever warpgroups of a launch come for them, in any CTA of any cluster.
class WarpgroupTickets {
 public:
  WarpgroupTickets(Scope& scope, const Axis& warpgroups, Here here = Here::current());

  /// An i32 that no other draw of this rank gets. They count from 0.
  Value draw(Here here = Here::current()) const;
  /// Runs `body` for `first`, which this warpgroup has drawn, and goes on drawing while tickets are
  /// below `count`. Returns the first that is not.
  Value for_each(const Value& first, const Term& count,
                 const std::function<void(const Value& ticket)>& body,
                 NextTicket next = NextTicket::ahead) const;

 private:
  Value warpgroup_;
  detail::Handle counter_;
  Ref slots_;
  Barrier drawn_;
};

/// Tells whether all of a rank's CTAs have started. Until then another kernel may be keeping one
/// from its SM, so a CTA must not wait for it, but has to exit and make room. The last to start
/// always sees all, so work that goes by tickets to those that do is never left undone.
class RollCall {
 public:
  RollCall(Scope& scope, const Term& ctas, Here here = Here::current());

  /// One warpgroup of each CTA calls it, as early as it can.
  void answer(Here here = Here::current()) const;
  /// Any warpgroup may ask. It waits for this CTA's answer only.
  Value is_complete(Here here = Here::current()) const;

 private:
  Value ctas_;
  Semaphore present_;
  Barrier answered_;
};

}  // namespace inlay
