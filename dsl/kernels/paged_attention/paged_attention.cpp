// One persistent kernel serves the whole batch. Its producer turns tickets into work items, passes
// those on, and loads for them. The consumers run attention's loop, on tiles in which the heads
// that share their keys lie side by side.
#include "inlay/dsl/kernels/paged_attention/paged_attention.h"

#include "inlay/dsl/kernels/attention/config.h"
#include "inlay/dsl/kernels/attention/key_loop.h"
#include "inlay/dsl/kernels/fitting.h"
#include "inlay/dsl/kernels/paged_attention/latent.h"
#include "inlay/dsl/kernels/paged_attention/plan.h"
#include "inlay/dsl/schedules/tickets.h"

namespace inlay {
namespace {

using detail::PagedItem;
using detail::PagedTiling;
using LoadItem = std::function<PagedItem()>;

int64_t knob(const char* name, int64_t usual) {
  const char* v = std::getenv(name);
  return v ? std::atoi(v) : usual;
}  // TMP

void attend_to_item(const PagedTiling& t, const detail::AttentionRules& rules,
                    const detail::PagedFeed& feed, const detail::PagedResults& results,
                    const LoadItem& item) {
  run_scoped([&](Scope& scope) {
    const PagedItem own = item();
    const Ref sums = scope.accumulator(f32, {detail::queries_per_warpgroup, *t.p.value_dim});
    detail::QueryRows rows = own.query_rows(t, rules.variant);
    rows.key_factor = feed.key_factor(own);
    const detail::Scoring scoring(rules, rows, results.first_row());
    parts::OnlineSoftmax softmax = scoring.softmax(!rules.has_variant());
    const detail::KeyLoop blocks{rules,        feed.queries,  feed.keys,
                                 *feed.values, t.c.tile_keys, t.c.queries_in_registers};
    when(own.begin < own.end,
         [&] { blocks.run(scoring, results.first_row(), own.begin, own.end, softmax, sums); });

    const PagedItem again = item();
    const detail::QueryRows same_rows = again.query_rows(t, rules.variant);
    results.finish(again, sums,
                   detail::RowTotals::of({rules, same_rows, results.first_row()}, softmax, again,
                                         t.c.tile_keys));
  });
}

Kernel record_paged_attention(const PagedTiling& t, const DeclareVariant& declare) {
  return record("paged_attention", [&] {
    const detail::PagedOperands x(t);
    const detail::AttentionRules rules{t.compute_dtype(), t.p.dim, *t.p.value_dim, *t.p.scale,
                                       declare ? detail::checked(declare()) : AttentionVariant()};
    const Axis cta = grid_axis("block", max(sm_count() / t.team, 1) * t.team);
    const Axis warpgroup = warpgroup_axis("warpgroup", t.producer() + 1);
    const detail::PagedResults results(t, x, rules, cta, warpgroup);
    run_scoped([&](Scope& scope) {
      const detail::ItemQueue items(scope, t.producer());
      const detail::PagedFeed feed(scope, t, x);
      std::optional<detail::LatentConsumers> latent;
      if (t.p.latent) latent.emplace(scope, t, rules, feed);
      const detail::ProducerTickets tickets(scope, cta);

      const auto produce = [&] {
        const detail::PagedPlan plan(t, x, rules.variant, cta.size());
        when(~plan.is_valid() & (cta == 0), [&] { x.report_lengths(); });
        tickets.for_each(plan.tickets(), [&](const Value& ticket) {
          plan.for_each_item(ticket, [&](const PagedItem& item) {
            items.push(item);
            feed.load(item);
          });
        });
        items.close();
      };
      const auto assist = [&](const LoadItem& item) {
        latent ? latent->score(item) : feed.convert(item());
      };
      const auto consume = [&](const LoadItem& item) {
        if (latent) return latent->hold(item, results, warpgroup);
        when(
            results.first_row() < item().rows,
            [&] { attend_to_item(t, rules, feed, results, item); },
            [&] { feed.pass_over(item()); });
      };
      on_warpgroups({.first = t.producer(), .registers = knob("PR", t.p.latent ? 64 : 56)},
                    produce);
      if (t.producer() > t.holders()) {
        on_warpgroups({.first = t.holders(), .registers = knob("AR", t.p.latent ? 96 : 56)},
                      [&] { items.take_all(assist); });
      }
      on_warpgroups({.count = t.holders()}, [&] { items.take_all(consume); });
    });
  });
}

}  // namespace

Kernel paged_attention(const PagedAttentionProblem& problem, const PagedAttentionConfig& config,
                       const DeclareVariant& variant) {
  const auto build = [&](const PagedAttentionConfig& c) {
    return record_paged_attention({problem, c}, variant);
  };
  if (!variant) return build(config);
  return detail::first_that_fits<PagedAttentionConfig>(
      detail::with_leaner_defaults(problem, config), build);
}

Kernel paged_attention(const PagedAttentionProblem& problem, const DeclareVariant& variant) {
  return paged_attention(problem, default_paged_attention_config(problem, variant != nullptr),
                         variant);
}

}  // namespace inlay
