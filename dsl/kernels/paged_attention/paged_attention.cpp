// One persistent kernel serves the whole batch. Its planner turns tickets into work items and
// passes those on, and its producer, which may be the same warpgroup, loads for them. The consumers
// work on tiles in which the heads that share their keys lie side by side.
#include "inlay/dsl/kernels/paged_attention/paged_attention.h"

#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/attention/config.h"
#include "inlay/dsl/kernels/fitting.h"
#include "inlay/dsl/kernels/paged_attention/consumer.h"
#include "inlay/dsl/kernels/paged_attention/head_start.h"
#include "inlay/dsl/kernels/paged_attention/latent.h"
#include "inlay/dsl/kernels/paged_attention/plan.h"
#include "inlay/dsl/pipelines/item_queue.h"
#include "inlay/dsl/schedules/tickets.h"

namespace inlay {
namespace {

using detail::LoadItem;
using detail::PagedItem;
using detail::PagedTiling;

class PagedAttention {
 public:
  PagedAttention(Scope& scope, const PagedTiling& tiling, const detail::PagedOperands& operands,
                 const detail::AttentionRules& rules, const Axis& cta, const Axis& warpgroup)
      : t_(tiling),
        x_(operands),
        rules_(rules),
        cta_(cta),
        items_(scope, t_.planner()),
        feed_(scope, t_, x_),
        shelf_(detail::PagedPlan::allocate_shelf(scope)),
        tickets_(scope, cta, FirstTicket::own_index) {
    if (t_.has_scorer()) latent_.emplace(scope, t_, rules_, feed_);
    if (t_.is_quantized()) conversion_.emplace(t_, x_, feed_);
    if (t_.c.take_turns && t_.c.warpgroups > 1) turns_ = Turns(scope, warpgroup, t_.c.warpgroups);
  }

  void run(const detail::PagedPlan& plan, const detail::PagedResults& results,
           const Axis& warpgroup) const {
    const auto role = [&](int64_t first) {
      return Role{.first = first, .registers = t_.registers_of(first)};
    };
    const auto take_all = [&](const Role& takers,
                              const std::function<void(const LoadItem&)>& body) {
      on_warpgroups(takers, [&] { items_.take_all(body); });
    };
    on_warpgroups(role(t_.planner()), [&] { schedule(plan); });
    if (t_.c.separate_planner)
      take_all(role(t_.producer()), [&](const LoadItem& item) { load(item(), [] {}); });
    if (latent_) take_all(role(t_.holders()), [&](const LoadItem& item) { latent_->score(item); });
    if (conversion_)
      take_all(role(t_.holders()), [&](const LoadItem& item) { conversion_->run(item()); });
    on_warpgroups({.count = t_.holders()}, [&] { consume(results, warpgroup); });
  }

 private:
  void consume(const detail::PagedResults& results, const Axis& warpgroup) const {
    // A window may leave most keys unread.
    if (!rules_.variant.window) when(warpgroup == 0, [&] { prefetch_sample(t_, x_, cta_); });
    items_.take_all([&](const LoadItem& item) {
      if (latent_) return latent_->hold(item, results, warpgroup);
      detail::PagedConsumer{t_, rules_, feed_, conversion_, turns_, results}.run(item);
    });
  }

  void schedule(const detail::PagedPlan& plan) const {
    tickets_.for_each(plan.tickets(), [&](const Value& ticket) {
      plan.for_each_item(shelf_, ticket, [&](const PagedItem& item) {
        const auto announce = [&] { items_.push(item); };
        t_.c.separate_planner ? announce() : load(item, announce);
      });
      // One of the last tickets should go to the CTA that is free first, so it is not drawn early.
      const Value is_near_end = plan.tickets() - ticket <= 4 * cta_.size().as(i32);
      if (t_.c.separate_planner) when(is_near_end, [&] { items_.reserve(); });
    });
    items_.close();
    when(~plan.is_valid() & (cta_ == 0), [&] { x_.report_lengths(); });
  }

  void load(const PagedItem& item, const Body& announce) const {
    named_scope("load", [&] { feed_.load(item, announce); });
  }

  const PagedTiling& t_;
  const detail::PagedOperands& x_;
  const detail::AttentionRules& rules_;
  const Axis& cta_;
  ItemQueue<PagedItem> items_;
  detail::PagedFeed feed_;
  Ref shelf_;
  ProducerTickets tickets_;
  std::optional<detail::LatentConsumers> latent_;
  std::optional<detail::CacheConversion> conversion_;
  std::optional<Turns> turns_;
};

Kernel record_paged_attention(const PagedTiling& t, const DeclareVariant& declare) {
  return record("paged_attention", [&] {
    const detail::PagedOperands x(t);
    const detail::AttentionRules rules{t.compute_dtype(), t.p.dim, *t.p.value_dim, *t.p.scale,
                                       declare ? detail::checked(declare()) : AttentionVariant()};
    const Axis cta = grid_axis("block", max(min(sm_count(), detail::most_paged_ctas), t.team));
    const Axis warpgroup = warpgroup_axis("warpgroup", t.planner() + 1);
    detail::PagedResults results(t, x, rules, cta, warpgroup);
    const detail::PagedPlan plan(t, x, rules.variant, cta.size());
    // Meanwhile the first warpgroup sets up the barriers.
    when(warpgroup == t.planner(), [&] { plan.make(); });
    run_scoped([&](Scope& scope) {
      results.allocate_staging(scope);
      PagedAttention(scope, t, x, rules, cta, warpgroup).run(plan, results, warpgroup);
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
  const auto build = [&](const PagedAttentionProblem& p) {
    return paged_attention(p, default_paged_attention_config(p, variant != nullptr), variant);
  };
  const std::optional<PagedAttentionProblem> few =
      detail::with_few_tokens(problem, variant != nullptr);
  return few ? build(problem).with_variants({build(*few)}) : build(problem);
}

}  // namespace inlay
