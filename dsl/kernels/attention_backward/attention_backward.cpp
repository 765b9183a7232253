// With P the weights, which the lse gives back, and dS = P * (d_out @ v' - sum(d_out * out)):
// d_v = P' @ d_out, d_k = scale * dS' @ q and d_q = scale * dS @ k. One persistent kernel does all
// three phases, so CTAs that run out of blocks of keys finish the rows of others.
#include "inlay/dsl/kernels/attention_backward/attention_backward.h"

#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/attention/config.h"
#include "inlay/dsl/kernels/attention_backward/key_block.h"
#include "inlay/dsl/kernels/attention_backward/pairwise.h"
#include "inlay/dsl/kernels/attention_backward/query_rows.h"
#include "inlay/dsl/kernels/attention_backward/schedule.h"
#include "inlay/dsl/kernels/fitting.h"
#include "inlay/dsl/pipelines/item_queue.h"
#include "inlay/dsl/schedules/tickets.h"

namespace inlay {
namespace {

using detail::backward_consumers;
using detail::BackwardItem;
using detail::BackwardPhase;

// A packed batch's producer takes more, if the consumers' gradients leave them.
int64_t producer_registers(const detail::BackwardOperands& x) {
  return x.p.packed && x.held_columns(x.p.dim) + x.held_columns(*x.p.value_dim) <= 224 ? 56 : 40;
}

void run_backward(Scope& scope, const detail::BackwardOperands& x, const AttentionVariant& variant,
                  const Axis& cta, const Axis& warpgroup, int64_t stages) {
  const ItemQueue<BackwardItem> items(scope, backward_consumers);
  const detail::KeyBlock block(scope, x, variant, warpgroup, stages);
  const ProducerTickets tickets(scope, cta, FirstTicket::drawn);
  on_warpgroups({.first = backward_consumers, .registers = producer_registers(x)}, [&] {
    const detail::BackwardSchedule schedule(x, variant);
    // With offsets that are not valid, some items might wait for others that do not exist.
    const Value is_valid = x.offsets ? x.offsets->are_valid() : constant(boolean, true);
    if (x.offsets) when(~is_valid & (cta == 0), [&] { x.offsets->report(); });
    tickets.for_each(select(is_valid, schedule.tickets(), 0), [&](const Value& ticket) {
      schedule.visit(ticket, [&](const BackwardItem& item) {
        items.push(item);
        when(item.is(BackwardPhase::multiply), [&] { block.load(item); });
      });
    });
    items.close();
  });
  on_warpgroups({.count = backward_consumers}, [&] {
    items.take_all([&](const detail::LoadBackwardItem& item) {
      const auto in_phase = [&](BackwardPhase phase, const char* name, const Body& body) {
        when(item().is(phase), [&] { named_scope(name, body); });
      };
      in_phase(BackwardPhase::prepare, "prepare", [&] { prepare_rows(x, item(), warpgroup); });
      in_phase(BackwardPhase::multiply, "multiply", [&] { block.multiply(item); });
      in_phase(BackwardPhase::finish, "finish", [&] {
        when(finish_rows(x, item(), warpgroup), [&] {
          named_scope("pair by pair",
                      [&] { redo_queries(x, variant, item(), item().tile(warpgroup)); });
        });
      });
    });
  });
}

}  // namespace

Kernel attention_backward(const AttentionProblem& problem, const BackwardOptions& options,
                          const DeclareVariant& declare) {
  const AttentionProblem p = detail::checked(problem);
  const auto build = [&](const int64_t& stages) {
    return record("attention_backward", [&] {
      const detail::BackwardOperands x(p, options);
      const AttentionVariant variant = declare ? detail::checked(declare()) : AttentionVariant();
      if (variant.score && !variant.slope)
        throw ConfigError("the backward pass of a variant with a score needs its slope too");
      const Axis cta = grid_axis("block", sm_count());
      const Axis warpgroup = warpgroup_axis("warpgroup", backward_consumers + 1);
      run_scoped([&](Scope& scope) { run_backward(scope, x, variant, cta, warpgroup, stages); });
    });
  };
  // A variant may need shared memory of its own.
  const std::array<int64_t, 2> stages{2, 1};
  return declare ? detail::first_that_fits<int64_t>(stages, build) : build(stages.front());
}

}  // namespace inlay
