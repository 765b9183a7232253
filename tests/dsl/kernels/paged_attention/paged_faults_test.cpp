// What paged attention's main loop cannot serve: extreme data, odd windows and bad input.
#include "inlay/tests/dsl/kernels/paged_attention/paged_runner.h"

namespace inlay::test {
namespace {

// One for each way in which the warpgroups share the work.
PagedAttentionProblem problem_of_kind(int kind) {
  PagedAttentionProblem problem{.heads = 4, .kv_heads = 1, .dim = 64, .log_sum_exp = true};
  problem.sinks = kind != 1;
  if (kind == 1) problem.kv_dtype = e4m3;
  if (kind == 2) {
    problem.dim = 136;
    problem.value_dim = 128;
    problem.dtype = f16;
    problem.latent = true;
  }
  return problem;
}

Kernel kernel_of_kind(int kind) {
  PagedAttentionConfig config = default_paged_attention_config(problem_of_kind(kind));
  config.tile_keys = 64;
  config.stages = 2;
  return paged_attention(problem_of_kind(kind), config);
}

// With only the first column of q in use, products are exact whatever their size.
void use_one_column(PagedBatch& batch, double size) {
  for (int64_t at = 0; at < std::ssize(batch.q); ++at)
    batch.q[at] = at % batch.p.dim != 0 ? 0 : std::copysign(size, batch.q[at]);
}

}  // namespace

TEST_CASE("ordinary, extreme and bad batches together run every line", "[device]") {
  const int kind = GENERATE(0, 1, 2);
  CAPTURE(kind);
  const PagedAttentionProblem problem = problem_of_kind(kind);
  PagedRunner runner(kernel_of_kind(kind));
  Sequences many(130, {0, 0});
  many[0] = {70, 70};
  many[1] = {1, 0};
  many[129] = {1, 130};
  runner.check({problem, many});
  runner.check({problem, {{1, 200}, {18, 400}}}, {.sms = 4});
  runner.check({problem, {{1, 700}}}, {.sms = 12});
  runner.check_was_never_slow();

  // A NaN or an infinity reaches only the queries that see it, whether or not their tile is split.
  PagedBatch spoiled(problem, {{3, 260}, {1, 5}, {18, 30}, {1, 3}, {2, 200}});
  spoiled.value_at(0, 259) = not_a_number;
  spoiled.key_at(2, 29) = not_a_number;
  spoiled.q[3 * 4 * problem.dim] = not_a_number;
  if (kind == 0) spoiled.value_at(4, 70) = -infinity;
  runner.check(spoiled, {.sms = 1});
  runner.check(spoiled, {.sms = 12});

  PagedBatch huge(problem, {{1, 260}, {5, 20}});
  use_one_column(huge, problem.dtype == f16 ? 0x1p15 : 0x1p40);
  runner.check(huge, {.sms = 12});

  PagedBatch bad(problem, {{1, 20}, {1, 200}});
  bad.page_of(1, 100) = -1;
  CHECK_CONTAINS(runner.error(bad), "sequence 1 has a page in page_table that is outside");
  bad.kv_lengths[1] = 209;
  CHECK_CONTAINS(runner.error(bad), "sequence 1 has 209 in kv_lengths");
  const std::string unrun = runner.unrun_lines();
  CAPTURE(unrun);
  CHECK(unrun.empty());
}

TEST_CASE("scores and values at the ends of their range survive a split", "[device]") {
  PagedAttentionProblem problem = problem_of_kind(0);
  PagedRunner runner(kernel_of_kind(0));
  const Sequences sequences{{1, 260}, {5, 130}};
  // Each score is 2^22 and a small integer, or past the range of f32.
  for (const double size : {0x1p12, -0x1p12, 0x1p70}) {
    PagedBatch batch(problem, sequences);
    batch.extras["sinks"].assign(4, -infinity);
    for (int64_t at = 0; at < std::ssize(batch.q); ++at)
      batch.q[at] = at % 64 == 0 ? size : at % 64 == 1 ? 8 : 0;
    for (size_t at = 0; at < batch.k.size(); at += 64) {
      batch.k[at] = 2 * std::abs(size);
      batch.k[at + 1] = std::round(batch.k[at + 1]);
      if (size > 0x1p60) batch.k[at] *= batch.k[at + 1];
    }
    CAPTURE(size);
    runner.check(batch, {.sms = 8});
  }
  PagedBatch batch(problem, sequences);
  for (double& value : batch.v) value = std::isnan(value) ? value : 0x1.fep127;
  runner.check(batch, {.sms = 8});
}

TEST_CASE("a sink of infinity takes all of the weight", "[device]") {
  const PagedAttentionProblem problem{.dim = 64, .log_sum_exp = true, .sinks = true};
  PagedBatch batch(problem, {{2, 30}});
  batch.extras["sinks"] = {infinity};
  const Arrays results = PagedRunner(single_kernel(problem)).launch(batch);
  CHECK(results.at("out") == Numbers(128, 0));
  CHECK(results.at("lse") == Numbers(2, infinity));
}

TEST_CASE("a paged window's ends may rise and fall in any way", "[device]") {
  const PagedAttentionProblem problem{
      .heads = 2, .kv_heads = 1, .dim = 64, .causal = false, .log_sum_exp = true};
  constexpr int64_t keys = 200;
  PagedRunner runner(
      paged_attention(problem, {.warpgroups = 1, .tile_keys = 64, .thin_rows = 8}, [] {
        const Ref firsts = input("firsts", i32, {keys});
        const Ref lasts = input("lasts", i32, {keys});
        return AttentionVariant{.window = [=](const Value& query) {
          return KeyRange{Elements(firsts, {query}).load(), Elements(lasts, {query}).load()};
        }};
      }));
  using Ends = std::array<int64_t, 2>;
  const std::vector<std::function<Ends(int64_t)>> windows{
      [](int64_t query) { return Ends{4 * (199 - query), 199}; },
      [](int64_t query) { return query == 198 ? Ends{60, 130} : Ends{70, 75}; },
      [](int64_t query) { return query == 198 ? Ends{70, 75} : Ends{0, 199}; },
      [](int64_t query) { return query == 198 ? Ends{3, 5} : Ends{INT32_MAX, INT32_MIN}; },
      [](int64_t query) { return Ends{query % 7 * 30 - 5, query % 7 * 30 + query % 3 * 9}; }};
  for (size_t at = 0; at < windows.size(); ++at) {
    PagedBatch batch(problem, {{3, keys}, {at == 2 ? 6 : 36, keys}}, at);
    for (int64_t query = 0; query < keys; ++query) {
      batch.extras["firsts"].push_back(static_cast<double>(windows[at](query)[0]));
      batch.extras["lasts"].push_back(static_cast<double>(windows[at](query)[1]));
    }
    batch.hide_unless([&](int64_t query, int64_t key) {
      const auto [first, last] = windows[at](query);
      return key >= first && key <= last;
    });
    CAPTURE(at);
    runner.check(batch, {.sms = 6});
    if (at != 3) continue;
    // Only the slow path comes to this page.
    batch.page_of(0, 3) = INT32_MAX;
    CHECK_CONTAINS(runner.error(batch), "sequence 0 has a page in page_table that is outside");
  }
}

TEST_CASE("a page outside the cache is an error, and no stray access", "[device]") {
  const PagedAttentionProblem problem = problem_of_kind(0);
  PagedRunner runner(kernel_of_kind(0));
  const PagedBatch fine(problem, {{1, 5}, {0, 0}, {2, 140}, {1, 20}});
  // TMA copies the first block, and the threads gather the last.
  for (const int64_t key : {0, 139}) {
    for (const int64_t page : {int64_t{-1}, fine.pages, int64_t{INT32_MIN}, int64_t{INT32_MAX}}) {
      PagedBatch batch = fine;
      // The slow path reads the table by itself.
      if (key == 0 && page > 0) batch.value_at(2, 70) = not_a_number;
      batch.page_of(2, key) = static_cast<double>(page);
      const int sms = page == -1 ? 1 : 8;
      CAPTURE(key, page);
      CHECK_CONTAINS(runner.error(batch, {.sms = sms}),
                     "sequence 2 has a page in page_table that is outside the cache");
      // The same instance serves again, whatever parts the failed launch left unmerged.
      runner.check(fine, {.sms = sms});
    }
  }
  PagedBatch no_cache = fine;
  no_cache.pages = 0;
  no_cache.k = no_cache.v = {};
  no_cache.kv_lengths = {0, 0, 140, 0};
  CHECK_CONTAINS(runner.error(no_cache), "sequence 2 has a page");
}

TEST_CASE("bad lengths and offsets are an error that names the sequence", "[device]") {
  const PagedAttentionProblem problem{.heads = 2, .kv_heads = 1, .dim = 8, .page = 5};
  PagedRunner runner(paged_attention(problem, {.warpgroups = 1, .tile_keys = 16}));
  const PagedBatch fine(problem, {{1, 5}, {40, 50}, {2, 20}});
  const auto with_lengths = [&](const Numbers& lengths) {
    PagedBatch batch = fine;
    batch.kv_lengths = lengths;
    return runner.error(batch);
  };
  CHECK_CONTAINS(with_lengths({5, 51, 20}),
                 "sequence 1 has 51 in kv_lengths, which page_table cannot hold");
  CHECK_CONTAINS(with_lengths({5, 50, -1}), "sequence 2 has -1 in kv_lengths");
  CHECK_CONTAINS(with_lengths({INT32_MAX, -1, 20}), "sequence 0 has 2147483647 in kv_lengths");
  CHECK_CONTAINS(with_lengths({5, INT32_MIN, 20}), "sequence 1 has -2147483648 in kv_lengths");

  const auto with_offsets = [&](const Numbers& offsets) {
    PagedBatch batch = fine;
    batch.q_offsets = offsets;
    return runner.error(batch);
  };
  CHECK_CONTAINS(with_offsets({0, 41, 1, 43}), "q_offsets fall at sequence 1, to 1");
  CHECK_CONTAINS(with_offsets({0, 1, 41, INT32_MIN}), "q_offsets fall at sequence 2");
  CHECK_CONTAINS(with_offsets({0, -1, 41, 43}), "q_offsets fall at sequence 0, to -1");
  CHECK_CONTAINS(with_offsets({-1, 1, 41, 43}), "sequence 0 starts at -1 in q_offsets");
  CHECK_CONTAINS(with_offsets({INT32_MIN, 1, 41, 43}), "sequence 0 starts at -2147483648");
  CHECK_CONTAINS(with_offsets({0, 1, 41, 44}), "sequence 2 ends at 44 in q_offsets, past the end");
  CHECK_CONTAINS(with_offsets({0, 1, INT32_MAX, 43}), "sequence 1 ends at 2147483647");
  CHECK_CONTAINS(with_offsets({44, 44, 44, 44}), "sequence 0 ends at 44");

  // A sequence is checked even if it has no queries, or comes after the first 128.
  PagedBatch many(problem, Sequences(200, {0, 5}), 0, {.tokens = 1});
  many.kv_lengths[170] = 6;
  CHECK_CONTAINS(runner.error(many), "sequence 170 has 6 in kv_lengths");
  PagedBatch no_table(problem, {{1, 0}, {1, 0}});
  no_table.kv_lengths[1] = 1;
  CHECK_CONTAINS(runner.error(no_table), "sequence 1 has 1 in kv_lengths");
  PagedBatch no_queries(problem, {{0, 5}, {0, 5}});
  no_queries.q_offsets[2] = 1;
  CHECK_CONTAINS(runner.error(no_queries), "sequence 1 ends at 1");
}

TEST_CASE("a bad paged problem names the field and the rule") {
  const auto error = [](const PagedAttentionProblem& problem) {
    return message_of<ConfigError>([&] { paged_attention(problem); });
  };
  CHECK_CONTAINS(error({.heads = 0}), "the heads of q must be from 1");
  CHECK_CONTAINS(error({.heads = 6, .kv_heads = 4}), "4 does not divide 6");
  CHECK_CONTAINS(error({.kv_heads = 0}), "0 does not divide 1");
  CHECK_CONTAINS(error({.dim = 12}), "a multiple of 8 from 8 to 256, not 12");
  CHECK_CONTAINS(error({.dim = 576}), "from 8 to 256, not 576");
  CHECK_CONTAINS(error({.value_dim = 264}), "the head size of v");
  CHECK_CONTAINS(error({.page = 0}), "page must be from 1 to 1048576, not 0");
  CHECK_CONTAINS(error({.dtype = e4m3}), "must be f16 or bf16, not e4m3");
  CHECK_CONTAINS(error({.kv_dtype = f16}), "k and v must be bf16 or e4m3, not f16");
  CHECK_CONTAINS(error({.scale = not_a_number}), "a finite f32");
  CHECK_CONTAINS(error({.max_tokens = 0}), "max_tokens must be from 1");
  CHECK_CONTAINS(error({.kv_dtype = e4m3, .latent = true}), "a latent cache must be bf16");
  CHECK_CONTAINS(error({.dim = 584, .value_dim = 512, .latent = true}), "to 576, not 584");
  CHECK_CONTAINS(error({.dim = 576, .latent = true}), "from 128 to 512, not 576");
  CHECK_CONTAINS(error({.dim = 192, .value_dim = 256, .latent = true}), "to 192, not 256");
}

TEST_CASE("a bad paged configuration names the field and the rule") {
  const auto error = [](const PagedAttentionConfig& config, const PagedAttentionProblem& p = {}) {
    return message_of<ConfigError>([&] { paged_attention(p, config); });
  };
  CHECK_CONTAINS(error({.warpgroups = 3}), "warpgroups must be from 1 to 2, not 3");
  CHECK_CONTAINS(error({.warpgroups = 2}, {.latent = true}), "warpgroups must be from 1 to 1");
  CHECK_CONTAINS(error({.tile_keys = 24}), "tile_keys must be a multiple of 16");
  CHECK_CONTAINS(error({.stages = 1}), "stages must be from 2");
  CHECK_CONTAINS(error({.thin_rows = 4}), "thin_rows must be a multiple of 8");
  CHECK_CONTAINS(error({.tile_keys = 32, .thin_rows = 8}), "tile_keys, with thin_rows,");
  CHECK_CONTAINS(error({.team = 0}), "team must be from 1");
  CHECK_CONTAINS(error({.separate_planner = true}, {.kv_dtype = e4m3}), "separate_planner");
  CHECK_THROWS_AS(compile(paged_attention({.dim = 256}, {.stages = 4})), SharedMemoryError);
}

}  // namespace inlay::test
