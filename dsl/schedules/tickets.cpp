#include "inlay/dsl/schedules/tickets.h"

#include "inlay/dsl/control.h"

namespace inlay::detail {

ProducerTickets::ProducerTickets(Scope& scope, const Axis& cta, First first)
    : cta_(cta),
      first_(first),
      slot_(scope.shared("ticket", u32, {1})[0]),
      drawn_(scope.barrier("ticket drawn")) {
  const Builder builder(Here::current());
  builder.at_start([&] { counter_ = builder.counter("tile counter"); });
}

void ProducerTickets::for_each(const Value& count,
                               const std::function<void(const Value&)>& body) const {
  const auto draw = [&] {
    Builder(Here::current()).draw(counter_, handle_of(slot_), handle_of(drawn_));
    drawn_.wait();
    return slot_.load();
  };
  const Value ctas = cta_.size().as(u32);
  const Var ticket(first_ == First::drawn ? draw() : cta_.as(u32));
  while_loop([&] { return ticket.load() < count.as(u32); },
             [&] {
               body(ticket.load().as(i32));
               if (first_ == First::drawn) return ticket.store(draw());
               ticket.store(ctas);
               when(ctas < count.as(u32), [&] { ticket += draw(); });
             });
}

}  // namespace inlay::detail
