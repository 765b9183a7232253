#include "inlay/dsl/kernels/attention/description.h"

#include <algorithm>
#include <fmt/format.h>
#include <random>

#include "inlay/dsl/kernels/paged_attention/tiling.h"

namespace inlay::detail {
namespace {

constexpr std::array paged_tunables{"warpgroups",           "tile_keys", "stages",
                                    "queries_in_registers", "thin_rows", "team",
                                    "separate_planner",     "cache",     "take_turns"};

// DeepSeek's cache, which no other is as wide as.
bool is_latent(const Parameters& p) {
  return if_set(p, "latent", &Parameters::flag).value_or(p.integer("dim") == widest_latent);
}

PagedAttentionProblem paged_problem(const Parameters& p) {
  const int64_t dim = p.integer("dim");
  const bool latent = is_latent(p);
  return {.heads = p.integer("heads"),
          .kv_heads =
              if_set(p, "kv_heads", &Parameters::integer).value_or(latent ? 1 : p.integer("heads")),
          .dim = dim,
          .value_dim = if_set(p, "value_dim", &Parameters::integer)
                           .value_or(latent ? std::max<int64_t>(dim / 128, 1) * 128 : dim),
          .page = p.integer("page"),
          .dtype = p.dtype("dtype"),
          .kv_dtype = if_set(p, "kv_dtype", &Parameters::dtype),
          .causal = p.flag("causal"),
          .scale = if_set(p, "scale", &Parameters::real),
          .log_sum_exp = p.flag("lse"),
          .sinks = p.flag("sinks"),
          .latent = latent,
          .batch_invariant = p.flag("batch_invariant"),
          .target = p.target(),
          .max_tokens = if_set(p, "max_tokens", &Parameters::integer)};
}

PagedAttentionConfig paged_config(const Parameters& p) {
  const PagedAttentionConfig base =
      default_paged_attention_config(paged_problem(p), has_variant(p));
  const int64_t keys = if_set(p, "tile_keys", &Parameters::integer).value_or(base.tile_keys);
  const bool holds_queries =
      if_set(p, "queries_in_registers", &Parameters::flag).value_or(base.queries_in_registers);
  const bool can_be_thin = keys % 64 == 0 && keys <= 192;
  return {if_set(p, "warpgroups", &Parameters::integer).value_or(base.warpgroups),
          keys,
          if_set(p, "stages", &Parameters::integer).value_or(base.stages),
          holds_queries,
          if_set(p, "thin_rows", &Parameters::integer).value_or(can_be_thin ? base.thin_rows : 0),
          if_set(p, "team", &Parameters::integer).value_or(base.team),
          if_set(p, "separate_planner", &Parameters::flag)
              .value_or(base.separate_planner && keys <= base.tile_keys && !holds_queries),
          p.has("cache")
              ? static_cast<CachePolicy>(p.choice("cache", {"normal", "evict_first", "evict_last"}))
              : base.cache,
          if_set(p, "take_turns", &Parameters::flag).value_or(base.take_turns)};
}

// A configuration that is given serves every launch. The variant is tuned for decoding.
std::vector<Settings> paged_variants(const Parameters& p) {
  const auto few = with_few_tokens(paged_problem(p), has_variant(p));
  if (!few || std::ranges::any_of(paged_tunables, [&](const char* name) { return p.has(name); }))
    return {};
  const int64_t most = *few->max_tokens;
  Settings changes{{"max_tokens", std::to_string(most)}};
  if (p.integer("tokens") > most) {
    changes["batch"] = changes["tokens"] = std::to_string(std::min(p.integer("batch"), most));
    changes["q_len"] = "1";
  }
  return {changes};
}

Settings infer_paged_sizes(const Shapes& shapes, const Parameters&) {
  Settings sizes;
  const auto take = [&](const char* operand, std::initializer_list<const char*> names) {
    const auto file = shapes.find(operand);
    if (file == shapes.end() || file->second.size() != names.size()) return;
    auto size = file->second.begin();
    for (const char* name : names) sizes[name] = std::to_string(*size++);
  };
  const auto offsets = shapes.find("q_offsets");
  if (offsets != shapes.end() && offsets->second.size() == 1 && offsets->second[0] > 0)
    sizes["batch"] = std::to_string(offsets->second[0] - 1);
  take("kv_lengths", {"batch"});
  take("page_table", {"batch", "max_pages"});
  take("v", {"pages", "page", "kv_heads", "value_dim"});
  take("k", {"pages", "page", "kv_heads", "dim"});
  take("q", {"tokens", "heads", "dim"});
  if (shapes.contains("sinks")) sizes["sinks"] = "true";
  if (shapes.contains("k_scale") || shapes.contains("v_scale")) sizes["kv_dtype"] = "e4m3";
  return sizes;
}

// Room for the sequences.
Settings derive_paged_sizes(const Parameters& p) {
  const auto size = [&](const char* name, int64_t least = 0, int64_t most = INT32_MAX) {
    const int64_t value = p.integer(name);
    if (value >= least && value <= most) return value;
    throw ArgumentError(fmt::format("{} must be from {} to {}, not {}", name, least, most, value));
  };
  const int64_t columns = p.has("max_pages")
                              ? size("max_pages")
                              : ceil_div(size("kv_len"), size("page", 1, largest_page));
  return {{"tokens", std::to_string(size("batch") * size("q_len"))},
          {"max_pages", std::to_string(columns)},
          {"pages", std::to_string(size("batch") * columns)}};
}

std::vector<double> shuffled_pages(const Parameters& p, std::mt19937_64& random) {
  std::vector<double> table(p.integer("batch") * p.integer("max_pages"));
  for (size_t at = 0; at < table.size(); ++at) {
    table[at] = static_cast<double>(at % std::max<int64_t>(p.integer("pages"), 1));
    std::swap(table[at], table[random() % (at + 1)]);
  }
  return table;
}

std::vector<double> random_paged_input(std::string_view input, const Parameters& p, uint64_t seed) {
  std::mt19937_64 random(seed);
  const int64_t batch = p.integer("batch");
  const auto up_to = [&](int64_t most) { return static_cast<double>(random() % (most + 1)); };
  if (input == "page_table") return shuffled_pages(p, random);
  std::vector<double> values;
  if (input == "kv_lengths") {
    const int64_t most = std::min(p.integer("kv_len"), p.integer("max_pages") * p.integer("page"));
    for (int64_t sequence = 0; sequence < batch; ++sequence)
      values.push_back(p.flag("ragged") && sequence > 0 ? up_to(most) : static_cast<double>(most));
  } else if (input == "q_offsets") {
    const int64_t tokens = p.integer("tokens");
    for (int64_t end = 0; end <= batch; ++end) {
      const int64_t even = tokens * end / std::max<int64_t>(batch, 1);
      values.push_back(p.flag("ragged") && end > 0 && end < batch ? up_to(tokens)
                                                                  : static_cast<double>(even));
    }
    std::ranges::sort(values);
  } else if (input.ends_with("_scale")) {
    for (int64_t head = 0; head < *paged_problem(p).kv_heads; ++head)
      values.push_back(0.25 + up_to(96) / 64);
  }
  return values;
}

Expected paged_reference(const Inputs& inputs, const OutputElement& out) {
  const PagedTiling t(paged_problem(inputs.parameters()), {.warpgroups = 1});
  const bool is_lse = out.operand == "lse";
  const int64_t token = out[is_lse ? 1 : 0];
  const int64_t head = out[is_lse ? 0 : 1];
  const int64_t kv_head = head / (t.p.heads / *t.p.kv_heads);
  const InputArray& offsets = inputs["q_offsets"];
  const InputArray& table = inputs["page_table"];
  const int64_t sequence = sequence_of(offsets, token);
  // Lengths and pages that are not valid are for the kernel to report.
  const auto keys = static_cast<int64_t>(std::clamp<double>(
      inputs["kv_lengths"](sequence), 0, static_cast<double>(table.shape()[1] * t.p.page)));
  const auto cached = [&](const char* name, const char* scale_name) {
    const double scale = t.is_quantized() ? inputs[scale_name](kv_head) : 1;
    return [&, &cache = inputs[name], scale](int64_t key, int64_t column) {
      const auto page = static_cast<int64_t>(table(sequence, key / t.p.page));
      if (page < 0 || page >= cache.shape()[0]) return 0.0;
      return scale * cache(page, key % t.p.page, kv_head, column);
    };
  };
  ExactRow row{.position = token + keys - static_cast<int64_t>(offsets(sequence + 1)),
               .keys = keys,
               .key = cached("k", "k_scale"),
               .value = cached(t.p.latent ? "k" : "v", "v_scale"),
               .scale = *t.p.scale,
               .dtype = t.p.dtype};
  for (int64_t column = 0; column < t.p.dim; ++column)
    row.query.push_back(inputs["q"](token, head, column));
  if (t.p.sinks) row.sink = inputs["sinks"](head);
  return attend_exactly(inputs.parameters(), row, is_lse ? std::nullopt : std::optional(out[2]));
}

double paged_flops(const Parameters& p) {
  const PagedAttentionProblem problem = paged_problem(p);
  return 2 * count_scores(p) * static_cast<double>(problem.dim + *problem.value_dim);
}

std::vector<Settings> paged_space(const Parameters& p) {
  std::vector<Settings> space = is_latent(p)
                                    ? combinations({{"team", {1, 2, 4}}})
                                    : combinations({{"tile_keys", {64, 128}},
                                                    {"stages", {2, 3, 4}},
                                                    {"queries_in_registers", {false, true}},
                                                    {"team", {1, 4}}});
  space.insert(space.begin(), Settings());
  return space;
}

std::vector<Settings> paged_suite() {
  std::vector<Settings> suite;
  for (const auto& [batch, length] :
       {std::pair{1, 4096}, {1, 32768}, {8, 8192}, {32, 4096}, {256, 1024}}) {
    suite.push_back({{"batch", std::to_string(batch)},
                     {"q_len", "1"},
                     {"kv_len", std::to_string(length)},
                     {"heads", "32"},
                     {"kv_heads", "8"}});
  }
  return suite;
}

LibraryKernel describe_paged_attention() {
  const KernelDescription kernel{
      .name = "paged_attention",
      .summary = "attention over a paged cache, for decoding and chunked prefill in one batch",
      .build =
          [](const Parameters& p) {
            return paged_attention(paged_problem(p), paged_config(p), declared_variant(p));
          },
      .parameters =
          {{"batch", "3", "Sequences"},
           {"q_len", "1", "Queries of each"},
           {"kv_len", "700", "Keys of each, with those of its queries"},
           {"ragged", "false", "Random lengths: q_len on average, and at most kv_len"},
           {"heads", "4", "Of q and out"},
           {"kv_heads", "", "Of k and v: a divisor of heads; heads by default, or 1 if latent"},
           {"dim", "128", "Of q and k: a multiple of 8, up to 256, or 576 if latent"},
           {"value_dim", "", "Of v and out; dim by default, rounded down to 128s if latent"},
           {"page", "16", "Tokens of a page"},
           {"dtype", "bf16", "Of q and out: f16 or bf16"},
           {"kv_dtype", "", "Of k and v: dtype, or e4m3 with k_scale and v_scale"},
           {"latent", "", "MLA: a value is the start of its key; the default if dim is 576"},
           {"causal", "true", "A query sees no key past its own position"},
           {"scale", "", "1 / sqrt(dim) by default"},
           {"lse", "false", "Also write each row's log-sum-exp"},
           {"sinks", "false", "Each head has a key with no value, whose score is in sinks"},
           {"batch_invariant", "false", "A sequence's bits do not depend on its batch"},
           {"window", "", "A query sees only keys less than this far from it"},
           {"soft_cap", "", "Scores become soft_cap * tanh(score / soft_cap)"},
           {"tokens", "", "Rows of q; batch * q_len by default"},
           {"max_tokens", "", "The most that a launch has"},
           {"max_pages", "", "Columns of page_table; enough for kv_len by default"},
           {"pages", "", "Of the cache; with fewer than the table has entries, some are shared"},
           {"warpgroups", "", "That compute, each for 64 rows"},
           {"tile_keys", "", "Keys of one step"},
           {"stages", "", "Of keys, and of values"},
           {"queries_in_registers", "", "The tensor cores read the queries from registers"},
           {"thin_rows", "", "A tile of at most this many rows is not padded to 64: 0, 8 or 16"},
           {"team", "", "CTAs that read the same pages at once, each for another KV head"},
           {"separate_planner", "", "One more warpgroup finds the work items"},
           {"cache", "", "The L2 cache's policy for k and v: normal, evict_first or evict_last"},
           {"take_turns", "", "The consumers start their products one after another"}},
      .infer = infer_paged_sizes,
      .reference = paged_reference,
      .tunable = {paged_tunables.begin(), paged_tunables.end()},
      .space = paged_space,
      .flops = paged_flops,
      .generate = random_paged_input,
      .variants = paged_variants,
      .derive = derive_paged_sizes};
  return {kernel, paged_suite(), {"batch", "q_len", "kv_len", "heads", "dim"}};
}

const Listed listed_paged_attention(12, describe_paged_attention);

}  // namespace
}  // namespace inlay::detail

inlay::PagedAttentionConfig inlay::tuned_paged_attention_config(
    const PagedAttentionProblem& problem, const AttentionSizes& sizes, const Device& device,
    int sm_count, const TuningFile& file) {
  // The key names the GPU.
  const auto filled_in = [](PagedAttentionProblem p) {
    p.target = {};
    return detail::PagedTiling(p, default_paged_attention_config(p)).p;
  };
  // A launch of a few tokens is tuned as the kernel variant that serves it.
  const auto few = detail::with_few_tokens(problem, /*has_variant=*/false);
  const bool is_few = few && sizes.q_len <= *few->max_tokens / std::max<int64_t>(sizes.batch, 1);
  const PagedAttentionProblem wanted = filled_in(is_few ? *few : problem);
  const auto is_problem = [&](const Parameters& p) {
    return !detail::has_variant(p) && filled_in(detail::paged_problem(p)) == wanted &&
           p.integer("batch") == sizes.batch && p.integer("q_len") == sizes.q_len &&
           p.integer("kv_len") == sizes.kv_len;
  };
  const auto tuned =
      detail::find_tuned(detail::describe_paged_attention(), is_problem, device, sm_count, file);
  return tuned ? detail::paged_config(*tuned) : default_paged_attention_config(wanted);
}
