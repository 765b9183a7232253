#include "inlay/runtime/cuda/graph.h"
#include "inlay/tests/dsl/kernels/attention/attention_reference.h"

namespace inlay::test {

TEST_CASE("one attention kernel serves every length", "[device]") {
  const AttentionProblem problem{.dim = 64, .causal = GENERATE(false, true), .log_sum_exp = true};
  const Kernel kernel = attention(problem);
  for (const auto& lengths : std::vector<std::array<int64_t, 2>>{
           {1, 1}, {63, 63}, {65, 65}, {1000, 1000}, {1, 1000}, {300, 65}, {65, 0}, {0, 65}}) {
    CAPTURE(problem.causal, lengths);
    const Batch batch(problem, {lengths});
    batch.check(batch.launch(kernel));
  }
}

TEST_CASE("attention is right in every configuration, head size and type", "[device]") {
  std::mt19937_64 random(50);
  for (uint64_t trial = 0; trial < 24; ++trial) {
    const int64_t kv_heads = pick(random, {1, 2});
    const AttentionProblem problem{
        .heads = kv_heads * pick(random, {1, 1, 3}),
        .kv_heads = kv_heads,
        .dim = pick(random, {64, 128, 256}),
        .dtype = pick(random, {f16, bf16}),
        .causal = pick(random, {false, true}),
        .scale = pick<std::optional<double>>(random, {std::nullopt, std::nullopt, 0.2, -0.1, 0}),
        .log_sum_exp = pick(random, {false, true}),
        .packed = trial % 2 == 0};
    AttentionConfig config{
        .warpgroups = pick(random, {1, 2, problem.dim == 64 ? 3 : 2}),
        .tile_keys = pick(random, {16, 48, 64}),
        .stages = pick(random, {1, 2}),
        .take_turns = pick(random, {false, true}),
        .queries_in_registers = problem.dim < 256 && pick(random, {false, true})};
    if (trial % 3 == 0) config = default_attention_config(problem);
    const auto length = [&] { return pick<int64_t>(random, {0, 1, 63, 65, 140}); };
    std::vector<std::array<int64_t, 2>> lengths(problem.packed ? 4 : 2, {length(), length()});
    if (problem.packed)
      for (auto& each : lengths) each = {length(), length()};
    CAPTURE(trial, lengths, problem.dim, config.warpgroups, config.tile_keys, config.stages,
            config.take_turns, config.queries_in_registers);
    const Batch batch(problem, lengths, trial);
    batch.check(batch.launch(attention(problem, config), {.sms = 3, .seed = trial}));
  }
}

TEST_CASE("a head may be any multiple of 8, and the values' another", "[device]") {
  const auto [dim, value_dim, is_packed] =
      GENERATE(table<int64_t, int64_t, bool>({{8, 8, true},
                                              {80, 80, false},
                                              {96, 96, true},
                                              {192, 128, false},
                                              {136, 256, true},
                                              {40, 200, false}}));
  const AttentionProblem problem{.heads = 2,
                                 .dim = dim,
                                 .dtype = dim % 16 == 0 ? f16 : bf16,
                                 .causal = true,
                                 .log_sum_exp = true,
                                 .packed = is_packed,
                                 .value_dim = value_dim};
  CAPTURE(dim, value_dim);
  const Kernel kernel = attention(problem);
  const Batch batch(problem, {{70, 135}, {is_packed ? 3 : 70, 135}});
  batch.check(batch.launch(kernel));

  // The second head's NaN lies where the first's padding would, and takes the slow path.
  Batch spoiled(problem, {{5, 9}});
  spoiled.k[spoiled.at_key(8, 1)] = spoiled.v[spoiled.at_value(7, 1)] = not_a_number;
  spoiled.q[dim] = spoiled.v[spoiled.at_value(8, 0) + value_dim - 1] = not_a_number;
  spoiled.check(spoiled.launch(kernel));
}

TEST_CASE("stages that fill shared memory leave the output to the threads", "[device]") {
  const AttentionProblem problem{.heads = 2, .dim = 256, .packed = GENERATE(false, true)};
  const Batch batch(problem, {{70, 90}, {70, 90}});
  const Kernel kernel = attention(problem, {.tile_keys = 80});
  CHECK(dump(kernel, Emit::resources).find("out staging") == std::string::npos);
  batch.check(batch.launch(kernel));
}

TEST_CASE("a packed batch's heads need not fill their groups", "[device]") {
  const AttentionProblem problem{
      .heads = 10, .kv_heads = 5, .dim = 64, .causal = true, .packed = true};
  const Batch batch(problem, {{70, 70}, {3, 20}});
  batch.check(batch.launch(attention(problem, {.warpgroups = 1, .tile_keys = 32})));
}

TEST_CASE("a neighbour's NaN never reaches a packed sequence", "[device]") {
  const AttentionProblem problem{
      .dim = 64, .causal = GENERATE(false, true), .log_sum_exp = true, .packed = true};
  Batch batch(problem, {{5, 7}, {200, 200}, {0, 0}, {70, 130}, {3, 300}});
  for (const int64_t spoiled : {1, 4}) {
    const auto spoil = [&](Numbers& tokens, const Numbers& offsets) {
      std::fill(tokens.begin() + static_cast<int64_t>(offsets[spoiled]) * 64,
                tokens.begin() + static_cast<int64_t>(offsets[spoiled + 1]) * 64, not_a_number);
    };
    spoil(batch.q, batch.q_offsets);
    spoil(batch.k, batch.kv_offsets);
    spoil(batch.v, batch.kv_offsets);
  }
  batch.check(batch.launch(attention(problem)), {0, 2, 3});
}

TEST_CASE("very large logits give the weights of the peaks", "[device]") {
  const auto [dtype, size] =
      GENERATE(table<DType, double>({{f16, 16}, {f16, 1024}, {f16, 32768}, {bf16, 0x1p55}}));
  const AttentionProblem problem{.dim = 128, .dtype = dtype, .causal = true, .log_sum_exp = true};
  Batch batch(problem, {{150, 300}});
  // The products are exact, and many tie.
  std::mt19937_64 random(51);
  for (Numbers* tokens : {&batch.q, &batch.k}) {
    *tokens = small_integers(std::ssize(*tokens), random, 1);
    for (double& number : *tokens) number *= size;
  }
  batch.check(batch.launch(attention(problem)));
}

TEST_CASE("a very large scale keeps apart scores whose products are close", "[device]") {
  const AttentionProblem problem{.dim = 64, .scale = 0x1p20};
  Batch batch(problem, {{20, 150}});
  std::mt19937_64 random(53);
  for (Numbers* tokens : {&batch.q, &batch.k})
    *tokens = small_integers(std::ssize(*tokens), random, 1);
  batch.check(batch.launch(attention(problem)));
}

TEST_CASE("a window, a mask and a change of scores compose, with operands of their own",
          "[device]") {
  const AttentionProblem problem{
      .heads = 2, .dim = 64, .causal = GENERATE(false, true), .log_sum_exp = true};
  const auto variant = [] {
    const Ref slopes = input("slopes", f32, {2}, {.alignment = 4});
    return AttentionVariant{
        .window = [](const Value& query) { return KeyRange{query - 70, query + 20}; },
        .score =
            [=](const Scores& s) {
              return 3 * tanh(s.values / 3) - slopes[s.head].load() * abs(s.query - s.key).as(f32);
            },
        .mask = [](const Scores& s) { return (s.query % 5 != 0) & (s.key % 3 != s.sequence); }};
  };
  Batch batch(problem, {{190, 260}});
  batch.extras["slopes"] = {0.125, 0.015625};
  batch.modify = [&](double score, int64_t query, int64_t key, int64_t head) {
    if (key < query - 70 || key > query + 20 || query % 5 == 0 || key % 3 == 0) return -infinity;
    return 3 * std::tanh(score / 3) - batch.extras["slopes"][head] * std::abs(query - key);
  };
  batch.check(batch.launch(attention(problem, {.tile_keys = 32}, variant)));
}

TEST_CASE("blocks that are wholly hidden are never read", "[device]") {
  const AttentionProblem problem{.dim = 64, .causal = true};
  const auto variant = [] {
    return AttentionVariant{
        .window = [](const Value& query) { return KeyRange{.first = query - 31}; }};
  };
  Batch batch(problem, {{192, 256}});
  batch.modify = [](double score, int64_t query, int64_t key, int64_t) {
    return key < query - 31 ? -infinity : score;
  };
  const Kernel kernel = attention(problem, {.warpgroups = 1, .tile_keys = 32}, variant);
  // The middle tile's queries are at 128 to 191, so they see the blocks from 96 to 191.
  const auto middle_tile = [&] {
    const Numbers out = batch.launch(kernel).at("out");
    return Numbers(out.begin() + 64 * 64, out.begin() + 128 * 64);
  };
  batch.check(batch.launch(kernel));
  const Numbers before = middle_tile();
  std::fill(batch.v.begin(), batch.v.begin() + 96 * 64, not_a_number);
  std::fill(batch.v.begin() + 192 * 64, batch.v.end(), not_a_number);
  CHECK(middle_tile() == before);
}

TEST_CASE("q, k and v may be views, with the heads outside the tokens or inside", "[device]") {
  const int64_t tokens = GENERATE(1, 70);
  // Of a sequence, a token and a head: a fused projection, and the start of a longer cache.
  const Shape strides = GENERATE_COPY(Shape{tokens * 384, 384, 64}, Shape{12800, 64, 6400});
  AttentionProblem problem{.heads = 2, .dim = 64};
  const Batch batch(problem, {{tokens, tokens}, {tokens, tokens}});
  Setup setup{.extents = {{"batch", 2}, {"q_len", tokens}, {"kv_len", tokens}}};
  Arrays inputs;
  for (const auto& [name, dense] : Arrays{{"q", batch.q}, {"k", batch.k}, {"v", batch.v}}) {
    setup.extents.insert({{name + "_batch_stride", strides[0]},
                          {name + "_token_stride", strides[1]},
                          {name + "_head_stride", strides[2]}});
    Numbers& spread = inputs[name];
    spread.resize(strides[0] + (tokens - 1) * strides[1] + strides[2] + 64, not_a_number);
    for (int64_t at = 0; at < std::ssize(dense); ++at) {
      spread[at / 128 / tokens * strides[0] + at / 128 % tokens * strides[1] +
             at / 64 % 2 * strides[2] + at % 64] = dense[at];
    }
  }
  problem.strided = true;
  batch.check(run(attention(problem), inputs, setup));
}

TEST_CASE("launches of attention follow each other with no reset", "[device]") {
  const AttentionProblem problem{.heads = 3, .dim = 64, .causal = true};
  std::vector<Batch> batches;
  std::vector<Arrays> launches;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const Batch& batch = batches.emplace_back(Batch(problem, {{70, 70}}, seed));
    launches.push_back({{"q", batch.q}, {"k", batch.k}, {"v", batch.v}});
  }
  const Harness harness(attention(problem, {.warpgroups = 1, .tile_keys = 32}),
                        {.extents = {{"batch", 1}, {"q_len", 70}, {"kv_len", 70}}});
  const std::vector<Arrays> results = harness.launch(launches);
  for (size_t launch = 0; launch < results.size(); ++launch) batches[launch].check(results[launch]);
}

// A replay passes the same parameters, so the kernel itself has to restart its counter of tiles.
TEST_CASE("one launch of attention is replayed on new data, on a GPU as a graph", "[device]") {
  using detail::cuda::Graph;
  const AttentionProblem problem{.heads = 3, .dim = 64, .causal = true};
  const Mesh mesh = test_mesh(1);
  const Stream& stream = mesh.stream(0);
  const auto tensor = [&] { return mesh.device(0).allocate(problem.dtype, {1, 140, 3, 64}); };
  const auto [q, k, v, out] = std::array{tensor(), tensor(), tensor(), tensor()};
  const Launcher attend =
      jit(attention(problem, {.warpgroups = 1, .tile_keys = 32}), mesh.device(0), {.sm_count = 2});
  const auto launch = [&] { attend(stream, q, k, v, out); };
  const auto graph = on_gpu() ? std::optional(Graph::capture(stream, launch)) : std::nullopt;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const Batch batch(problem, {{140, 140}}, seed);
    q.write(batch.q);
    k.write(batch.k);
    v.write(batch.v);
    out.fill_bytes(std::byte{0xff});
    graph ? graph->launch(stream) : launch();
    stream.synchronize();
    batch.check({{"out", out.read()}});
  }
}

// The window keeps the work small, while the keys are too many for all the heads to run together.
TEST_CASE("every tile is visited when the heads run in groups", "[device]") {
  const AttentionProblem problem{.heads = 3, .dim = 64, .causal = true};
  constexpr int64_t keys = 50'000;
  constexpr int64_t width = 3 * 64;
  const Kernel kernel = attention(problem, {.warpgroups = 1, .tile_keys = 16}, [] {
    return AttentionVariant{.window = [](const Value& query) { return KeyRange{.first = query}; }};
  });
  std::mt19937_64 random(52);
  const Numbers v = small_integers(keys * width, random);
  const Numbers out =
      run(kernel, {{"q", Numbers(70 * width)}, {"k", Numbers(v.size())}, {"v", v}},
          {.extents = {{"batch", 1}, {"q_len", 70}, {"kv_len", keys}}, .is_checked = false})
          .at("out");
  CHECK_SAME(out, Numbers(v.end() - 70 * width, v.end()));
}

TEST_CASE("offsets that are out of order are an error, and no stray access", "[device]") {
  const AttentionProblem problem{.dim = 64, .packed = true};
  const Kernel kernel = attention(problem);
  const auto error = [&](const Numbers& q_offsets, const Numbers& kv_offsets) {
    Batch batch(problem, {{70, 70}, {10, 10}, {70, 70}});
    batch.q_offsets = q_offsets;
    batch.kv_offsets = kv_offsets;
    return message_of<DeviceFault>([&] { batch.launch(kernel, {.is_checked = false}); });
  };
  check_bad_offsets(error);
}

TEST_CASE("a bad attention problem names the operand and the rule") {
  const auto error = [](const AttentionProblem& problem, const AttentionConfig& config = {}) {
    return message_of<ConfigError>([&] { attention(problem, config); });
  };
  CHECK_CONTAINS(error({.heads = 6, .kv_heads = 4}), "the heads of k and v must divide those of q");
  CHECK_CONTAINS(error({.heads = 0}), "the heads of q must be from 1");
  for (const int64_t size : {0, 100, 264}) {
    const std::string rule = " must be a multiple of 8 from 8 to 256, not " + std::to_string(size);
    CHECK_CONTAINS(error({.dim = size}), "the head size of q and k" + rule);
    CHECK_CONTAINS(error({.value_dim = size}), "the head size of v" + rule);
  }
  CHECK_CONTAINS(error({.dtype = f32}), "q, k and v must be f16 or bf16, not f32");
  CHECK_CONTAINS(error({.scale = 1e300}), "a finite f32");
  CHECK_CONTAINS(error({}, {.tile_keys = 24}), "tile_keys must be a multiple of 16");
  CHECK_THROWS_AS(compile(attention({.dim = 256}, {.tile_keys = 128})), ResourceError);
}

TEST_CASE("a variant's function that gives the wrong type is named") {
  const auto error = [](const AttentionVariant& variant) {
    return message_of<KernelError>([&] { attention({}, [&] { return variant; }); });
  };
  CHECK_CONTAINS(error({.window = [](const Value& query) { return KeyRange{query.as(i64)}; }}),
                 "window must give i32, not i64");
  CHECK_CONTAINS(error({.score = [](const Scores& s) { return s.values.as(f16); }}),
                 "score must give f32, not f16");
  CHECK_CONTAINS(error({.mask = [](const Scores& s) { return s.key; }}),
                 "mask must give bool, not i32");
}

TEST_CASE("a scale too small for an f32 weighs all keys alike", "[device]") {
  const AttentionProblem problem{.dim = 64, .scale = 1e-50};
  Batch batch(problem, {{5, 70}});
  batch.check(batch.launch(attention(problem)));
}

TEST_CASE("an operand that does not match the problem is named", "[device]") {
  const Device device = test_mesh(1).device(0);
  const Stream stream = device.create_stream();
  Launcher attend = jit(attention({.heads = 4, .kv_heads = 2, .dim = 64}), device);
  const Buffer q = device.allocate(f16, {1, 8, 4, 64});
  const Buffer k = device.allocate(f16, {1, 9, 2, 64});
  const auto error = [&](DType dtype, const Shape& shape) {
    return message_of<ArgumentError>(
        [&] { attend(stream, q, k, device.allocate(dtype, shape), q); });
  };
  CHECK_CONTAINS(error(bf16, {1, 9, 2, 64}), "operand 'v' must have type f16, but has bf16");
  CHECK_CONTAINS(error(f16, {1, 9, 4, 64}), "operand 'v' must have size 2 in dimension 2");
  CHECK_CONTAINS(error(f16, {1, 8, 2, 64}), "operand 'v' must have size kv_len = 9 in dimension 1");
}

TEST_CASE("attention needs no memory but its counter") {
  const CompiledKernel compiled = compile(attention({.causal = true, .packed = true}));
  CHECK(std::ranges::count(compiled.signature.operands, OperandKind::scratch, &OperandSpec::kind) ==
        0);
  CHECK(compiled.launch.semaphore_count() == 1);
}

TEST_CASE("a whole GPU attends", "[.gpu]") {
  const AttentionProblem problem{.heads = 8,
                                 .kv_heads = 2,
                                 .dim = GENERATE(64, 80, 128, 192, 256),
                                 .causal = GENERATE(false, true)};
  const Batch batch(problem, {{1500, 1700}, {1500, 1700}});
  batch.check(batch.launch(attention(problem), {.sms = 0}));
}

}  // namespace inlay::test
