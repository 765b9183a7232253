// A grouped matmul whose rows arrive while it runs. Each CTA's helper sends this rank's tokens,
// expert by expert, and a tile waits only for those of its own rows. The helpers draw their work by
// ticket, so it gets done even while another kernel keeps most of the CTAs from starting.
#include "inlay/dsl/debug.h"
#include "inlay/dsl/kernels/config_checks.h"
#include "inlay/dsl/kernels/expert_parallel/dispatcher.h"
#include "inlay/dsl/parts/group_scheduler.h"

namespace inlay {
namespace {

using detail::by_rows;
using detail::loose_rows;
using detail::MatmulTiling;

void dispatch_and_multiply(const MatmulTiling& t, const Routing& routing, int ranks,
                           const std::optional<Epilogue>& epilogue) {
  const Value count = detail::declare_tokens(routing);
  const Ref tokens =
      input("x", t.has_block_scales() ? routing.token_dtype : t.dtype, {count, *t.k}, by_rows);
  const Ref ids = input("ids", i32, {count, routing.top}, by_rows);
  detail::MatmulOperands x = declare_experts(t, detail::declare_capacity(t, routing, ranks));
  // Both keep what they held past the last expert's rows.
  x.out = in_out("out", *t.out_dtype, {x.m, *t.n / t.tile().halves()}, by_rows);
  const Ref offsets = output("offsets", i32, {t.groups + 1}, loose_rows);
  const Ref origins = in_out("origins", i32, {x.m}, loose_rows);
  declare_expert_scales(t, x);
  const Axis rank = rank_axis("rank", ranks);
  const detail::Arrivals arrivals(t, routing, ranks, x.m);
  x.a = arrivals.rows;
  x.a_scale = arrivals.scales;
  const Epilogue::Body finish = declare_epilogue(t, x, epilogue);
  const parts::Tiling tiling = detail::declare_axes(t);
  const detail::SplitMemory split(t, tiling);

  run_scoped([&](Scope& scope) {
    const detail::MatmulParts p(scope, t, tiling, x, split, finish);
    const detail::Dispatcher dispatcher(scope, t, routing, arrivals, tokens, ids, rank,
                                        tiling.warpgroup);
    const Var ticket(constant(i32, 0));
    on_helper(t, [&] { named_scope("count", [&] { ticket.store(dispatcher.count()); }); });
    on_warpgroups({}, [&] {
      named_scope("plan", [&] { dispatcher.plan(); });
      when((tiling.cluster == 0) & (tiling.cta == 0),
           [&] { offsets.store(dispatcher.offsets().load()); });
    });
    const parts::GroupScheduler tiles(scope, tiling, dispatcher.offsets(), x.m, x.out.size(1),
                                      p.order());
    on_helper(t, [&] { named_scope("send", [&] { dispatcher.send(ticket.load()); }); });

    const auto prepare = [&](const parts::WorkItem& work, const parts::TileCorner& corner,
                             parts::MainloopHooks&) {
      p.mainloop.on_producer([&] {
        named_scope("wait for rows", [&] { dispatcher.await(*work.group, corner.row.first); });
      });
    };
    const auto write = [&](const Ref& sums, const parts::WorkItem& work,
                           const parts::TileCorner& corner) {
      p.store.write(sums, x.out, corner);
      when(work.column + tiling.own_column() == 0, [&] {
        const Slice own = slice(corner.row.first + tiling.own_row(), tiling.m);
        const Slice filled = slice(0, *corner.end_row);
        origins[filled][own].store(arrivals.origins[filled][own].load());
      });
    };
    p.multiply(tiles, {prepare, write});
  });
}

}  // namespace

Kernel dispatch_matmul(const MatmulProblem& problem, const Routing& routing, int ranks,
                       const std::optional<Epilogue>& epilogue,
                       const std::optional<TuningConfig>& config) {
  detail::check_routing(problem, routing, ranks);
  detail::require_one_of("token_dtype", routing.token_dtype, {f16, bf16});
  detail::check_epilogue(problem, epilogue.has_value());
  const TuningConfig usual =
      detail::default_expert_config(problem, routing, /*dispatches=*/true, epilogue.has_value());
  const auto record_with = [&](const MatmulProblem& each, const TuningConfig& own) {
    detail::require_two_consumers(own);
    MatmulTiling tiling(each, own);
    add_helper(tiling);
    return record_tiled("dispatch_matmul", tiling, [&](const MatmulTiling& t) {
      dispatch_and_multiply(t, routing, ranks, epilogue);
    });
  };
  return detail::build_to_fit(problem, config.value_or(usual), usual, record_with);
}

}  // namespace inlay
