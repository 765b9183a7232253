#include "inlay/dsl/kernels/matmul/operands.h"

#include <algorithm>

#include "inlay/dsl/parts/scaling.h"

namespace inlay::detail {
namespace {

using parts::scale_block;

// In elements. TMA takes strides below 2^40 bytes.
constexpr int64_t farthest_matrix = int64_t{1} << 37;
// Of an operand that only threads read.
const OperandOptions loose{.alignment = 4};

Sizes stacked(const std::optional<Value>& count, Sizes sizes) {
  if (count) sizes.insert(sizes.begin(), *count);
  return sizes;
}

std::optional<Ref> declare_scale(const char* name, Scale scale, const std::optional<Value>& count,
                                 const Value& rows, const Sizes& blocks, Sharing sharing) {
  if (scale == Scale::none) return std::nullopt;
  const Sizes sizes = scale == Scale::block ? blocks : scale == Scale::row ? Sizes{rows} : Sizes();
  OperandOptions options = loose;
  if (sharing == Sharing::gathered && scale != Scale::tensor) options.sharded_dim = 0;
  if (sharing > Sharing::gathered && scale == Scale::block) options.sharded_dim = 1;
  return input(name, f32, stacked(count, sizes), options);
}

}  // namespace

MatmulOperands::MatmulOperands(const MatmulTiling& t, Sharing sharing, int ranks)
    : is_batch_(t.batch.has_value()), has_one_scale_of_a_(t.a_scale == Scale::tensor) {
  const bool is_km = t.a_layout == ALayout::km;
  const bool is_kn = t.b_layout == BLayout::kn;
  const bool scatters = sharing == Sharing::scattered;
  const bool divides_k = scatters || sharing == Sharing::summed;
  if (sharing == Sharing::summed) ranks = 1;
  const auto pitch_unit = [&](DType dtype) { return ceil_div(t.alignment * 8, bit_width(dtype)); };
  const auto size = [&](const char* name, std::optional<int64_t> known, int64_t unit,
                        int64_t most = INT32_MAX) {
    return known ? constant(i64, *known) : extent(name, {unit, most});
  };
  const auto row_unit = [&](DType dtype) { return t.strided ? 1 : pitch_unit(dtype); };
  // `gathered_dim` is the one that the ranks divide in an all-gather; a reduce-scatter's is the
  // other.
  const auto layout = [&](const std::string& name, DType dtype, int gathered_dim, bool is_stacked) {
    OperandOptions options{.alignment = pitch_unit(dtype) * bit_width(dtype) / 8};
    if (t.strided) options.strides = {extent(name + "_pitch", {pitch_unit(dtype)}), 1};
    if (t.strided && is_stacked) {
      options.strides.insert(options.strides.begin(),
                             extent(name + "_stride", {pitch_unit(dtype), farthest_matrix}));
    }
    const bool is_whole = sharing == Sharing::none || (sharing == Sharing::summed && name == "out");
    if (!is_whole) options.sharded_dim = divides_k ? 1 - gathered_dim : gathered_dim;
    return options;
  };
  m = size("m", t.m, is_km ? row_unit(t.dtype) : 1,
           std::min<int64_t>(t.max_m.value_or(INT32_MAX), INT32_MAX / ranks));
  const int64_t half_unit = std::max({row_unit(*t.out_dtype), is_kn ? row_unit(t.dtype) : 1,
                                      t.gated && t.has_block_scales() ? scale_block : 1});
  n = size("n", t.n, half_unit * t.tile().halves());
  const int64_t group = t.weight_dtype ? t.weight_group : 0;
  k = size("k", t.k, std::max(is_km && is_kn ? 1 : row_unit(t.b_dtype()), group));
  std::optional<Value> batch;
  if (t.batch) batch = *t.batch == open_size ? extent("batch") : constant(i64, *t.batch);
  const std::optional<Value> matrices = t.groups > 0 ? constant(i64, t.groups) : batch;
  groups = matrices.value_or(constant(i64, 1));

  const Value rows_of_a = t.gathers ? extent("a_length") : scatters ? m * ranks : m;
  a = input("a", t.dtype, stacked(batch, is_km ? Sizes{k, rows_of_a} : Sizes{rows_of_a, k}),
            layout("a", t.dtype, 0, is_batch_));
  if (is_km) a = a.transposed();
  b = input("b", t.b_dtype(), stacked(matrices, is_kn ? Sizes{k, n} : Sizes{n, k}),
            layout("b", t.b_dtype(), is_kn ? 1 : 0, matrices.has_value()));
  if (!is_kn) b = b.transposed();
  if (t.weight_dtype) {
    const Sizes each_group = stacked(matrices, {n, group == 0 ? Term(1) : Term(k / group)});
    scales = input("scales", t.weight_dtype == e2m1 ? e8m0 : t.dtype, each_group, loose);
    if (t.zeros) zeros = input("zeros", *t.weight_dtype, each_group, loose);
  }
  if (t.groups > 0) offsets = input("offsets", i32, {t.groups + 1}, loose);
  if (t.gathers) a_rows = input("a_rows", i32, {m}, loose);
  if (t.scatters) out_rows = input("out_rows", i32, {m}, loose);
  if (t.weighted) weights = input("weights", f32, {m}, loose);
  out =
      output("out", *t.out_dtype, stacked(batch, {scatters ? m : m * ranks, n / t.tile().halves()}),
             layout("out", *t.out_dtype, 1, is_batch_));
  const Value depth = ceil_div(k, scale_block);
  a_scale = declare_scale("a_scale", t.a_scale, has_one_scale_of_a_ ? std::nullopt : batch,
                          rows_of_a, {rows_of_a, depth}, sharing);
  b_scale =
      declare_scale("b_scale", t.b_scale, matrices, n, {ceil_div(n, scale_block), depth}, sharing);
}

MatmulOperands MatmulOperands::of(const std::optional<Value>& group) const {
  MatmulOperands own = *this;
  if (!group) return own;
  own.b = b[*group];
  for (std::optional<Ref>* each : {&own.b_scale, &own.scales, &own.zeros}) {
    if (*each) *each = (**each)[*group];
  }
  if (!is_batch_) return own;
  own.a = a[*group];
  own.out = out[*group];
  if (a_scale && !has_one_scale_of_a_) own.a_scale = (*a_scale)[*group];
  return own;
}

}  // namespace inlay::detail
