#include <cmath>

#include "inlay/tests/dsl/kernels/matmul/exact_product.h"
#include "inlay/tests/dsl/lines.h"

namespace inlay::test {
namespace {

TEST_CASE("groups of any size are exact, gathered and scattered too", "[device]") {
  std::mt19937_64 random(GENERATE(range(0, seed_count(20))));
  MatmulProblem problem{.m = pick(random, {3, 90, 300}),
                        .n = pick(random, {24, 70, 136}),
                        .k = pick(random, {48, 100, 144}),
                        .gated = random() % 3 == 0,
                        .groups = pick(random, {1, 2, 5, 19}),
                        .gathers = random() % 2 == 0,
                        .scatters = random() % 2 == 0};
  problem.weighted = problem.scatters && random() % 2 == 0;
  if (random() % 2 == 0) {
    problem.dtype = e4m3;
    problem.a_scale = problem.b_scale =
        pick(random, {Scale::tensor, Scale::row, Scale::block, Scale::block});
    if (problem.a_scale == Scale::block && problem.gated) problem.n = 256;
  }
  check_exact_product(problem, random);
}

struct Routed {
  std::mt19937_64 random{4};
  ExactProduct product{{.m = 20, .n = 16, .k = 32, .groups = 3, .gathers = true, .scatters = true},
                       random};
  Kernel kernel = product.kernel({});
};

TEST_CASE_METHOD(Routed, "bad offsets and rows are a fault that names them", "[device]") {
  const auto [name, at, value] = GENERATE(table<std::string, int, double>({{"offsets", 0, -1},
                                                                           {"offsets", 1, 21},
                                                                           {"offsets", 2, 3},
                                                                           {"offsets", 3, 2e9},
                                                                           {"a_rows", 0, -1},
                                                                           {"a_rows", 19, 37},
                                                                           {"out_rows", 7, 20},
                                                                           {"out_rows", 19, -5}}));
  product.inputs["offsets"] = {0, 5, 9, 20};
  product.inputs[name].at(at) = value;
  // The harness has guard bytes round each operand.
  CHECK_CONTAINS(message_of<DeviceFault>([&] { product.run(kernel, /*is_checked=*/false); }),
                 "'" + name + "'");
}

TEST_CASE("two rows that are scattered to one are a fault", "[device]") {
  std::mt19937_64 random(6);
  ExactProduct product({.m = 4200, .n = 8, .k = 16, .groups = 2, .scatters = true}, random);
  const Kernel kernel = product.kernel({});
  product.inputs["offsets"] = {0, 2100, 4200};
  Numbers& targets = product.inputs["out_rows"] = counting(4200);
  const auto [first, second] = GENERATE(table<int, int>({{0, 1}, {2047, 2100}, {4199, 5}}));
  targets[second] = targets[first];
  CHECK_CONTAINS(message_of<DeviceFault>([&] { product.run(kernel, /*is_checked=*/false); }),
                 "no two of 'out_rows' are equal");
}

TEST_CASE_METHOD(Routed, "rows that are in no group are not read or written", "[device]") {
  product.inputs["offsets"] = {0, 5, 9, 20};
  product.inputs["out_rows"] = counting(20);
  const Numbers all = product.expected();
  product.inputs["offsets"] = {2, 5, 9, 17};
  for (const char* name : {"a_rows", "out_rows"})
    product.inputs[name][1] = product.inputs[name][17] = -9;
  const Numbers out = product.run(kernel, /*is_checked=*/false);
  for (int64_t at = 0; at < std::ssize(out); ++at)
    CHECK((at / 16 < 2 || at / 16 >= 17 ? std::isnan(out[at]) : out[at] == all[at]));
}

TEST_CASE("an epilogue sees its group, and only that group's rows", "[device]") {
  std::mt19937_64 random(5);
  ExactProduct product({.m = 70, .n = 16, .k = 32, .groups = 3}, random);
  product.inputs["offsets"] = {0, 3, 3, 70};
  Numbers expected = product.expected();
  const Kernel kernel = grouped_matmul(product.problem, [](const OutputShape& out) {
    const Ref bias = input("bias", f32, {out.groups, out.columns});
    const Ref groups = output("groups", i64, {out.rows});
    return [=](const OutputPiece& x) {
      when(x.columns.start == 0, [&] { x.own_rows(groups)[x.rows].store(x.group); });
      return x.sums + x.by_column(bias[x.group]);
    };
  });
  product.inputs["bias"] = counting(48);
  Numbers groups(70, 2);
  std::fill_n(groups.begin(), 3, 0);
  for (int64_t at = 0; at < std::ssize(expected); ++at)
    expected[at] += groups[at / 16] * 16 + at % 16;
  const Arrays results = run(kernel, product.inputs);
  CHECK_SAME(results.at("out"), expected);
  CHECK(results.at("groups") == groups);
}

TEST_CASE("the defaults leave room for the table of groups") {
  const int64_t groups = GENERATE(250, 255, 1000);
  const Kernel kernel = grouped_matmul({.n = 4096, .k = 7168, .groups = groups});
  for (const Kernel& variant : kernel.variants())
    CHECK_NOTHROW(dump_after(variant, "budget-registers"));
  CHECK_NOTHROW(dump_after(grouped_matmul({.m = 64,
                                           .n = 1536,
                                           .k = 1024,
                                           .out_dtype = f32,
                                           .piece_columns = 128,
                                           .groups = groups + 24}),
                           "budget-registers"));
}

TEST_CASE("weighted integer products are not rounded to integers") {
  const Kernel kernel = grouped_matmul(
      {.m = 8, .n = 32, .k = 32, .dtype = i8, .groups = 2, .scatters = true, .weighted = true});
  CHECK(kernel.signature().operands.back().dtype == bf16);
}

TEST_CASE("a token's results are added in their order", "[device]") {
  const Kernel kernel = combine_experts({.top = 3, .width = 1, .dtype = f32});
  CHECK(run(kernel, {{"x", {0x1p24, 1, -0x1p24, 0x1p24, -0x1p24, 1}}}, {.extents = {{"tokens", 2}}})
            .at("out") == Numbers{0, 1});
}

TEST_CASE("grouped problems that make no sense are refused") {
  const auto refusal = [](const MatmulProblem& problem) {
    return message_of<ConfigError>([&] { grouped_matmul(problem); });
  };
  CHECK_CONTAINS(refusal({}), "a problem for matmul, not grouped_matmul");
  CHECK_CONTAINS(refusal({.groups = 1025}), "groups must be from 0 to 1024");
  CHECK_CONTAINS(refusal({.groups = 2, .weighted = true}), "scattered are weighted");
  CHECK_CONTAINS(refusal({.batch = 2, .groups = 2}), "no batch");
  CHECK_CONTAINS(message_of<ConfigError>(
                     [] { grouped_matmul({.groups = 2}, {.tile_n = 64, .defer_stores = true}); }),
                 "cannot defer_stores");
  CHECK_CONTAINS(message_of<ConfigError>([] { combine_experts({.top = 0, .width = 8}); }),
                 "top must be");
}

}  // namespace
}  // namespace inlay::test
