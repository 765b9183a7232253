#include "inlay/dsl/kernels/expert_parallel/routing.h"

#include "inlay/dsl/kernels/config_checks.h"
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/cost.h"
#include "inlay/dsl/parts/group_scheduler.h"

namespace inlay::detail {
namespace {

// Each CTA reads a count for each expert and each few thousand of them.
constexpr int64_t most_slots_of_rank = 1 << 20;

}  // namespace

void check_routing(const MatmulProblem& problem, const Routing& routing, int ranks) {
  require_ranks(ranks, max_fused_ranks, std::nullopt);
  require_multiple("groups, the experts of a rank,", problem.groups, 1, 1,
                   parts::most_groups / ranks);
  require_multiple("top", routing.top, 1, 1, 64);
  require_multiple("max_tokens", routing.max_tokens, 1, 1, most_slots_of_rank / routing.top);
  const MatmulProblem p = checked(problem);
  require(p.n && p.k && *p.n > 0 && *p.k > 0, "the experts' n and k are known, and at least 1");
  require(!p.gathers && !p.scatters && !p.weight_dtype && !p.strided && p.alignment == 16 &&
              !p.keeps_gathered && !p.adds_residual && !p.norm_eps,
          "an expert-parallel product is a plain grouped one, with dense and aligned operands");
  require(bit_width(p.dtype) == 16 ? p.a_scale == Scale::none && p.b_scale == Scale::none
                                   : p.dtype == e4m3 && p.a_scale == Scale::block,
          "the experts are f16 or bf16, or e4m3 with block scales");
}

TuningConfig default_expert_config(const MatmulProblem& problem, const Routing& routing,
                                   bool dispatches, bool has_epilogue) {
  MatmulProblem even = problem;
  even.max_m.reset();
  even.m = std::min(most_slots(routing), most_rows(problem));
  if (!dispatches) return default_config_within(even, has_epilogue, any_registers);
  const TuningConfig usual = default_config_within(even, has_epilogue, helped_tile_registers);
  if (bit_width(problem.dtype) != 16 || problem.piece_columns != 0) return usual;
  // The largest tile that leaves room for a helper. Small subtiles spare it a stage, and an
  // epilogue its registers.
  const TuningConfig largest = with_usual_schedule(even, {.tile_m = 144,
                                                          .tile_n = 128,
                                                          .epi_tile_m = 16,
                                                          .wg_dimension = MatmulDimension::n,
                                                          .swap_operands = true});
  const auto time_of = [&](const TuningConfig& config) {
    return estimate_microseconds(MatmulTiling(even, config));
  };
  const bool fits = stages_that_fit(MatmulTiling(even, largest)) >= largest.max_concurrent_steps;
  return fits && time_of(largest) < time_of(usual) ? largest : usual;
}

Value declare_tokens(const Routing& routing) {
  return extent("tokens", {.max = routing.max_tokens, .by_rank = true});
}

Value declare_capacity(const MatmulProblem& problem, const Routing& routing, int ranks) {
  if (problem.m) return constant(i64, *problem.m);
  return extent("m", {.max = problem.max_m.value_or(ranks * most_slots(routing))});
}

MatmulOperands declare_experts(const MatmulTiling& t, const Value& capacity) {
  MatmulOperands x;
  x.m = capacity;
  x.n = constant(i64, *t.n);
  x.k = constant(i64, *t.k);
  x.groups = constant(i64, t.groups);
  x.b = input("b", t.dtype, {t.groups, *t.n, *t.k}, by_rows).transposed();
  return x;
}

void declare_expert_scales(const MatmulTiling& t, MatmulOperands& x) {
  if (!t.has_block_scales()) return;
  x.b_scale =
      input("b_scale", f32,
            {t.groups, ceil_div(*t.n, parts::scale_block), ceil_div(*t.k, parts::scale_block)},
            loose_rows);
}

}  // namespace inlay::detail
