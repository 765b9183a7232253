#include <deque>

#include "inlay/tests/dsl/guarded.h"
#include "inlay/tests/dsl/kernels/attention_backward/both_passes.h"
#include "inlay/tests/dsl/lines.h"

namespace inlay::test {
namespace {

// A window for each position, from operands.
constexpr int64_t positions = 300;

AttentionVariant listed_windows() {
  const Ref firsts = input("firsts", i32, {positions});
  const Ref lasts = input("lasts", i32, {positions});
  return {.window = [=](const Value& query) {
    return KeyRange{Elements(firsts, {query}).load(), Elements(lasts, {query}).load()};
  }};
}

using Ends = std::array<int64_t, 2>;

void list_windows(Batch& batch, const std::function<Ends(int64_t query)>& window) {
  Numbers& firsts = batch.extras["firsts"];
  Numbers& lasts = batch.extras["lasts"];
  for (int64_t query = 0; query < positions; ++query) {
    const auto [first, last] = window(query);
    firsts.push_back(static_cast<double>(first));
    lasts.push_back(static_cast<double>(last));
  }
  // A negative position loads zeros.
  batch.modify = [=](double score, int64_t query, int64_t key, int64_t) {
    return (query < 0 ? key == 0 : key >= firsts[query] && key <= lasts[query]) ? score : -infinity;
  };
}

TEST_CASE("one backward kernel serves every length, launch after launch", "[device]") {
  const bool causal = GENERATE(false, true);
  const AttentionProblem problem{.dim = 64, .dtype = causal ? f16 : bf16, .causal = causal};
  BothPasses passes(problem);
  for (const auto& lengths : Lengths{{1, 1},
                                     {63, 63},
                                     {64, 64},
                                     {65, 65},
                                     {0, 65},
                                     {127, 129},
                                     {128, 128},
                                     {129, 127},
                                     {0, 0},
                                     {1, 300},
                                     {300, 1},
                                     {70, 260},
                                     {330, 130}}) {
    CAPTURE(causal, lengths);
    passes.check(TrainingBatch(problem, {lengths}));
  }
  passes.check(TrainingBatch(problem, {{130, 140}, {130, 140}}));
  passes.check(TrainingBatch(problem, {}));
}

// No block of keys then stands between the preparing of its rows and their finishing.
TEST_CASE("the queries of a sequence without keys get gradients of zero", "[device]") {
  const AttentionProblem problem{.dim = 16, .packed = GENERATE(false, true)};
  BothPasses passes(problem, {}, {}, {.sms = 4});
  CAPTURE(problem.packed);
  passes.check(TrainingBatch(problem, {{65, 20}}));
  passes.check(
      TrainingBatch(problem, problem.packed ? Lengths{{65, 0}, {3, 3}} : Lengths{{65, 0}}));
}

TEST_CASE("gradients are right at any head size, with grouped heads", "[device]") {
  const auto [dim, value_dim] = GENERATE(table<int64_t, int64_t>(
      {{8, 8}, {80, 80}, {128, 128}, {256, 256}, {192, 128}, {136, 256}, {200, 40}}));
  const AttentionProblem problem{.heads = dim <= 80 ? 6 : 2,
                                 .kv_heads = dim <= 80 ? 2 : 1,
                                 .dim = dim,
                                 .dtype = dim % 64 == 0 ? f16 : bf16,
                                 .causal = dim != 128,
                                 .value_dim = value_dim};
  CAPTURE(dim, value_dim);
  BothPasses(problem, {.deterministic = dim > 192}).check(TrainingBatch(problem, {{70, 135}}));
}

TEST_CASE("the sequences of a packed batch keep to their own tokens", "[device]") {
  const bool causal = GENERATE(false, true);
  const AttentionProblem problem{
      .heads = 2, .kv_heads = 1, .dim = causal ? 40 : 64, .causal = causal, .packed = true};
  CAPTURE(causal);
  BothPasses passes(problem, {.deterministic = !causal});
  passes.check(TrainingBatch(problem, {{0, 0}, {128, 128}, {0, 5}, {1, 1}, {129, 65}}));
  passes.check(TrainingBatch(problem, {}));

  // No sequence covers the first tokens and the last. They and the second sequence are NaN.
  TrainingBatch batch(problem, {{3, 9}, {5, 7}, {66, 20}, {0, 0}, {70, 130}, {4, 4}});
  for (const int64_t spoiled : {0, 2, 5}) {
    const auto spoil = [&](Numbers& tokens, const Numbers& offsets) {
      const int64_t width = std::ssize(tokens) / static_cast<int64_t>(offsets.back());
      std::fill(tokens.begin() + static_cast<int64_t>(offsets[spoiled]) * width,
                tokens.begin() + static_cast<int64_t>(offsets[spoiled + 1]) * width, not_a_number);
    };
    for (Numbers* tokens : {&batch.q, &batch.d_out}) spoil(*tokens, batch.q_offsets);
    for (Numbers* tokens : {&batch.k, &batch.v}) spoil(*tokens, batch.kv_offsets);
  }
  for (Numbers* offsets : {&batch.q_offsets, &batch.kv_offsets})
    *offsets = Numbers(offsets->begin() + 1, offsets->end() - 1);
  const Arrays inputs = passes.inputs_for(batch, {0, 3});
  batch.check_gradients(inputs.at("out"), passes.differentiate(batch, inputs), {1});
}

TEST_CASE("the backward pass reads views, with the heads outside the tokens or inside",
          "[device]") {
  const bool is_packed = GENERATE(false, true);
  constexpr int64_t tokens = 70;
  const AttentionProblem problem{.heads = 2, .dim = 24, .packed = is_packed, .strided = true};
  const TrainingBatch batch(problem, {{tokens, tokens}, {tokens, tokens}});
  // Of a token and a head. A sequence follows the one before.
  const std::map<std::string, Shape> strides{
      {"q", {64, 32}}, {"k", {24, 4000}}, {"v", {144, 24}}, {"d_out", {32, 4480}}};
  Setup setup;
  for (const auto& [name, stride] : strides) {
    setup.extents.insert({{name + "_token_stride", stride[0]}, {name + "_head_stride", stride[1]}});
    if (!is_packed) setup.extents[name + "_batch_stride"] = tokens * stride[0];
  }
  BothPasses passes(problem, {}, {}, setup);
  Arrays inputs = passes.inputs_for(batch);
  for (const auto& [name, stride] : strides) {
    Numbers spread((2 * tokens - 1) * stride[0] + stride[1] + 24, not_a_number);
    for (int64_t at = 0; const double number : inputs[name]) {
      spread[at / 48 * stride[0] + at / 24 % 2 * stride[1] + at % 24] = number;
      ++at;
    }
    inputs[name] = spread;
  }
  batch.check_gradients(inputs.at("out"), passes.differentiate(batch, inputs));
}

TEST_CASE("gradients follow a window whose ends rise and fall in any way", "[device]") {
  const bool deterministic = GENERATE(false, true);
  const AttentionProblem problem{.dim = 16, .causal = !deterministic};
  BothPasses passes(problem, {deterministic}, listed_windows, {.sms = 3});
  std::mt19937_64 random(60);
  const std::vector<std::function<Ends(int64_t)>> windows{
      [](int64_t query) { return Ends{query - 40, query + 9}; },
      [](int64_t query) { return Ends{260 - query, 280 - query}; },
      // The middle tile of queries misses the blocks that those around it see.
      [](int64_t query) { return query / 64 == 3 ? Ends{258, 262} : Ends{120, 130}; },
      [](int64_t query) { return query == 200 ? Ends{3, 5} : Ends{INT32_MAX, INT32_MIN}; },
      [](int64_t) { return Ends{-9, 999}; },
      [&](int64_t) {
        return Ends{pick(random, {-5, 127, 128, 250}), pick(random, {-1, 127, 128, 256})};
      }};
  for (size_t at = 0; at < windows.size(); ++at) {
    CAPTURE(deterministic, at);
    TrainingBatch batch(problem, {{142, 270}}, at);
    list_windows(batch, windows[at]);
    passes.check(batch);
  }
}

TEST_CASE("gradients go through a soft cap and a mask, and are zero for rows without keys",
          "[device]") {
  const bool has_cap = GENERATE(false, true);
  const AttentionProblem problem{.heads = 2,
                                 .kv_heads = 1,
                                 .dim = has_cap ? 32 : 136,
                                 .causal = has_cap,
                                 .scale = 0.25,
                                 .packed = has_cap};
  const auto variant = [&] {
    AttentionVariant own{.mask = [](const Scores& s) {
      return (s.query % 5 != s.head) & (s.key % 3 != s.sequence);
    }};
    if (!has_cap) return own;
    const Ref caps = input("caps", f32, {2}, {.alignment = 4});
    const auto squashed = [=](const Scores& s) { return tanh(s.values / caps[s.head].load()); };
    own.score = [=](const Scores& s) { return caps[s.head].load() * squashed(s); };
    // That of a hidden key must not matter.
    own.slope = [=](const Scores& s) {
      return select(s.key % 3 == s.sequence, not_a_number, 1 - squashed(s) * squashed(s));
    };
    return own;
  };
  TrainingBatch batch(problem, {{70, 135}, {70, 135}});
  const Numbers caps{1, 3};
  if (has_cap) {
    batch.extras["caps"] = caps;
    batch.slope = [&](double score, int64_t head) {
      return std::pow(std::cosh(score / caps[head]), -2);
    };
  }
  batch.hides = [](int64_t sequence, int64_t key) { return key % 3 == sequence; };
  batch.modify = [&](double score, int64_t query, int64_t, int64_t head) {
    if (query % 5 == head) return -infinity;
    return has_cap ? caps[head] * std::tanh(score / caps[head]) : score;
  };
  CAPTURE(has_cap);
  BothPasses(problem, {}, variant).check(batch);
}

TEST_CASE("no gradient gets a NaN or an infinity from what a mask hides", "[device]") {
  const auto [dim, value_dim] = GENERATE(table<int64_t, int64_t>({{24, 8}, {136, 128}}));
  const bool has_cap = dim == 24;
  const AttentionProblem problem{.heads = 2,
                                 .kv_heads = 1,
                                 .dim = dim,
                                 .dtype = has_cap ? f16 : bf16,
                                 .causal = has_cap,
                                 .packed = has_cap,
                                 .value_dim = value_dim};
  const auto variant = [&] {
    AttentionVariant own{.mask = [](const Scores& s) { return (s.query != 100) & (s.key != 70); }};
    if (!has_cap) return own;
    own.score = [](const Scores& s) { return tanh(s.values); };
    own.slope = [](const Scores& s) { return 1 - tanh(s.values) * tanh(s.values); };
    return own;
  };
  BothPasses passes(problem, {.deterministic = has_cap}, variant);
  constexpr int64_t queries = 40;
  constexpr int64_t keys = 135;
  constexpr int64_t hidden_row = (100 - keys + queries) * 2 + 1;
  for (const std::string name : {"q", "k", "v", "d_out"}) {
    CAPTURE(dim, name);
    TrainingBatch batch(problem, {{queries, keys}});
    batch.modify = [&](double score, int64_t query, int64_t key, int64_t) {
      if (query == 100 || key == 70) return -infinity;
      return has_cap ? std::tanh(score) : score;
    };
    if (has_cap) batch.slope = [](double score, int64_t) { return std::pow(std::cosh(score), -2); };
    const double bad = has_cap ? not_a_number : infinity;
    if (name == "q") batch.q[hidden_row * dim + 3] = bad;
    if (name == "k") batch.k[batch.at_key(70, 0) + dim - 1] = bad;
    if (name == "v") batch.v[batch.at_value(70, 0)] = bad;
    if (name == "d_out") batch.d_out[hidden_row * value_dim + 5] = bad;
    passes.check(batch);
  }
}

TEST_CASE("a NaN that is seen reaches only the gradients that depend on it", "[device]") {
  const AttentionProblem problem{.heads = 4, .kv_heads = 2, .dim = 16, .causal = true};
  BothPasses passes(problem, {}, listed_windows);
  for (const std::string name : {"q", "k", "v", "d_out"}) {
    CAPTURE(name);
    TrainingBatch batch(problem, {{150, 150}});
    list_windows(batch, [](int64_t query) { return Ends{query - 20, query}; });
    constexpr int64_t row = 130 * 4 + 1;
    if (name == "q") batch.q[row * 16] = not_a_number;
    if (name == "k") batch.k[batch.at_key(60, 0)] = not_a_number;
    if (name == "v") batch.v[batch.at_value(60, 3)] = not_a_number;
    if (name == "d_out") batch.d_out[row * 16 + 7] = not_a_number;
    passes.check(batch);
  }
}

TEST_CASE("a deterministic backward pass gives the same bits on any schedule", "[device]") {
  const AttentionProblem problem{.dim = 16, .causal = GENERATE(false, true)};
  BothPasses passes(problem, {.deterministic = true});
  // The first two blocks of keys cancel, so the order of the sums shows in d_q.
  TrainingBatch batch(problem, {{40, 560}});
  for (int64_t at = 0; at < 128 * 16; ++at) {
    batch.v[128 * 16 + at] = batch.v[at];
    if (at % 16 == 0) batch.k[at] = 0x1p15;
    batch.k[128 * 16 + at] = at % 16 == 0 ? -batch.k[at] : batch.k[at];
  }
  for (int64_t row = 0; row < 40; ++row) batch.q[row * 16] = 0;
  const Arrays inputs = passes.inputs_for(batch);
  const BitArrays first = passes.differentiate(batch, inputs);
  batch.check_gradients(inputs.at("out"), first);
  for (const int sms : {1, 3, 5, 8}) {
    CAPTURE(problem.causal, sms);
    const Harness harness(
        passes.kernel,
        {.extents = batch.extents(), .sms = sms, .seed = static_cast<uint64_t>(sms)});
    for (const BitArrays& results : harness.launch_bits({2, passes.encoded(inputs)}))
      CHECK((results == first));
  }
}

TEST_CASE("random problems have the gradients of the reference", "[device]") {
  for (int seed = 0; seed < seed_count(12); ++seed) {
    std::mt19937_64 random(61 + seed);
    const int64_t kv_heads = pick(random, {1, 2});
    const AttentionProblem problem{
        .heads = kv_heads * pick(random, {1, 2}),
        .kv_heads = kv_heads,
        .dim = static_cast<int64_t>(8 + random() % 32 * 8),
        .dtype = pick(random, {f16, bf16}),
        .causal = pick(random, {false, true}),
        .scale = pick<std::optional<double>>(random, {std::nullopt, std::nullopt, 0.2, -0.1, 0}),
        .packed = seed % 2 == 0,
        .value_dim = 8 + random() % 32 * 8};
    const auto reach = pick<int64_t>(random, {0, 0, 5, 70});
    AttentionVariant window{
        .window = [=](const Value& query) { return KeyRange{query - reach, query + reach}; }};
    const BackwardOptions options{.deterministic = pick(random, {false, true})};
    BothPasses passes(problem, options,
                      reach == 0 ? nullptr : DeclareVariant([&] { return window; }),
                      {.sms = pick(random, {1, 2, 5}), .seed = random()});
    for (int launch = 0; launch < 2; ++launch) {
      const auto length = [&] { return pick<int64_t>(random, {0, 1, 20, 63, 64, 65, 129}); };
      Lengths lengths(problem.packed ? 3 : 1);
      for (auto& each : lengths) each = {length(), length()};
      CAPTURE(seed, problem.dim, *problem.value_dim, reach, options.deterministic, lengths);
      TrainingBatch batch(problem, lengths, random());
      batch.modify = [=](double score, int64_t query, int64_t key, int64_t) {
        return reach > 0 && std::abs(query - key) > reach ? -infinity : score;
      };
      passes.check(batch);
    }
  }
}

// Unlike a Harness, `check` also starves CTAs and warpgroups.
TEST_CASE("the backward pass is clean under the checker, on inputs that reach every line") {
  const AttentionProblem problem{
      .heads = 2, .kv_heads = 1, .dim = GENERATE(16, 136), .causal = true, .packed = true};
  const BothPasses passes(problem, {.deterministic = true}, listed_windows);
  TrainingBatch batch(problem, {{70, 135}, {0, 3}, {2, 1}});
  list_windows(batch, [](int64_t query) { return Ends{query < 129 ? 0 : 128, query}; });
  batch.v[batch.at_value(130, 0)] = not_a_number;
  const BitArrays inputs = passes.encoded(passes.inputs_for(batch));
  const Signature& signature = passes.kernel.signature();
  std::vector<int64_t> extents;
  extents.reserve(signature.extents.size());
  for (const ExtentSpec& extent : signature.extents)
    extents.push_back(batch.extents().at(extent.name));
  const auto scenario = [&](const Mesh& mesh) {
    std::deque<Guarded> tensors;
    std::vector<std::vector<Argument>> arguments(1);
    for (const OperandSpec& spec : signature.operands) {
      if (spec.kind == OperandKind::scratch) continue;
      Guarded& tensor = tensors.emplace_back(spec, extents, mesh.device(0));
      tensor.write(spec.kind == OperandKind::input ? &inputs.at(spec.name) : nullptr, 0, 1);
      arguments[0].emplace_back(tensor.view());
    }
    const MeshInstance instance = jit(passes.kernel, mesh, {.largest_extents = batch.extents()});
    instance.launch(arguments);
    mesh.synchronize();
  };
  const CheckReport report = check(scenario, {.sm_count = 3, .schedules = 3});
  CHECK(to_string(report).empty());
  INFO(describe_untried(report));
  // What is left reports bad offsets.
  for (const SourceLine& line : report.unrun_lines) CHECK(line.file.ends_with("sequences.cpp"));
}

TEST_CASE("bad offsets name their sequence, and the backward pass writes nothing astray",
          "[device]") {
  const AttentionProblem problem{.dim = 16, .packed = true};
  const Kernel kernel = attention_backward(problem, {.deterministic = true});
  const auto error = [&](const Numbers& q_offsets, const Numbers& kv_offsets) {
    const Numbers tokens(150 * 16);
    const Arrays inputs{{"q", tokens},
                        {"k", tokens},
                        {"v", tokens},
                        {"out", tokens},
                        {"lse", Numbers(150)},
                        {"d_out", tokens},
                        {"q_offsets", q_offsets},
                        {"kv_offsets", kv_offsets}};
    const Setup setup{
        .extents = {{"q_len", 150}, {"kv_len", 150}, {"offsets", std::ssize(q_offsets)}},
        .is_checked = false};
    return message_of<DeviceFault>([&] { run(kernel, inputs, setup); });
  };
  check_bad_offsets(error);
  // They are checked 128 at a time.
  for (const int64_t sequence : {127, 128, 139}) {
    Numbers offsets = counting(141);
    offsets[sequence + 1] = 5;
    CHECK_CONTAINS(error(counting(141), offsets), "as at sequence " + std::to_string(sequence));
  }
}

TEST_CASE("a bad backward problem names the operand and the rule") {
  const auto error = [](const AttentionProblem& problem, const DeclareVariant& variant = {}) {
    return message_of<ConfigError>([&] { attention_backward(problem, {}, variant); });
  };
  CHECK_CONTAINS(error({.dim = 100}), "the head size of q and k must be a multiple of 8");
  CHECK_CONTAINS(error({.value_dim = 264}), "the head size of v must be a multiple of 8");
  CHECK_CONTAINS(error({.heads = 6, .kv_heads = 4}), "the heads of k and v must divide those of q");
  CHECK_CONTAINS(error({.dtype = f32}), "must be f16 or bf16, not f32");
  AttentionVariant variant{.score = [](const Scores& s) { return s.values; }};
  CHECK_CONTAINS(error({}, [&] { return variant; }), "needs its slope too");
  variant.slope = [](const Scores& s) { return s.key; };
  CHECK_CONTAINS(
      message_of<KernelError>([&] { attention_backward({}, {}, [&] { return variant; }); }),
      "slope must give f32, not i32");
}

TEST_CASE("a whole GPU differentiates attention", "[.gpu]") {
  const AttentionProblem problem{
      .heads = 8, .kv_heads = 2, .dim = GENERATE(64, 128, 256), .causal = GENERATE(false, true)};
  const TrainingBatch batch(problem, {{700, 900}, {700, 900}});
  BothPasses(problem, {.deterministic = problem.causal}, {}, {.extents = batch.extents(), .sms = 0})
      .check(batch);
}

}  // namespace
}  // namespace inlay::test
