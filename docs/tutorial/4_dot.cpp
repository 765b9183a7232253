// Chapter 4: matmuls with dot, a sequential dimension and scratch.
#include <inlay/inlay.h>

#include "product.h"

using namespace inlay;

Kernel dot_matmul(int64_t n, int64_t k) {
  return record("dot_matmul", [&] {
    Value m = extent("m");
    Ref a = input("a", bf16, {m, k});
    Ref b = input("b", bf16, {k, n});
    Ref out = output("out", bf16, {m, n});
    block_call(
        {.grid = {parallel(ceil_div(m, 128)), parallel(ceil_div(n, 128)),
                  sequential(ceil_div(k, 64))},
         .inputs = {{a, {128, 64}, [](Value i, Value, Value s) { return BlockIndex{i, s}; }},
                    {b, {64, 128}, [](Value, Value j, Value s) { return BlockIndex{s, j}; }}},
         .outputs = {{out, {128, 128}, [](Value i, Value j, Value) { return BlockIndex{i, j}; }}},
         .scratch = {{"sums", f32, {128, 128}}}},
        [](Ref a, Ref b, Ref out, Ref sums) {
          when(program_id(2) == 0, [&] { sums.store(0); });
          sums.store(sums.load() + dot(a.load(), b.load()));
          when(program_id(2) == num_programs(2) - 1, [&] { out.store(sums.load().as(bf16)); });
        });
  });
}

// The rows of weights that share a scale in each column.
constexpr int64_t group = 128;

Kernel int4_matmul(int64_t n, int64_t k) {
  return record("int4_matmul", [&] {
    Value m = extent("m");
    Ref a = input("a", bf16, {m, k});
    Ref weights = input("weights", i4, {k, n});
    Ref scales = input("scales", bf16, {ceil_div(k, group), n});
    Ref out = output("out", bf16, {m, n});
    const auto by_group = [](Value, Value j, Value s) { return BlockIndex{s, j}; };
    block_call(
        {.grid = {parallel(ceil_div(m, 64)), parallel(ceil_div(n, 128)),
                  sequential(ceil_div(k, group))},
         .inputs = {{a, {64, group}, [](Value i, Value, Value s) { return BlockIndex{i, s}; }},
                    {weights, {group, 128}, by_group},
                    {scales, {squeezed, 128}, by_group}},
         .outputs = {{out, {64, 128}, [](Value i, Value j, Value) { return BlockIndex{i, j}; }}},
         .scratch = {{"sums", f32, {64, 128}}}},
        [](Ref a, Ref weights, Ref scales, Ref out, Ref sums) {
          when(program_id(2) == 0, [&] { sums.store(0); });
          Value b = weights.load().as(bf16) * scales.load();
          sums.store(sums.load() + dot(a.load(), b));
          when(program_id(2) == num_programs(2) - 1, [&] { out.store(sums.load().as(bf16)); });
        });
  });
}

Expected int4_matmul_reference(const Inputs& in, const OutputElement& at) {
  const InputArray& a = in["a"];
  const InputArray& weights = in["weights"];
  const InputArray& scales = in["scales"];
  return sum_in_f32(a.shape()[1], [&](int64_t i) {
    // The kernel rounds each weight to bf16 before it multiplies.
    const double exact = weights(i, at[1]) * scales(i / group, at[1]);
    return a(at[0], i) * decode_element(bf16, encode_element(bf16, exact));
  });
}

const Export dot_matmul_export({
    .name = "dot_matmul",
    .build = [](const Parameters& p) { return dot_matmul(p.integer("n"), p.integer("k")); },
    .parameters = {{"m", "150"}, {"n", "160"}, {"k", "200"}},
    .reference = product_reference,
});

const Export int4_matmul_export({
    .name = "int4_matmul",
    .build = [](const Parameters& p) { return int4_matmul(p.integer("n"), p.integer("k")); },
    .parameters = {{"m", "70"}, {"n", "160"}, {"k", "320"}},
    .reference = int4_matmul_reference,
});
