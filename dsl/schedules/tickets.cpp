#include "inlay/dsl/schedules/tickets.h"

#include "inlay/dsl/control.h"

namespace inlay {

ProducerTickets::ProducerTickets(Scope& scope, const Axis& cta, FirstTicket first, Here here)
    : cta_(cta),
      first_(first),
      slot_(scope.shared("ticket", u32, {1}, {}, here)[0]),
      drawn_(scope.barrier("ticket drawn", 1, here)) {
  const detail::Builder builder(here);
  builder.at_start([&] { counter_ = builder.counter("tile counter"); });
}

void ProducerTickets::for_each(const Term& count,
                               const std::function<void(const Value&)>& body) const {
  const auto draw = [&] {
    detail::Builder(count.here()).draw(counter_, handle_of(slot_), handle_of(drawn_));
    drawn_.wait(count.here());
    return slot_.load();
  };
  const Value end = max(count.integer("a count of tickets", i32), 0).as(u32);
  const Value ctas = cta_.size().as(u32);
  const Var ticket(first_ == FirstTicket::drawn ? draw() : cta_.as(u32));
  while_loop([&] { return ticket.load() < end; },
             [&] {
               body(ticket.load().as(i32));
               if (first_ == FirstTicket::drawn) return ticket.store(draw());
               ticket.store(ctas);
               when(ctas < end, [&] { ticket += draw(); });
             });
}

}  // namespace inlay
