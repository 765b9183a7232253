#include "inlay/dsl/kernels/collective/operands.h"

#include <limits>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/math.h"
#include "inlay/dsl/parts/tile_store.h"

namespace inlay::detail {
namespace {

// No sum of squares overflows after it.
constexpr double shrinking = 0x1p-80;

// Laid out as the problem says of its matrices.
OperandOptions layout_of(const MatmulTiling& t, const std::string& name, DType dtype) {
  const int64_t unit = ceil_div(t.alignment * 8, bit_width(dtype));
  OperandOptions options{.alignment = unit * bit_width(dtype) / 8};
  if (t.strided) options.strides = {extent(name + "_pitch", {unit}), 1};
  return options;
}

}  // namespace

GatherOperands::GatherOperands(const MatmulTiling& t, int ranks)
    : MatmulOperands(t, Sharing::gathered, ranks) {
  if (t.keeps_gathered)
    gathered = output("gathered", t.dtype, {m * ranks, k}, layout_of(t, "gathered", t.dtype));
}

ScatteredOutput::ScatteredOutput(const MatmulTiling& t, const Ref& out, const PieceShape& piece,
                                 const std::optional<Epilogue>& epilogue)
    : is_gated_(t.gated), out_(out) {
  if (!epilogue) return;
  epilogue_ = epilogue->declare(
      {out.size(0), out.size(1), piece.rows, piece.columns, out.dtype(), constant(i64, 1)});
}

void ScatteredOutput::store(const Slice& rows, const Slice& columns, const Sums& sums) const {
  Value result = sums(0);
  if (epilogue_) {
    result = epilogue_(OutputPiece(result, is_gated_ ? std::optional(sums(1)) : std::nullopt, rows,
                                   columns, out_));
  }
  out_[{rows, columns}].store(parts::rounded(result, out_.dtype()));
}

ReducedOutput::ReducedOutput(const MatmulTiling& t, const Ref& out)
    : out_(out), eps_(t.norm_eps.value_or(0)) {
  const DType dtype = out.dtype();
  const Sizes shape{out.size(0), out.size(1)};
  if (t.adds_residual) residual_ = input("residual", dtype, shape, layout_of(t, "residual", dtype));
  if (t.norm_eps) {
    weight_ = input("weight", dtype, {out.size(1)},
                    {.alignment = std::max<int64_t>(t.alignment, bit_width(dtype) / 8)});
  }
  if (residual_ && weight_)
    residual_out_ = output("residual_out", dtype, shape, layout_of(t, "residual_out", dtype));
  if (residual_) allow_in_place(residual_out_.value_or(out), *residual_);
}

Value ReducedOutput::with_residual(const Slice& rows, const Slice& columns,
                                   const std::function<Value()>& totals) const {
  if (!residual_) return totals();
  const Value earlier = (*residual_)[{rows, columns}].load();
  const Value both = (totals().as(f32) + earlier.as(f32)).as(out_.dtype());
  if (residual_out_) (*residual_out_)[{rows, columns}].store(both);
  return both;
}

void ReducedOutput::store(const Slice& rows, const Slice& columns,
                          const std::function<Value()>& totals) const {
  out_[{rows, columns}].store(with_residual(rows, columns, totals));
}

Value ReducedOutput::inverse_root(const Value& squares,
                                  const std::function<Value(double)>& scaled_squares) const {
  const Value width = out_.size(1).as(f32);
  const Var result(rsqrt(squares / width + eps_));
  when(squares > std::numeric_limits<float>::max(),
       [&] { result.store(rsqrt(scaled_squares(shrinking) / width) * shrinking); });
  return result.load();
}

// The sum of a row's squares has one order in all kernels, so that its bits do not depend on m.
void ReducedOutput::store_row(const Value& row, const Totals& totals, int64_t room) const {
  constexpr int64_t part = 1024;
  const Slice rows = slice(row, 1);
  const std::optional<int64_t> width = out_.size(1).as_constant();
  const int64_t fitting = std::max<int64_t>(room * 128 * 16 / bit_width(out_.dtype()) / part, 1);
  const int64_t parts =
      std::min(fitting, std::max<int64_t>(ceil_div(width.value_or(INT32_MAX), part), 1));
  const int64_t span = parts * part;
  const auto fetch = [&](const Slice& columns) {
    return with_residual(rows, columns, [&] { return totals(columns); });
  };
  const auto for_spans = [&](const std::function<void(const Slice&)>& body) {
    loop({0, out_.size(1), span}, [&](const Value& first) { body(slice(first, span)); });
  };
  if (!weight_) return for_spans([&](const Slice& own) { out_[{rows, own}].store(fetch(own)); });

  const auto add_squares = [&](Value total, const Value& values, double factor) {
    for (const Value& each :
         split(factor == 1 ? values.as(f32) : values.as(f32) * factor, parts, 1))
      total = fma(each, each, total);
    return total;
  };
  const Value zero = full(f32, {1, part}, 0);
  const auto finish = [&](const Slice& own, const Value& values, const Value& weights,
                          const Value& factor) {
    out_[{rows, own}].store((values.as(f32) * factor * weights.as(f32)).as(out_.dtype()));
  };
  if (width && *width <= span) {
    const Slice all = slice(0, span);
    // Loaded first, they take no time of their own, but do take registers.
    const bool has_room = 2 * parts <= fitting;
    const Value early = has_room ? (*weight_)[all].load() : Value();
    const Value values = fetch(all);
    const Value weights = has_room ? early : (*weight_)[all].load();
    const auto squares = [&](double factor) { return sum(add_squares(zero, values, factor)); };
    return finish(all, values, weights, inverse_root(squares(1), squares));
  }
  // A wider row waits in the output.
  const auto squares_of = [&](double factor, const Totals& values) {
    const Var total(zero);
    for_spans(
        [&](const Slice& own) { total.store(add_squares(total.load(), values(own), factor)); });
    return sum(total.load());
  };
  const auto saved = [&](const Slice& own) { return out_[{rows, own}].load(); };
  const Value squares = squares_of(1, [&](const Slice& own) {
    const Value values = fetch(own);
    out_[{rows, own}].store(values);
    return values;
  });
  const Value factor = inverse_root(squares, [&](double by) { return squares_of(by, saved); });
  for_spans([&](const Slice& own) { finish(own, saved(own), (*weight_)[own].load(), factor); });
}

}  // namespace inlay::detail
