// Dynamic scheduling by a producer alone, which passes the work on.
#pragma once

#include "inlay/dsl/declarations.h"
#include "inlay/dsl/scope.h"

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

}  // namespace inlay
