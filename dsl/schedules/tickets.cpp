#include "inlay/dsl/schedules/tickets.h"

#include "inlay/dsl/control.h"
#include "inlay/dsl/math.h"

namespace inlay {
namespace {

detail::Handle declare_counter(std::string_view name, Here here) {
  const detail::Builder builder(here);
  detail::Handle counter;
  builder.at_start([&] { counter = builder.counter(name); });
  return counter;
}

}  // namespace

ProducerTickets::ProducerTickets(Scope& scope, const Axis& cta, FirstTicket first, Here here)
    : cta_(cta),
      first_(first),
      counter_(declare_counter("tile counter", here)),
      slot_(scope.shared("ticket", u32, {1}, {}, here)[0]),
      drawn_(scope.barrier("ticket drawn", 1, here)) {}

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

WarpgroupTickets::WarpgroupTickets(Scope& scope, const Axis& warpgroups, Here here)
    : warpgroup_(warpgroups),
      counter_(declare_counter("tickets", here)),
      slots_(scope.shared("tickets", i32, {*warpgroups.size().as_constant(here)}, {}, here)),
      drawn_(scope.barriers("ticket drawn", slots_.shape().front(), 1, here)) {}

Value WarpgroupTickets::draw(Here here) const {
  const detail::CalledFrom caller(here);
  detail::Builder(here).draw(counter_, handle_of(slots_[warpgroup_]), handle_of(drawn_[warpgroup_]),
                             /*is_local=*/true);
  drawn_[warpgroup_].wait(here);
  return slots_[warpgroup_].load();
}

Value WarpgroupTickets::for_each(const Value& first, const Term& count,
                                 const std::function<void(const Value&)>& body,
                                 NextTicket next) const {
  const detail::CalledFrom caller(count.here());
  const Value end = count.integer("a count of tickets", i32);
  const Var ticket(first);
  while_loop([&] { return ticket.load() < end; },
             [&] {
               const Value own = max(ticket.load(), 0);
               if (next == NextTicket::ahead) ticket.store(draw());
               body(own);
               if (next == NextTicket::after) ticket.store(draw());
             });
  return ticket.load();
}

RollCall::RollCall(Scope& scope, const Term& ctas, Here here)
    : ctas_(ctas.integer("a number of CTAs", i32)),
      present_(declare_counter("CTAs present", here)),
      answered_(scope.barrier("roll call", 1, here)) {}

void RollCall::answer(Here here) const {
  semaphore_signal(present_, {1, here}, here);
  answered_.arrive(here);
}

Value RollCall::is_complete(Here here) const {
  answered_.wait_parity({0, here});
  return semaphore_peek(present_, {ctas_, here});
}

}  // namespace inlay
