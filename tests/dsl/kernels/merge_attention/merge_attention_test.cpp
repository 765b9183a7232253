#include "inlay/dsl/kernels/merge_attention/merge_attention.h"

#include "inlay/tests/dsl/kernels/paged_attention/paged_runner.h"

namespace inlay::test {
namespace {

// By token, one part or both have no keys and NaN for results, or the two are far apart.
Arrays random_parts(const MergeProblem& p, int64_t tokens) {
  const std::vector<std::array<double, 2>> shifts{
      {0, 0},       {-infinity, 0},     {0, -infinity},    {-infinity, -infinity},   {-200, 200},
      {5000, 5000}, {-3e38, -infinity}, {not_a_number, 0}, {-infinity, not_a_number}};
  Arrays parts;
  for (const int part : {0, 1}) {
    Numbers& out = parts[part == 0 ? "out_a" : "out_b"] = Numbers(tokens * p.heads * p.dim);
    Numbers& lse = parts[part == 0 ? "lse_a" : "lse_b"] = Numbers(p.heads * tokens);
    NormalNumbers(p.dtype, 1, part).fill(out.data(), std::ssize(out));
    NormalNumbers(f32, 2, part + 2).fill(lse.data(), std::ssize(lse));
    for (int64_t row = 0; row < tokens * p.heads; ++row) {
      double& own = lse[row % p.heads * tokens + row / p.heads];
      own = static_cast<float>(own + shifts[row / p.heads % shifts.size()][part]);
      if (own == -infinity) std::fill_n(&out[row * p.dim], p.dim, not_a_number);
    }
  }
  return parts;
}

void check_merged(const MergeProblem& p, const Arrays& parts, const Arrays& results) {
  const int64_t tokens = std::ssize(parts.at("lse_a")) / p.heads;
  REQUIRE(results.at("out").size() == parts.at("out_a").size());
  int64_t wrong_lses = 0;
  int64_t wrong_outs = 0;
  for (int64_t row = 0; row < tokens * p.heads; ++row) {
    const int64_t place = row % p.heads * tokens + row / p.heads;
    const double a = parts.at("lse_a")[place];
    const double b = parts.at("lse_b")[place];
    const double lse = a == -infinity   ? b
                       : b == -infinity ? a
                                        : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
    if (!Batch::is_near(results.at("lse")[place], lse, 1e-5 + 1e-7 * std::abs(lse))) ++wrong_lses;
    for (int64_t at = row * p.dim; at < (row + 1) * p.dim; ++at) {
      const double first = a == -infinity ? 0 : parts.at("out_a")[at] * std::exp(a - lse);
      const double second = b == -infinity ? 0 : parts.at("out_b")[at] * std::exp(b - lse);
      const double tolerance =
          (std::abs(first) + std::abs(second)) * (p.dtype == f16 ? 0x1p-10 : 0x1p-7) + 1e-7;
      if (!Batch::is_near(results.at("out")[at], first + second, tolerance)) ++wrong_outs;
    }
  }
  CHECK(wrong_lses == 0);
  CHECK(wrong_outs == 0);
}

}  // namespace

TEST_CASE("a merge weighs two results, and leaves out a part without keys", "[device]") {
  const auto problem = GENERATE(values<MergeProblem>(
      {{1, 8, f16}, {3, 80, bf16}, {4, 128, f16}, {2, 264, bf16}, {5, 512, bf16}}));
  Harness harness(merge_attention(problem), {.extents = {{"tokens", 300}}});
  for (const int64_t tokens : {0, 1, problem.dim == 8 ? 257 : 19}) {
    CAPTURE(problem.dim, tokens);
    harness.set_extent("tokens", tokens);
    const Arrays parts = random_parts(problem, tokens);
    check_merged(problem, parts, harness.launch({parts}).front());
  }
}

TEST_CASE("a part whose scores passed f32's range outweighs the other", "[device]") {
  const Arrays parts{{"out_a", Numbers(16, 1)},
                     {"lse_a", {infinity, 5}},
                     {"out_b", Numbers(16, 1)},
                     {"lse_b", {5, infinity}}};
  Arrays marked = parts;
  std::fill_n(&marked["out_a"][8], 8, 7);
  std::fill_n(marked["out_b"].begin(), 8, 7);
  const Arrays results = run(merge_attention({1, 8, f16}), marked, {.extents = {{"tokens", 2}}});
  CHECK(results.at("out") == parts.at("out_a"));
  CHECK(results.at("lse") == Numbers(2, infinity));
}

TEST_CASE("a merge may overwrite either part", "[device]") {
  // A row of 512 spans warps, which all read the lse that one of them writes.
  const MergeProblem problem{.heads = 3, .dim = GENERATE(24, 512)};
  const Arrays parts = random_parts(problem, 25);
  const CompiledKernel kernel = compile(merge_attention(problem));
  const auto scenario = [&](const Mesh& mesh) {
    const Instance merge(kernel, mesh.device(0));
    for (const int target : {0, 1}) {
      const auto upload = [&](const char* name, DType dtype, const Shape& shape) {
        Buffer buffer = mesh.device(0).allocate(dtype, shape);
        buffer.write(parts.at(name));
        return buffer;
      };
      const Shape shape{25, 3, problem.dim};
      const std::array outs{upload("out_a", bf16, shape), upload("out_b", bf16, shape)};
      const std::array lses{upload("lse_a", f32, {3, 25}), upload("lse_b", f32, {3, 25})};
      merge(mesh.stream(0), outs[0], lses[0], outs[1], lses[1], outs[target], lses[target]);
      mesh.synchronize();
      check_merged(problem, parts, {{"out", outs[target].read()}, {"lse", lses[target].read()}});
    }
  };
  if (on_gpu()) return scenario(test_mesh(1));
  const CheckReport report = check(scenario, {.schedules = 4});
  INFO(to_string(report));
  CHECK(report.is_clean());
  CHECK(report.unrun_lines.empty());
}

TEST_CASE("merging two halves of a cache equals attending to the whole", "[device]") {
  const PagedAttentionProblem problem{
      .heads = 4, .kv_heads = 2, .dim = 64, .dtype = f16, .causal = false, .log_sum_exp = true};
  PagedRunner runner(paged_attention(problem, {.warpgroups = 1, .tile_keys = 32}));
  PagedBatch whole(problem, {{1, 130}, {5, 70}, {2, 20}, {3, 0}, {1, 40}});
  // The parts are rounded before they are merged, so each output gets twice its usual tolerance.
  whole.slack = 0x1p-10;
  PagedBatch early = whole;
  PagedBatch late = whole;
  early.kv_lengths = {64, 16, 20, 0, 0};
  for (int64_t sequence = 0; sequence < whole.size(); ++sequence) {
    const int64_t cut = early.keys_of(sequence);
    late.kv_lengths[sequence] -= static_cast<double>(cut);
    for (int64_t key = 0; key < late.keys_of(sequence); key += problem.page)
      late.page_of(sequence, key) = whole.page_of(sequence, cut + key);
  }
  const Arrays a = runner.launch(early);
  const Arrays b = runner.launch(late);
  const Arrays parts{{"out_a", a.at("out")},
                     {"lse_a", a.at("lse")},
                     {"out_b", b.at("out")},
                     {"lse_b", b.at("lse")}};
  whole.check(run(merge_attention({4, 64, f16}), parts, {.extents = {{"tokens", whole.tokens}}}));
}

TEST_CASE("a bad merge names the field and the rule") {
  const auto error = [](const MergeProblem& problem) {
    return message_of<ConfigError>([&] { merge_attention(problem); });
  };
  CHECK_CONTAINS(error({.heads = 0}), "heads must be from 1");
  CHECK_CONTAINS(error({.dim = 12}), "dim must be a multiple of 8 from 8 to 512, not 12");
  CHECK_CONTAINS(error({.dim = 520}), "not 520");
  CHECK_CONTAINS(error({.dtype = f32}), "the results must be f16 or bf16, not f32");
}

}  // namespace inlay::test
