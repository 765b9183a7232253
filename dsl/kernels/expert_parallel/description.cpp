#include "inlay/dsl/kernels/matmul/description.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "inlay/dsl/kernels/expert_parallel/routing.h"
#include "inlay/dsl/kernels/matmul/named_epilogues.h"

namespace inlay::detail {
namespace {

using parts::scale_block;

Routing routing_of(const Parameters& p) { return {p.integer("top"), p.integer("tokens")}; }

MatmulProblem expert_problem(const Parameters& p) {
  MatmulProblem problem = described_problem(p);
  if (problem.dtype == e4m3) problem.a_scale = problem.b_scale = Scale::block;
  return problem;
}

TuningConfig config_of(const Parameters& p, bool dispatches) {
  const MatmulProblem problem = expert_problem(p);
  check_routing(problem, routing_of(p), p.ranks());
  const bool has_epilogue = !dispatches || epilogue_of(p).make(bf16).has_value();
  return default_config_with(problem, p, [&] {
    return default_expert_config(problem, routing_of(p), dispatches, has_epilogue);
  });
}

// Twice what a rank gets on average, and never less than a few tokens could all send it.
Settings usual_capacity(const Parameters& p) {
  const int64_t slots = most_slots(routing_of(p));
  return {{"m", std::to_string(std::min(slots * p.ranks(), std::max<int64_t>(2 * slots, 256)))}};
}

// The slots of all ranks that each expert gets, in order. `id_of` takes such a slot.
std::vector<std::vector<int64_t>> sort_slots(const Parameters& p, const auto& id_of) {
  std::vector<std::vector<int64_t>> sorted(p.ranks() * p.integer("groups"));
  for (int64_t slot = 0; slot < p.ranks() * most_slots(routing_of(p)); ++slot) {
    const auto id = static_cast<int64_t>(id_of(slot));
    if (id >= 0 && id < std::ssize(sorted)) sorted[id].push_back(slot);
  }
  return sorted;
}

// Each token has different experts, as far as there are enough, and a few slots have none.
std::vector<double> random_ids(const Parameters& p, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<double> experts(p.ranks() * p.integer("groups"));
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<double> ids;
  for (int64_t token = 0; token < p.ranks() * p.integer("tokens"); ++token) {
    std::ranges::shuffle(experts, random);
    for (int64_t j = 0; j < p.integer("top"); ++j)
      ids.push_back(token % 256 == 3 && j == 0 ? -1 : experts[j % experts.size()]);
  }
  return ids;
}

// The three have to fit each other, so they do not follow their own seeds.
std::vector<double> generate_returns(std::string_view input, const Parameters& p, uint64_t) {
  if (input != "ids" && input != "offsets" && input != "origins") return {};
  std::vector<double> ids = random_ids(p, 0);
  if (input == "ids") return ids;
  const auto sorted = sort_slots(p, [&](int64_t slot) { return ids[slot]; });
  const int64_t groups = p.integer("groups");
  std::vector<double> offsets;
  std::vector<double> origins;
  for (int64_t rank = 0; rank < p.ranks(); ++rank) {
    offsets.push_back(0);
    for (const std::vector<int64_t>& slots : std::span(sorted).subspan(rank * groups, groups)) {
      offsets.push_back(offsets.back() + static_cast<double>(slots.size()));
      origins.insert(origins.end(), slots.begin(), slots.end());
    }
    origins.resize((rank + 1) * p.integer("m"));
  }
  return input == "offsets" ? offsets : origins;
}

// With the error bound of an f32 sum that truncates. `row` gives the factors, with their scales.
Expected expert_product(const Inputs& inputs, int64_t expert, int64_t column, const auto& row) {
  const InputArray& b = inputs["b"];
  const bool is_scaled = inputs.parameters().dtype("dtype") == e4m3;
  double total = 0;
  double magnitudes = 0;
  double products = 0;
  for (int64_t i = 0; i < b.shape()[2]; ++i) {
    const double scale =
        is_scaled ? inputs["b_scale"](expert, column / scale_block, i / scale_block) : 1;
    const double product = row(i) * b(expert, column, i) * scale;
    total += product;
    products += std::abs(product);
    magnitudes += std::abs(total) + std::abs(product);
  }
  return {total, magnitudes * 0x1p-23 + (is_scaled ? products * 0x1p-11 : 0)};
}

// A token as it arrives.
std::vector<double> sent_token(const Inputs& inputs, int64_t token) {
  const InputArray& x = inputs["x"];
  std::vector<double> row(x.shape()[1]);
  for (int64_t i = 0; i < std::ssize(row); ++i) row[i] = x(token, i);
  if (inputs.parameters().dtype("dtype") != e4m3) return row;
  for (size_t first = 0; first < row.size(); first += scale_block) {
    const auto block =
        std::span(row).subspan(first, std::min<size_t>(scale_block, row.size() - first));
    float peak = 0;
    for (const double value : block) peak = std::max(peak, static_cast<float>(std::abs(value)));
    const float scale = std::max(peak * (1.0F / 448), 0x1p-126F);
    for (double& value : block)
      value = decode_element(e4m3, encode_element(e4m3, static_cast<float>(value) * (1 / scale))) *
              scale;
  }
  return row;
}

Expected dispatch_reference(const Inputs& inputs, const OutputElement& out) {
  const Parameters& p = inputs.parameters();
  const int64_t groups = p.integer("groups");
  const int64_t top = p.integer("top");
  const InputArray& ids = inputs["ids"];
  const auto sorted = sort_slots(p, [&](int64_t slot) { return ids(slot / top, slot % top); });
  const int64_t rows = out.operand == "offsets" ? groups + 1 : p.integer("m");
  int64_t expert = out[0] / rows * groups;
  const int64_t end = expert + groups;
  int64_t place = out[0] % rows;
  if (out.operand == "offsets") {
    double offset = 0;
    for (; place > 0; --place) offset += static_cast<double>(sorted[expert++].size());
    return {offset, 0};
  }
  for (; expert < end && place >= std::ssize(sorted[expert]); ++expert)
    place -= std::ssize(sorted[expert]);
  if (expert == end) return {inputs[out.operand](out), 0};
  const int64_t slot = sorted[expert][place];
  if (out.operand == "origins") return {static_cast<double>(slot), 0};

  const std::vector<double> token = sent_token(inputs, slot / top);
  const auto product = [&](int64_t column) {
    return expert_product(inputs, expert, column, [&](int64_t i) { return token[i]; });
  };
  const NamedEpilogue& epilogue = epilogue_of(p);
  const Expected own = product(out[1]);
  const std::array own_place{out[0] % rows, out[1]};
  return epilogue.reference(inputs, {out.operand, own_place},
                            {own, epilogue.is_gated ? product(p.integer("n") / 2 + out[1]) : own});
}

Expected returned_sum_reference(const Inputs& inputs, const OutputElement& out) {
  const Parameters& p = inputs.parameters();
  const int64_t top = p.integer("top");
  const int64_t groups = p.integer("groups");
  const DType dtype = *checked(expert_problem(p)).out_dtype;
  const double rounding = dtype == bf16 ? 0x1p-8 : dtype == f16 ? 0x1p-11 : 0x1p-23;
  const bool is_scaled = p.dtype("dtype") == e4m3;
  const InputArray& a = inputs["a"];
  double total = 0;
  double tolerance = 0;
  for (int64_t j = 0; j < top; ++j) {
    const auto expert = static_cast<int64_t>(inputs["ids"](out[0], j));
    if (expert < 0) continue;
    const int64_t rank = expert / groups;
    int64_t row = rank * p.integer("m") + static_cast<int64_t>(inputs["offsets"](expert + rank));
    const InputArray& origins = inputs["origins"];
    while (origins(row) != static_cast<double>(out[0] * top + j)) ++row;
    const Expected result = expert_product(inputs, expert, out[1], [&](int64_t i) {
      return a(row, i) * (is_scaled ? inputs["a_scale"](row, i / scale_block) : 1);
    });
    const double weight = inputs["weights"](out[0], j);
    total += weight * result.value;
    tolerance +=
        std::abs(weight) * (*result.tolerance + rounding * std::abs(result.value) + 0x1p-25) +
        0x1p-23 * std::abs(total);
  }
  return {total, tolerance};
}

LibraryKernel over_experts(KernelDescription kernel, const char* n, const char* k) {
  const std::vector<ParameterSpec> shared{
      {"tokens", "48", "Of each rank"},
      {"top", "2", "The experts of each token: 1 to 64"},
      {"groups", "3", "The experts of each rank"},
      {"m", "", "The most rows that a rank's experts take; by default twice the average"},
      {"n", "128", "Rows of each b[g], which is [n, k]"},
      {"k", "256", "Its columns"},
      {"dtype", "bf16", "Of the experts: f16, bf16, or e4m3 with block scales"},
      {"out_dtype", "", "f16, bf16 or f32; by default dtype, or bf16"}};
  kernel.parameters.insert(kernel.parameters.begin(), shared.begin(), shared.end());
  for (const ParameterSpec& field : config_parameters()) {
    kernel.parameters.push_back(field);
    kernel.tunable.push_back(field.name);
  }
  kernel.derive = usual_capacity;
  kernel.flops = [](const Parameters& p) {
    return 2.0 * p.ranks() * p.real("tokens") * p.real("top") * p.real("n") * p.real("k");
  };
  kernel.ranks = 4;
  kernel.launches = 3;
  return {kernel,
          {{{"tokens", "1024"}, {"top", "8"}, {"groups", "32"}, {"n", n}, {"k", k}}},
          {"tokens", "groups", "n", "k"},
          BaselineKind::none,
          {4}};
}

LibraryKernel describe_dispatch_matmul() {
  const auto build = [](const Parameters& p) {
    return dispatch_matmul(expert_problem(p), routing_of(p), p.ranks(), epilogue_of(p).make(bf16),
                           config_of(p, /*dispatches=*/true));
  };
  const auto generate = [](std::string_view input, const Parameters& p, uint64_t seed) {
    return input == "ids" ? random_ids(p, seed) : std::vector<double>();
  };
  return over_experts({.name = "dispatch_matmul",
                       .summary = "out = x @ b[g], with each token sent to its experts' ranks",
                       .build = build,
                       .parameters = {epilogue_parameter()},
                       .reference = dispatch_reference,
                       .generate = generate},
                      "1536", "2048");
}

LibraryKernel describe_matmul_combine() {
  const auto build = [](const Parameters& p) {
    return matmul_combine(expert_problem(p), routing_of(p), p.ranks(),
                          config_of(p, /*dispatches=*/false));
  };
  return over_experts(
      {.name = "matmul_combine",
       .summary = "out[t] = the weighted sum of token t's rows of a @ b[g], from all ranks",
       .build = build,
       .reference = returned_sum_reference,
       .generate = generate_returns},
      "2048", "768");
}

const Listed listed_dispatch_matmul(10, describe_dispatch_matmul);
const Listed listed_matmul_combine(10, describe_matmul_combine);

}  // namespace
}  // namespace inlay::detail
