// Dynamic scheduling by a producer alone, which passes the work on. It is not installed.
#pragma once

#include "inlay/dsl/declarations.h"
#include "inlay/dsl/scope.h"

namespace inlay::detail {

/// Unlike in a `dynamic_scheduling_loop`, no role's registers live through another's code.
class ProducerTickets {
 public:
  /// A CTA's own index saves a draw. But work that waits for a lower ticket's needs all to be
  /// drawn, since another kernel may keep that CTA from starting.
  enum class First : uint8_t { own_index, drawn };

  /// For a kernel without clusters.
  ProducerTickets(Scope& scope, const Axis& cta, First first);

  /// One warpgroup of each CTA calls it, once. Each i32 below `count` goes to one of them. A CTA's
  /// rise.
  void for_each(const Value& count, const std::function<void(const Value& ticket)>& body) const;

 private:
  Axis cta_;
  First first_;
  Handle counter_;
  Ref slot_;
  Barrier drawn_;
};

}  // namespace inlay::detail
