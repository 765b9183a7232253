#include "inlay/dsl/schedules/tickets.h"

#include "inlay/dsl/control.h"

namespace inlay::detail {

ProducerTickets::ProducerTickets(Scope& scope, const Axis& cta)
    : cta_(cta), slot_(scope.shared("ticket", u32, {1})[0]), drawn_(scope.barrier("ticket drawn")) {
  const Builder builder(Here::current());
  builder.at_start([&] { counter_ = builder.counter("tile counter"); });
}

void ProducerTickets::for_each(const Value& count,
                               const std::function<void(const Value&)>& body) const {
  const Value ctas = cta_.size().as(u32);
  const Var ticket(cta_.as(u32));
  while_loop([&] { return ticket.load() < count.as(u32); },
             [&] {
               body(ticket.load().as(i32));
               ticket.store(ctas);
               when(ctas < count.as(u32), [&] {
                 Builder(Here::current()).draw(counter_, handle_of(slot_), handle_of(drawn_));
                 drawn_.wait();
                 ticket += slot_.load();
               });
             });
}

}  // namespace inlay::detail
