#include "inlay/dsl/kernels/attention/description.h"

#include <algorithm>
#include <fmt/format.h>
#include <random>

#include "inlay/dsl/math.h"
#include "inlay/runtime/core/target.h"

namespace inlay::detail {
namespace {

AttentionConfig config_of(const Parameters& p) {
  // Whoever sets a step's size may need the registers.
  const bool needs_room = has_variant(p) || p.has("warpgroups") || p.has("tile_keys");
  const AttentionConfig base = default_attention_config(attention_problem(p), needs_room);
  return {if_set(p, "warpgroups", &Parameters::integer).value_or(base.warpgroups),
          if_set(p, "tile_keys", &Parameters::integer).value_or(base.tile_keys),
          if_set(p, "stages", &Parameters::integer).value_or(base.stages),
          if_set(p, "take_turns", &Parameters::flag).value_or(base.take_turns),
          if_set(p, "queries_in_registers", &Parameters::flag).value_or(base.queries_in_registers)};
}

// Whether a warpgroup's output, scores, weights and queries leave registers for everything else.
bool fits_registers(int64_t dim, int64_t value_dim, const AttentionConfig& c) {
  const int64_t tiles =
      value_dim / 2 + c.tile_keys * 3 / 4 + (c.queries_in_registers ? dim / 4 : 0);
  return tiles + 28 <= (c.warpgroups == 3 ? 160 : 232);
}

// The default, and then the steps that are wide enough to keep the tensor cores busy.
std::vector<Settings> space(const Parameters& p) {
  const int64_t dim = p.integer("dim");
  const int64_t value_dim = value_dim_of(p);
  std::vector<Settings> space{{}};
  for (const Settings& settings :
       combinations({{"warpgroups", {2, 3}},
                     {"tile_keys", {64, 80, 96, 128, 144, 160, 176, 192, 256}},
                     {"stages", {2, 3}},
                     {"take_turns", {true, false}},
                     {"queries_in_registers", {false, true}}})) {
    const AttentionConfig c = config_of(Parameters(overridden(p.settings(), settings)));
    const int64_t staged_bytes = 2 * (c.warpgroups * 64 * padded(dim) +
                                      c.stages * c.tile_keys * (padded(dim) + padded(value_dim)));
    const bool is_wide = c.warpgroups * c.tile_keys >= (std::max(dim, value_dim) > 128 ? 128 : 240);
    if (is_wide && staged_bytes <= Target::shared_bytes - 1024 && fits_registers(dim, value_dim, c))
      space.push_back(settings);
  }
  return space;
}

double flops(const Parameters& p) {
  return 2 * count_scores(p) * static_cast<double>(p.integer("dim") + value_dim_of(p));
}

LibraryKernel describe_attention() {
  const KernelDescription kernel{
      .name = "attention",
      .summary = "out = softmax(scale * q @ k') @ v, for each head of each sequence",
      .build =
          [](const Parameters& p) {
            return attention(attention_problem(p), config_of(p), declared_variant(p));
          },
      .parameters = attention_parameters(
          {{"lse", "false", "Also write each row's log-sum-exp"},
           {"warpgroups", "", "That compute, each for 64 queries"},
           {"tile_keys", "", "Keys of one step"},
           {"stages", "", "Of keys, and of values"},
           {"take_turns", "", "The warpgroups use the tensor cores in turn"},
           {"queries_in_registers", "", "The tensor cores read the queries from registers"}}),
      .infer = infer_attention_sizes,
      .reference = attention_reference,
      .tunable = {"warpgroups", "tile_keys", "stages", "take_turns", "queries_in_registers"},
      .space = space,
      .flops = flops,
      .generate = random_offsets};
  return {kernel, attention_suite(), {"batch", "q_len", "kv_len", "heads", "dim"}};
}

const Listed listed_attention(7, describe_attention);

}  // namespace

Settings infer_attention_sizes(const Shapes& shapes, const Parameters& parameters) {
  Settings sizes;
  const size_t rank = parameters.flag("packed") ? 3 : 4;
  for (const auto& [operand, heads] :
       {std::pair{"v", "kv_heads"}, {"k", "kv_heads"}, {"q", "heads"}}) {
    const auto file = shapes.find(operand);
    if (file == shapes.end() || file->second.size() != rank) continue;
    sizes[heads] = std::to_string(file->second[rank - 2]);
    sizes[operand == std::string_view("v") ? "value_dim" : "dim"] =
        std::to_string(file->second[rank - 1]);
  }
  if (sizes.contains("value_dim")) sizes.try_emplace("dim", sizes["value_dim"]);
  return sizes;
}

// Sequences of random lengths, which leave out no token.
std::vector<double> random_offsets(std::string_view input, const Parameters& p, uint64_t seed) {
  if (!input.ends_with("_offsets") || p.integer("offsets") == 0) return {};
  const int64_t tokens = p.integer(input == "q_offsets" ? "q_len" : "kv_len");
  std::mt19937_64 random(seed);
  std::vector<double> offsets(p.integer("offsets"));
  for (double& offset : offsets) offset = static_cast<double>(random() % (tokens + 1));
  std::ranges::sort(offsets);
  offsets.back() = static_cast<double>(tokens);
  offsets.front() = 0;
  return offsets;
}

// Each has 16,384 tokens, and 2,048 channels.
std::vector<Settings> attention_suite() {
  std::vector<Settings> suite;
  for (const auto& [length, dim] :
       {std::pair{4096, 128}, {1024, 128}, {16384, 128}, {4096, 64}, {4096, 256}}) {
    for (const char* causal : {"false", "true"}) {
      suite.push_back({{"batch", std::to_string(16384 / length)},
                       {"q_len", std::to_string(length)},
                       {"kv_len", std::to_string(length)},
                       {"heads", std::to_string(2048 / dim)},
                       {"dim", std::to_string(dim)},
                       {"causal", causal}});
    }
  }
  return suite;
}

std::vector<ParameterSpec> attention_parameters(const std::vector<ParameterSpec>& more) {
  std::vector<ParameterSpec> all{
      {"batch", "1", "Sequences; if packed, give offsets=BATCH+1 instead"},
      {"q_len", "200", "Queries of each; if packed, of all"},
      {"kv_len", "200", "Keys of each; if packed, of all"},
      {"heads", "2", "Of q and out"},
      {"kv_heads", "", "Of k and v: a divisor of heads, which is the default"},
      {"dim", "128", "Of q and k: a multiple of 8, up to 256"},
      {"value_dim", "", "Of v and out; dim by default"},
      {"dtype", "f16", "f16 or bf16"},
      {"causal", "false", "A query sees no key past its own position"},
      {"scale", "", "1 / sqrt(dim) by default"},
      {"packed", "false", "Sequences of any lengths lie end to end"},
      {"window", "", "A query sees only keys less than this far from it"},
      {"soft_cap", "", "Scores become soft_cap * tanh(score / soft_cap)"}};
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

bool has_variant(const Parameters& p) { return p.has("window") || p.has("soft_cap"); }

AttentionVariant variant_of(const Parameters& p) {
  AttentionVariant variant;
  if (const auto width = if_set(p, "window", &Parameters::integer)) {
    if (*width < 1 || *width > 1 << 30)
      throw ArgumentError(fmt::format("window must be from 1 to 2^30, not {}", *width));
    variant.window = [reach = *width - 1](const Value& query) {
      return KeyRange{query - reach, query + reach};
    };
  }
  if (const auto cap = if_set(p, "soft_cap", &Parameters::real)) {
    if (!(*cap > 1e-30 && *cap < 1e30))
      throw ArgumentError(fmt::format("soft_cap must be between 1e-30 and 1e30, not {}", *cap));
    variant.score = [cap = *cap](const Scores& s) {
      return cap * tanh(s.values * (1 / cap), Precision::fast);
    };
    variant.slope = [cap = *cap](const Scores& s) {
      const Value capped = tanh(s.values * (1 / cap), Precision::fast);
      return fma(-capped, capped, 1);
    };
  }
  return variant;
}

DeclareVariant declared_variant(const Parameters& p) {
  if (!has_variant(p)) return nullptr;
  return [p] { return variant_of(p); };
}

double count_scores(const Parameters& p) {
  const int64_t queries = p.integer("q_len");
  const int64_t keys = p.integer("kv_len");
  double scores = 0;
  for (int64_t query = 0; query < queries; ++query) {
    const auto [begin, end] = visible_keys(p, query + keys - queries, keys);
    scores += std::max<int64_t>(end - begin, 0);
  }
  return scores * p.real("batch") * p.real("heads");
}

int64_t value_dim_of(const Parameters& p) {
  return p.integer(p.has("value_dim") ? "value_dim" : "dim");
}

AttentionProblem attention_problem(const Parameters& p) {
  return {.heads = p.integer("heads"),
          .kv_heads = if_set(p, "kv_heads", &Parameters::integer),
          .dim = p.integer("dim"),
          .dtype = p.dtype("dtype"),
          .causal = p.flag("causal"),
          .scale = if_set(p, "scale", &Parameters::real),
          .log_sum_exp = p.has("lse") && p.flag("lse"),
          .packed = p.flag("packed"),
          .target = p.target(),
          .value_dim = value_dim_of(p)};
}

}  // namespace inlay::detail

inlay::AttentionConfig inlay::tuned_attention_config(const AttentionProblem& problem,
                                                     const AttentionSizes& sizes,
                                                     const Device& device, int sm_count,
                                                     const TuningFile& file) {
  // The command tunes without strides, and its key names the GPU.
  AttentionProblem wanted = detail::checked(problem, {});
  wanted.strided = false;
  wanted.target = {};
  const auto is_problem = [&](const Parameters& p) {
    return !detail::has_variant(p) && detail::checked(detail::attention_problem(p), {}) == wanted &&
           (wanted.packed ? p.integer("offsets") - 1 : p.integer("batch")) == sizes.batch &&
           p.integer("q_len") == sizes.q_len && p.integer("kv_len") == sizes.kv_len;
  };
  const auto tuned =
      detail::find_tuned(detail::describe_attention(), is_problem, device, sm_count, file);
  return tuned ? detail::config_of(*tuned) : default_attention_config(problem);
}
