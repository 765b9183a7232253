// Chapter 3: the everyday kernels of a language model, with block_call.
#include <algorithm>
#include <cmath>
#include <inlay/inlay.h>

using namespace inlay;

Kernel swiglu(int64_t width) {
  return record("swiglu", [&] {
    Value tokens = extent("tokens");
    Ref gate = input("gate", bf16, {tokens, width});
    Ref up = input("up", bf16, {tokens, width});
    Ref out = output("out", bf16, {tokens, width});
    const Shape block{16, 256};
    block_call({.grid = {parallel(ceil_div(tokens, 16)), parallel(ceil_div(width, 256))},
                .inputs = {{gate, block}, {up, block}},
                .outputs = {{out, block}}},
               [](Ref gate, Ref up, Ref out) {
                 Value g = gate.load().as(f32);
                 out.store((g / (1 + exp(-g)) * up.load().as(f32)).as(bf16));
               });
  });
}

Kernel add_residual(int64_t width) {
  return record("add_residual", [&] {
    Value tokens = extent("tokens");
    Ref update = input("update", bf16, {tokens, width});
    Ref residual = in_out("residual", f32, {tokens, width});
    block_call(
        {.grid = {parallel(ceil_div(tokens, 16)), parallel(ceil_div(width, 256))},
         .inputs = {{update, {16, 256}}},
         .in_outs = {{residual, {16, 256}}}},
        [](Ref update, Ref residual) { residual.store(residual.load() + update.load().as(f32)); });
  });
}

Kernel rotary(int64_t heads, int64_t dim) {
  return record("rotary", [&] {
    Value tokens = extent("tokens");
    Ref x = input("x", bf16, {tokens, heads, dim});
    Ref angles = input("angles", f32, {tokens, dim / 2});
    Ref out = output("out", bf16, {tokens, heads, dim});
    block_call({.grid = {parallel(tokens)},
                .inputs = {{x, {squeezed, heads, dim}}, {angles, {squeezed, dim / 2}}},
                .outputs = {{out, {squeezed, heads, dim}}}},
               [&](Ref x, Ref angles, Ref out) {
                 Slice front = slice(0, dim / 2), back = slice(dim / 2, dim / 2);
                 Value a = x[{whole, front}].load().as(f32), b = x[{whole, back}].load().as(f32);
                 Value cosine = cos(angles.load()), sine = sin(angles.load());
                 out[{whole, front}].store((a * cosine - b * sine).as(bf16));
                 out[{whole, back}].store((b * cosine + a * sine).as(bf16));
               });
  });
}

constexpr double largest_e4m3 = 448;
// Keeps a row of zeros from being divided by zero.
constexpr double smallest_scale = 1e-12;

Kernel quantize_rows(int64_t width) {
  return record("quantize_rows", [&] {
    Value tokens = extent("tokens");
    Ref x = input("x", bf16, {tokens, width});
    Ref codes = output("codes", e4m3, {tokens, width});
    Ref scales = output("scales", f32, {tokens});
    block_call({.grid = {parallel(ceil_div(tokens, 4))},
                .inputs = {{x, {4, width}}},
                .outputs = {{codes, {4, width}}, {scales, {4}}}},
               [](Ref x, Ref codes, Ref scales) {
                 Value v = x.load().as(f32);
                 Value scale = max(reduce_max(abs(v), {.dim = 1}) / largest_e4m3, smallest_scale);
                 codes.store((v / reshape(scale, {4, 1})).as(e4m3));
                 scales.store(scale);
               });
  });
}

Kernel gather_pages(int64_t page_size, int64_t dim) {
  return record("gather_pages", [&] {
    Value pages = extent("pages");
    Ref cache = input("cache", bf16, {extent("cache_pages"), page_size, dim});
    Ref table = input("table", u32, {pages});
    Ref out = output("out", bf16, {pages, page_size, dim});
    const auto look_up = [&](Value i) { return BlockIndex{table[i].load(), 0, 0}; };
    block_call({.grid = {parallel(pages)},
                .inputs = {{cache, {squeezed, page_size, dim}, look_up}},
                .outputs = {{out, {squeezed, page_size, dim}}}},
               [](Ref page, Ref out) { out.store(page.load()); });
  });
}

Expected swiglu_reference(const Inputs& in, const OutputElement& at) {
  const double gate = in["gate"](at);
  return gate / (1 + std::exp(-gate)) * in["up"](at);
}

Expected add_residual_reference(const Inputs& in, const OutputElement& at) {
  return in["residual"](at) + in["update"](at);
}

Expected rotary_reference(const Inputs& in, const OutputElement& at) {
  const InputArray& x = in["x"];
  const int64_t half = x.shape()[2] / 2;
  const double angle = in["angles"](at[0], at[2] % half);
  const double partner =
      at[2] < half ? -x(at[0], at[1], at[2] + half) : x(at[0], at[1], at[2] - half);
  return x(at) * std::cos(angle) + partner * std::sin(angle);
}

Expected quantize_rows_reference(const Inputs& in, const OutputElement& at) {
  const InputArray& x = in["x"];
  double scale = smallest_scale;
  for (int64_t j = 0; j < x.shape()[1]; ++j) {
    scale = std::max(scale, std::abs(x(at[0], j)) / largest_e4m3);
  }
  return at.operand == "scales" ? scale : x(at) / scale;
}

Expected gather_pages_reference(const Inputs& in, const OutputElement& at) {
  const InputArray& cache = in["cache"];
  const int64_t page = std::lround(in["table"](at[0]));
  return page < cache.shape()[0] ? cache(page, at[1], at[2]) : 0;
}

const Export swiglu_export({
    .name = "swiglu",
    .build = [](const Parameters& p) { return swiglu(p.integer("width")); },
    .parameters = {{"tokens", "50"}, {"width", "640"}},
    .reference = swiglu_reference,
});

const Export add_residual_export({
    .name = "add_residual",
    .build = [](const Parameters& p) { return add_residual(p.integer("width")); },
    .parameters = {{"tokens", "50"}, {"width", "640"}},
    .reference = add_residual_reference,
});

const Export rotary_export({
    .name = "rotary",
    .build = [](const Parameters& p) { return rotary(p.integer("heads"), p.integer("dim")); },
    .parameters = {{"tokens", "50"}, {"heads", "8"}, {"dim", "128"}},
    .reference = rotary_reference,
});

const Export quantize_rows_export({
    .name = "quantize_rows",
    .build = [](const Parameters& p) { return quantize_rows(p.integer("width")); },
    .parameters = {{"tokens", "50"}, {"width", "256"}},
    .reference = quantize_rows_reference,
});

const Export gather_pages_export({
    .name = "gather_pages",
    .build =
        [](const Parameters& p) { return gather_pages(p.integer("page_size"), p.integer("dim")); },
    .parameters = {{"pages", "50"}, {"cache_pages", "90"}, {"page_size", "16"}, {"dim", "128"}},
    .reference = gather_pages_reference,
});
