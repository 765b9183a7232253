#include "inlay/runtime/cuda/graph.h"
#include "inlay/tests/dsl/kernels/paged_attention/paged_runner.h"
#include "inlay/tests/dsl/lines.h"

namespace inlay::test {
namespace {

// Decoding, speculation, chunked prefill, no queries, no keys, and more queries than keys.
Sequences mixed() { return {{1, 300}, {3, 129}, {0, 40}, {37, 150}, {2, 0}, {1, 64}, {22, 9}}; }

Sequences decoding(std::initializer_list<int64_t> lengths) {
  Sequences sequences;
  for (const int64_t keys : lengths) sequences.push_back({1, keys});
  return sequences;
}

// Of one sequence: out, and then lse.
Numbers rows_of(const PagedBatch& batch, const Arrays& results, int64_t sequence) {
  const int64_t first = batch.first_token(sequence);
  const int64_t end = batch.first_token(sequence + 1);
  const int64_t width = batch.p.heads * batch.value_dim;
  Numbers rows(results.at("out").begin() + first * width, results.at("out").begin() + end * width);
  for (int64_t head = 0; head < batch.p.heads; ++head) {
    const auto lse = results.at("lse").begin() + head * batch.tokens;
    rows.insert(rows.end(), lse + first, lse + end);
  }
  return rows;
}

}  // namespace

TEST_CASE("one paged attention serves every length, batch and layout", "[device]") {
  const PagedAttentionProblem problem{.heads = 4, .kv_heads = 1, .dim = 64, .log_sum_exp = true};
  const Kernel kernel = paged_attention(problem);
  REQUIRE(kernel.variants().size() == 1);
  PagedRunner runner(kernel);
  // The rows of q choose between the kernel and its variant.
  for (const int64_t tokens : {64, 65}) {
    const Sequences lengths = decoding({0, 1, 15, 16, 17, 127, 128, 129, 255, 256, 257});
    runner.check({problem, lengths, 1, {.tokens = tokens, .first_token = 2}});
  }
  // Around the rows of a thin tile, a warpgroup and a tile.
  runner.check({problem, {{4, 128}, {5, 129}, {16, 16}, {17, 130}, {32, 127}, {33, 33}}});
  runner.check({problem, {{4, 128}, {5, 129}, {16, 16}, {17, 130}, {20, 3}}});
  for (const Strides strides : {Strides::dense, Strides::head_major, Strides::gaps})
    runner.check({problem, mixed()}, {3, strides});
  runner.check_was_never_slow();
}

TEST_CASE("a paged batch may be empty, or have hundreds of sequences", "[device]") {
  const PagedAttentionProblem problem{.heads = 2, .kv_heads = 1, .dim = 8, .page = 5};
  PagedRunner runner(paged_attention(problem, {.warpgroups = 1, .tile_keys = 16}));
  runner.check({problem, {}, 0, {.tokens = 3}});
  runner.check({problem, {{0, 9}, {0, 0}}});
  runner.check({problem, {{0, 9}, {0, 0}}, 0, {.tokens = 3}});
  PagedBatch no_cache(problem, {{1, 0}, {40, 0}});
  no_cache.pages = 0;
  no_cache.k = no_cache.v = {};
  runner.check(no_cache);
  // The plan takes 128 sequences at a time. The second 128 of the last batch have no work.
  for (const int64_t count : {128, 129, 390}) {
    Sequences sequences(count, {0, 2});
    for (int64_t at = 0; at < count; ++at) {
      if (at / 128 != 1 && at % 5 == 0) sequences[at] = {at % 50 == 0 ? 33 : 1, at % 37};
    }
    sequences[127] = {1, 90};
    sequences.back() = {count % 2 == 0 ? 34 : 2, 40};
    runner.check({problem, sequences}, {.sms = 3});
  }
  runner.check_was_never_slow();
}

TEST_CASE("paged attention takes any page, group, head size and type", "[device]") {
  const auto problem = GENERATE(values<PagedAttentionProblem>(
      {{.heads = 2, .dim = 128, .page = 1, .dtype = f16, .sinks = true},
       {.heads = 7, .kv_heads = 1, .dim = 80, .page = 24, .causal = false, .log_sum_exp = true},
       {.heads = 32, .kv_heads = 1, .dim = 8, .page = 256, .log_sum_exp = true, .sinks = true},
       {.heads = 2, .kv_heads = 1, .dim = 256, .page = 64, .dtype = f16, .log_sum_exp = true},
       {.heads = 4, .kv_heads = 2, .dim = 192, .value_dim = 128, .page = 5, .scale = -0.1}}));
  CAPTURE(problem.heads, problem.dim, problem.page);
  PagedRunner runner(single_kernel(problem));
  const int64_t page = problem.page;
  runner.check({problem, decoding({page - 1, page, page + 1, 520})}, {4, Strides::head_major});
  runner.check({problem, problem.heads > 8 ? Sequences{{5, 130}, {3, 2}} : mixed()},
               {4, Strides::gaps});
  runner.check_was_never_slow();
}

TEST_CASE("an e4m3 cache serves thin and wide tiles in one batch", "[device]") {
  auto problem = GENERATE(values<PagedAttentionProblem>(
      {{.heads = 8, .kv_heads = 2, .dim = 128, .sinks = true},
       {.heads = 2, .kv_heads = 1, .dim = 24, .page = 64, .dtype = f16, .causal = false},
       {.heads = 12, .kv_heads = 1, .dim = 256, .value_dim = 128, .max_tokens = 64}}));
  problem.kv_dtype = e4m3;
  problem.log_sum_exp = true;
  CAPTURE(problem.dim);
  PagedRunner runner(single_kernel(problem));
  const Sequences sequences{{1, 400}, {10, 270}, {1, 129}, {1, 0}, {2, 1}, {18, 20}, {1, 128}};
  runner.check({problem, sequences}, {.sms = 1});
  // bf16 queries may lie far outside the range of f16, which the tensor cores multiply.
  for (const double size : {0x1p20, 0x1p-30}) {
    PagedBatch batch(problem, {{1, 400}, {9, 130}});
    if (problem.dtype == bf16) {
      for (double& number : batch.q) number *= size;
      for (double& scale : batch.extras["k_scale"]) scale /= -size;
    }
    runner.check(batch, {6, size > 1 ? Strides::gaps : Strides::head_major});
  }
  runner.check_was_never_slow();
}

TEST_CASE("an e4m3 cache's default configuration fits a head size of 192", "[device]") {
  const PagedAttentionProblem problem{
      .heads = 4, .kv_heads = 1, .dim = 192, .value_dim = GENERATE(128, 192), .kv_dtype = e4m3};
  CAPTURE(*problem.value_dim);
  PagedRunner runner(paged_attention(problem));
  for (const int64_t tokens : {64, 65})
    runner.check({problem, {{1, 200}, {9, 70}, {2, 64}}, 0, {.tokens = tokens}});
  runner.check_was_never_slow();
}

TEST_CASE("teams of CTAs share out many heads, on any number of SMs", "[device]") {
  // Two teams of eight for each tile, and a group that no tile holds whole.
  const auto [heads, kv_heads] = GENERATE(table<int64_t, int64_t>({{16, 16}, {66, 1}}));
  const PagedAttentionProblem problem{
      .heads = heads, .kv_heads = kv_heads, .dim = 8, .log_sum_exp = true, .sinks = true};
  PagedRunner runner(paged_attention(problem, {.warpgroups = 1, .tile_keys = 16}));
  // Fewer than a team, no multiple of one, and more than the kernel uses.
  for (const int sms : {1, 27, on_gpu() ? 0 : 170})
    runner.check({problem, {{1, 200}, {3, 17}, {1, 70}}}, {sms, Strides::head_major});
  runner.check_was_never_slow();
}

TEST_CASE("MLA takes its values from its keys", "[device]") {
  const int64_t heads = GENERATE(16, 128);
  const PagedAttentionProblem problem{.heads = heads,
                                      .kv_heads = 1,
                                      .dim = 576,
                                      .value_dim = 512,
                                      .page = heads == 16 ? 16 : 64,
                                      .log_sum_exp = true,
                                      .latent = true};
  const Kernel kernel = paged_attention(problem);
  REQUIRE(kernel.variants().size() == (heads == 16 ? 1 : 0));
  PagedRunner runner(kernel);
  if (heads == 16) {
    runner.check({problem, {{1, 0}, {1, 64}, {2, 65}, {1, 330}}}, {4, Strides::gaps});
    runner.check({problem, {{5, 63}, {1, 200}, {2, 1}}, 1, {.tokens = 65}}, {.sms = 4});
  } else {
    runner.check({problem, {{1, 0}, {1, 260}}}, {.sms = 6});
  }
  runner.check_was_never_slow();
}

TEST_CASE("split keys give the same bits on every launch", "[device]") {
  const double scale = GENERATE(0.125, 0.0);
  const PagedAttentionProblem problem{
      .heads = 2, .kv_heads = 1, .dim = 64, .scale = scale, .log_sum_exp = true, .sinks = true};
  PagedRunner runner(paged_attention(problem, {.tile_keys = 16}));
  // The second has several tiles, and the first rows of the last see nothing of its last part.
  const std::vector<Sequences> batches{{{1, 1000}}, {{70, 290}}, {{2, 100}, {0, 9}, {40, 49}}};
  for (const Sequences& sequences : batches) {
    const PagedBatch batch(problem, sequences);
    CAPTURE(scale, sequences);
    const Arrays split = runner.launch(batch, {.sms = 24});
    batch.check(split);
    if (scale == 0) continue;
    CHECK(runner.launch(batch, {.sms = 24}) == split);
    runner.check(batch, {.sms = 3});
    // One SM splits nothing, and so rounds otherwise.
    CHECK(runner.launch(batch, {.sms = 1}) != split);
    CHECK(runner.launch(batch, {.sms = 24}) == split);
  }
  runner.check_was_never_slow();
}

TEST_CASE("batch_invariant bits depend on neither the batch nor the SMs", "[device]") {
  const PagedAttentionProblem problem{
      .heads = 4, .kv_heads = 2, .dim = 64, .log_sum_exp = true, .batch_invariant = true};
  PagedRunner runner(paged_attention(problem));
  const PagedBatch batch(problem, {{1, 700}, {12, 260}, {66, 70}});
  const Arrays together = runner.launch(batch, {.sms = 1});
  batch.check(together);
  CHECK(runner.launch(batch, {.sms = 7}) == together);
  for (int64_t sequence = 0; sequence < batch.size(); ++sequence) {
    const auto part = [&](const Numbers& all, int64_t width, int64_t first, int64_t end) {
      return Numbers(all.begin() + first * width, all.begin() + end * width);
    };
    PagedBatch alone = batch;
    alone.tokens = batch.first_token(sequence + 1) - batch.first_token(sequence);
    alone.q = part(batch.q, 4 * 64, batch.first_token(sequence), batch.first_token(sequence + 1));
    alone.q_offsets = {0, static_cast<double>(alone.tokens)};
    alone.kv_lengths = {batch.kv_lengths[sequence]};
    alone.page_table = part(batch.page_table, batch.max_pages, sequence, sequence + 1);
    CHECK_SAME(rows_of(alone, runner.launch(alone, {.sms = 7}), 0),
               rows_of(batch, together, sequence));
  }
}

TEST_CASE("a paged window, mask and change of scores compose", "[device]") {
  const bool causal = GENERATE(false, true);
  const PagedAttentionProblem problem{.heads = 6,
                                      .kv_heads = 2,
                                      .dim = 64,
                                      .kv_dtype = causal ? e4m3 : bf16,
                                      .causal = causal,
                                      .log_sum_exp = true};
  PagedRunner runner(single_kernel(problem, [] {
    const Ref slopes = input("slopes", f32, {6}, {.alignment = 4});
    return AttentionVariant{
        .window = [](const Value& query) { return KeyRange{query - 270, query + 5}; },
        .score =
            [=](const Scores& s) {
              const Value slope = Elements(slopes, {s.head}).load();
              return 3 * tanh(s.values / 3) - slope * abs(s.query - s.key).as(f32);
            },
        .mask = [](const Scores& s) { return (s.query % 5 != 0) & (s.key % 3 != s.sequence); }};
  }));
  PagedBatch batch(problem, {{1, 603}, {2, 301}, {45, 60}, {1, 501}});
  const Numbers slopes{0x1p-3, 0x1p-4, 0x1p-5, 0x1p-6, 0x1p-7, 0};
  batch.extras["slopes"] = slopes;
  batch.modify = [&](double score, int64_t query, int64_t key, int64_t head, int64_t sequence) {
    if (key < query - 270 || key > query + 5 || query % 5 == 0 || key % 3 == sequence)
      return -infinity;
    return 3 * std::tanh(score / 3) - slopes[head] * static_cast<double>(std::abs(query - key));
  };
  // An engine frees the pages that have left the window.
  for (int64_t key = 320; key < 602 - 270; ++key) batch.value_at(0, key) = not_a_number;
  for (int64_t key = 0; key < 320; key += 16) batch.page_of(0, key) = -1;
  runner.check(batch, {.sms = 2});
  runner.check(batch, {.sms = 12});
  runner.check_was_never_slow();
}

TEST_CASE("one launch of paged attention is replayed with new lengths and tables", "[device]") {
  using detail::cuda::Graph;
  const PagedAttentionProblem problem{.heads = 2, .kv_heads = 1, .dim = 8, .page = 5};
  const Room room{.tokens = 40, .pages = 90, .max_pages = 60};
  const Mesh mesh = test_mesh(1);
  const Device& device = mesh.device(0);
  const Stream& stream = mesh.stream(0);
  const Buffer q = device.allocate(bf16, {40, 2, 8});
  const Buffer k = device.allocate(bf16, {90, 5, 1, 8});
  const Buffer v = device.allocate(bf16, {90, 5, 1, 8});
  const Buffer table = device.allocate(i32, {3, 60});
  const Buffer lengths = device.allocate(i32, {3});
  const Buffer offsets = device.allocate(i32, {4});
  const Buffer out = device.allocate(bf16, {40, 2, 8});
  const Launcher attend =
      jit(paged_attention(problem, {.warpgroups = 1, .tile_keys = 16}), device, {.sm_count = 3});
  const auto launch = [&] { attend(stream, q, k, v, table, lengths, offsets, out); };
  const auto graph = on_gpu() ? std::optional(Graph::capture(stream, launch)) : std::nullopt;
  for (uint64_t seed = 0;
       const Sequences& step : std::vector<Sequences>{{{36, 36}, {1, 299}, {3, 70}},
                                                      {{1, 37}, {1, 300}, {1, 71}},
                                                      {{0, 0}, {0, 0}, {0, 0}},
                                                      {{1, 290}, {39, 100}, {0, 0}},
                                                      {{0, 0}, {0, 0}, {1, 1}}}) {
    const PagedBatch batch(problem, step, seed++, room);
    q.write(batch.q);
    k.write(batch.k);
    v.write(batch.v);
    table.write(batch.page_table);
    lengths.write(batch.kv_lengths);
    offsets.write(batch.q_offsets);
    out.fill_bytes(std::byte{0xff});
    graph ? graph->launch(stream) : launch();
    stream.synchronize();
    CAPTURE(step);
    batch.check({{"out", out.read()}});
  }
}

TEST_CASE("paged attention is right in random problems and configurations", "[device]") {
  const int seed = GENERATE(range(0, seed_count(24)));
  std::mt19937_64 random(600 + seed);
  const auto flip = [&] { return pick(random, {false, true}); };
  const int64_t kv_heads = pick(random, {1, 1, 2, 3});
  PagedAttentionProblem p{.heads = kv_heads * pick(random, {1, 2, 3, 7}),
                          .kv_heads = kv_heads,
                          .dim = pick(random, {8, 40, 64, 80, 128}),
                          .value_dim = pick(random, {8, 64, 72, 128}),
                          .page = pick(random, {1, 5, 8, 16, 24, 64, 256}),
                          .dtype = pick(random, {f16, bf16}),
                          .causal = flip(),
                          .scale = pick(random, {0.1, 0.1, -0.1}),
                          .log_sum_exp = true,
                          .sinks = flip(),
                          .latent = seed % 3 == 2,
                          .batch_invariant = random() % 5 == 0,
                          .target = {.l2_bytes = pick(random, {1 << 17, 50 << 20})}};
  if (seed % 3 == 1) p.kv_dtype = e4m3;
  if (p.latent) {
    p.value_dim = pick(random, {128, 256});
    p.dim = *p.value_dim + pick(random, {0, 8, 64});
  }
  const int64_t thin_rows = pick(random, {0, 8, 16});
  const PagedAttentionConfig config{
      .warpgroups = p.latent ? 1 : pick(random, {1, 2}),
      .tile_keys = thin_rows > 0 ? pick(random, {64, 128}) : pick(random, {16, 48, 64}),
      .stages = thin_rows > 0 ? 2 : pick(random, {2, 3}),
      .queries_in_registers = flip(),
      .thin_rows = thin_rows,
      .team = pick(random, {1, 2, 8}),
      .separate_planner = seed % 3 == 0 && flip(),
      .cache = pick(random, {CachePolicy::normal, CachePolicy::evict_first}),
      .take_turns = flip()};
  const int64_t window = pick(random, {0, 0, 1, 100});
  DeclareVariant variant;
  if (window > 0) {
    variant = [=] {
      return AttentionVariant{
          .window = [=](const Value& query) { return KeyRange{query - window, query + 2}; }};
    };
  }
  CAPTURE(seed, p.heads, kv_heads, p.dim, *p.value_dim, p.page, window, config.warpgroups,
          config.tile_keys, config.thin_rows, config.queries_in_registers, config.team);
  PagedRunner runner(paged_attention(p, config, variant));
  for (uint64_t trial = 0; trial < 3; ++trial) {
    Sequences sequences(pick(random, {1, 2, 4}));
    for (auto& [queries, keys] : sequences) {
      queries = pick<int64_t>(random, {0, 1, 1, 1, 2, 5, 150 / p.heads});
      keys = pick<int64_t>(random, {0, p.page, config.tile_keys, 3 * config.tile_keys, 200});
      keys = std::max<int64_t>(keys + pick(random, {-1, 0, 1}), 0);
    }
    PagedBatch batch(p, sequences, trial);
    if (window > 0) {
      batch.hide_unless(
          [=](int64_t query, int64_t key) { return key >= query - window && key <= query + 2; });
    }
    runner.check(batch, {pick(random, {1, 3, 4, 9}),
                         pick(random, {Strides::dense, Strides::head_major, Strides::gaps})});
  }
  runner.check_was_never_slow();
}

TEST_CASE("a whole GPU attends to a paged cache", "[.gpu]") {
  auto problem = GENERATE(values<PagedAttentionProblem>(
      {{.heads = 16, .kv_heads = 4},
       {.heads = 16, .kv_heads = 2, .page = 64, .kv_dtype = e4m3},
       {.heads = 16, .kv_heads = 1, .dim = 576, .value_dim = 512, .page = 64, .latent = true}}));
  problem.log_sum_exp = true;
  PagedRunner runner(paged_attention(problem));
  Sequences many;
  for (int64_t at = 0; at < 150; ++at) many.push_back({at % 7 == 0 ? 3 : 1, at * 37 % 400});
  many.push_back({700, 2500});
  for (const Sequences& sequences : {decoding({20'000}), decoding({5000, 1, 3000, 129}), many}) {
    const PagedBatch batch(problem, sequences);
    const Arrays results = runner.launch(batch, {.sms = 0});
    batch.check(results);
    CHECK(runner.launch(batch, {.sms = 0}) == results);
  }
}

}  // namespace inlay::test
