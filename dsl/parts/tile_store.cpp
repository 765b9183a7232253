#include "inlay/dsl/parts/tile_store.h"

#include <fmt/format.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/control.h"
#include "inlay/dsl/debug.h"
#include "inlay/dsl/indexed.h"
#include "inlay/dsl/math.h"

namespace inlay::parts {
namespace {

void require_multiple(const TileStart& start, int64_t unit) {
  if (start.multiple_of % unit == 0) return;
  device_assert((start.first >= 0) & (start.first % unit == 0),
                fmt::format("a tile that is moved or deferred starts at a multiple of {}", unit));
}

TileStart moved_inside(const TileStart& start, int64_t size, const Value& length, int64_t subtile) {
  require_multiple(start, subtile);
  const Value& first = start.first;
  const Value last = max(ceil_div(length, subtile) - size / subtile, 0) * subtile;
  return {min(first, last), max(first - last, 0), subtile};
}

TileStart shifted(const TileStart& start, const Value& offset) {
  return {start.first + offset,
          start.repeated ? std::optional(*start.repeated - offset) : std::nullopt};
}

}  // namespace

Value rounded(const Value& value, DType dtype) {
  if (is_float(dtype) || value.dtype() == dtype) return value.as(dtype);
  if (is_float(value.dtype())) return rint(value).as(dtype);
  const int bits = std::min(bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0), 63);
  const int64_t most = INT64_MAX >> (63 - bits);
  const Value wide = value.dtype() == u64 ? min(value, most).as(i64) : value.as(i64);
  return min(max(wide, is_signed_integer(dtype) ? -most - 1 : 0), most).as(dtype);
}

void TileStore::DeferredStart::store(const TileStart& start) const {
  first.store((start.first / unit).as(i32));
  if (repeated) repeated->store(start.repeated ? Term(start.repeated->as(i32)) : Term(0));
}

TileStart TileStore::DeferredStart::load() const {
  return {max(first.load(), 0).as(i64) * unit,
          repeated ? std::optional(repeated->load()) : std::nullopt};
}

TileStore::TileStore(Scope& scope, const Tiling& tiling, const TileStoreOptions& options,
                     Epilogue::Body epilogue, Here here)
    : tiling_(tiling), options_(options), epilogue_(std::move(epilogue)) {
  const detail::CalledFrom caller(here);
  const int64_t rows = options.subtile_m;
  const int64_t columns = options.subtile_n;
  if (rows < 1 || columns < 1 || tiling.m % rows != 0 || out_n() % columns != 0) {
    fail_recording(fmt::format("a subtile of {} x {} does not divide a consumer's {} x {} results",
                               rows, columns, tiling.m, out_n()));
  }
  if (tiling.gated && !epilogue_)
    fail_recording("a gated tile needs an epilogue to join its halves");
  staging_ = scope.shared(
      "out staging", options.dtype, {storers(), buffers(), rows, columns},
      {.swizzle = find_swizzle(columns * bit_width(options.dtype), "a subtile", here)});
  if (options.out_rows && options.moves_rows)
    fail_recording("rows that are scattered cannot be moved");
  if (!options.deferred_to) return;
  const Value zero = constant(i32, 0);
  const auto start = [&](bool moves, int64_t subtile, int64_t tile) {
    return moves ? DeferredStart{subtile, Var(zero), Var(zero)} : DeferredStart{tile, Var(zero)};
  };
  deferred_ = {{},
               start(options.moves_rows, rows, tiling.m),
               start(options.moves_columns, columns, out_n()),
               Var(constant(i32, subtiles()))};
  for (int64_t subtile = 0; subtile < subtiles(); ++subtile)
    deferred_->subtiles.emplace_back(full(options.dtype, {rows, columns}, 0));
  scope.on_exit([*this] { on_warpgroups({.count = storers()}, [&] { flush(); }); });
}

TileCorner TileStore::move_inside(const TileCorner& corner, const Ref& out) const {
  const int64_t width = tiling_.cta_n() / tiling_.halves();
  if (options_.moves_rows && corner.end_row) fail_recording("a group's rows cannot be moved");
  return {options_.moves_rows
              ? moved_inside(corner.row, tiling_.cta_m(), out.size(0), options_.subtile_m)
              : corner.row,
          options_.moves_columns
              ? moved_inside(corner.column, width, out.size(1), options_.subtile_n)
              : corner.column,
          corner.group, corner.end_row};
}

void TileStore::write(const Ref& accumulator, const Ref& out, const TileCorner& corner,
                      Here here) const {
  const detail::CalledFrom caller(here);
  tiling_.require_accumulator(accumulator);
  if (out.dtype() != options_.dtype) {
    fail_recording(fmt::format("the output is {}, and TileStoreOptions::dtype is {}",
                               to_string(out.dtype()), to_string(options_.dtype)));
  }
  const TileCorner own = own_corner(corner);
  if (deferred_) {
    if (corner.end_row) fail_recording("a group's tile cannot be deferred");
    if (handle_of(out).index != handle_of(*options_.deferred_to).index)
      fail_recording("a TileStore that defers takes only the Ref in `deferred_to`");
    require_multiple(corner.row, deferred_->row.unit);
    require_multiple(corner.column, deferred_->column.unit);
    flush();
    for (int64_t subtile = 0; subtile < subtiles(); ++subtile)
      deferred_->subtiles[subtile].store(result(accumulator, subtile, target_of(out), own));
    deferred_->row.store(own.row);
    deferred_->column.store(own.column);
    return deferred_->next.store(0);
  }
  for_each_staged(accumulator, target_of(out), own,
                  [&](int64_t subtile, const Ref& staged) { send(subtile, staged, out, own); });
}

void TileStore::hand_over(const Ref& accumulator, const Value& rows, const Value& columns,
                          const TileCorner& corner, const Sink& sink, Here here) const {
  const detail::CalledFrom caller(here);
  tiling_.require_accumulator(accumulator);
  if (deferred_ || corner.row.repeated || corner.column.repeated)
    fail_recording("a tile that is handed over is neither moved nor deferred");
  for_each_staged(
      accumulator, {rows, columns}, own_corner(corner), [&](int64_t subtile, const Ref& staged) {
        const auto [i, j] = offset_of(subtile);
        sink(staged, tiling_.own_row() + i, tiling_.own_column() / tiling_.halves() + j);
      });
}

void TileStore::for_each_staged(const Ref& accumulator, const Target& target,
                                const TileCorner& corner,
                                const std::function<void(int64_t, const Ref&)>& take) const {
  // An epilogue's loads would otherwise each wait behind the barriers of the subtile before.
  Values results;
  for (int64_t subtile = 0; epilogue_ && subtile < subtiles(); ++subtile)
    results.push_back(result(accumulator, subtile, target, corner));
  for (int64_t subtile = 0; subtile < subtiles(); ++subtile) {
    const auto value = [&] {
      return epilogue_ ? results[subtile] : result(accumulator, subtile, target, corner);
    };
    take(subtile, stage(subtile, value));
  }
}

void TileStore::store_next() const {
  if (deferred_) when(deferred_->next.load() < subtiles(), [&] { send_deferred(); });
}

void TileStore::flush() const {
  loop({deferred_->next.load(), subtiles()}, [&](const Value&) { send_deferred(); });
}

std::array<int64_t, 2> TileStore::offset_of(int64_t subtile) const {
  const int64_t across = out_n() / options_.subtile_n;
  return {subtile / across * options_.subtile_m, subtile % across * options_.subtile_n};
}

// A subtile that is repeated goes one tile further, which is past the edge.
std::array<Slice, 2> TileStore::place_of(int64_t subtile, const TileCorner& corner) const {
  const auto place = [](const TileStart& start, int64_t offset, int64_t tile) {
    const Value first = start.first + offset;
    return start.repeated ? select(offset < *start.repeated, first + tile, first) : first;
  };
  const auto [i, j] = offset_of(subtile);
  return {slice(place(corner.row, i, tiling_.cta_m()), options_.subtile_m),
          slice(place(corner.column, j, tiling_.cta_n() / tiling_.halves()), options_.subtile_n)};
}

TileCorner TileStore::own_corner(const TileCorner& corner) const {
  return {shifted(corner.row, tiling_.own_row()),
          shifted(corner.column, tiling_.own_column() / tiling_.halves()), corner.group,
          corner.end_row};
}

TileStore::Target TileStore::target_of(const Ref& out) const {
  const bool is_in_place =
      !options_.out_rows && !detail::Builder(Here::current()).is_view(handle_of(out));
  return {options_.out_rows.value_or(out).size(0), out.size(1),
          is_in_place ? std::optional(out) : std::nullopt};
}

Value TileStore::result(const Ref& accumulator, int64_t subtile, const Target& target,
                        const TileCorner& corner) const {
  const auto [i, j] = offset_of(subtile);
  const Slice rows = slice(i, options_.subtile_m);
  const auto load = [&](int64_t first_column) {
    const Slice columns = slice(first_column, options_.subtile_n);
    return tiling_.swap_operands ? transpose(accumulator[{columns, rows}].load())
                                 : accumulator[{rows, columns}].load();
  };
  if (!epilogue_) return rounded(load(j), options_.dtype);
  const auto [out_rows, out_columns] = place_of(subtile, corner);
  const Value columns_left = target.columns - out_columns.start;
  const bool has_whole_tiles =
      (target.columns % (tiling_.cta_n() / tiling_.halves())).as_constant() == 0;
  // An epilogue that adds up its subtiles must count none twice, and none of a gated b's other
  // half.
  const auto own = [&](int64_t first_column) {
    Value part = load(first_column);
    if (corner.row.repeated) part = select(i < *corner.row.repeated, 0, part);
    if (corner.end_row) {
      const Value rows_left = clamp(*corner.end_row - out_rows.start, 0, options_.subtile_m);
      part = select(iota({options_.subtile_m, 1}, 0) < rows_left.as(i32), part, 0);
    }
    if (tiling_.gated && !has_whole_tiles)
      return select(iota(part.shape(), 1) < columns_left.as(i32), part, 0);
    return corner.column.repeated ? select(j < *corner.column.repeated, 0, part) : part;
  };
  const OutputPiece given(own(j), tiling_.gated ? std::optional(own(out_n() + j)) : std::nullopt,
                          out_rows, out_columns, target.in_place, corner.group, corner.end_row);
  const auto apply = [&] { return rounded(epilogue_(given), options_.dtype); };
  if (!options_.skips_outside) return apply();
  const Var value(full(options_.dtype, given.sums.shape(), 0));
  when((columns_left > 0) & (out_rows.start < corner.end_row.value_or(target.rows)),
       [&] { value.store(apply()); });
  return value.load();
}

Ref TileStore::stage(int64_t subtile, const std::function<Value()>& value) const {
  const Ref buffer =
      staging_[{storers() > 1 ? Value(tiling_.warpgroup) : constant(i64, 0), subtile % buffers()}];
  // After an odd number of subtiles, the last tile ended on the buffer that this one starts on.
  const bool follows_itself = subtile == 0 && subtiles() % 2 == 1;
  wait_smem_to_gmem_reads(follows_itself ? 0 : 1);
  buffer.store(value());
  return buffer;
}

void TileStore::send(int64_t subtile, const Ref& staged, const Ref& out,
                     const TileCorner& corner) const {
  const auto [rows, columns] = place_of(subtile, corner);
  if (options_.out_rows) {
    const Value end = corner.end_row.value_or(options_.out_rows->size(0));
    const Value places = (*options_.out_rows)[slice(0, end)][rows].load({.fill = -1});
    return Elements(out[{whole, columns}], {places}).store(staged.load(), {options_.cache});
  }
  const Ref own = corner.end_row ? out[slice(0, *corner.end_row)] : out;
  copy_smem_to_gmem(staged, own[{rows, columns}], {.cache = options_.cache});
}

void TileStore::send_deferred() const {
  const Value next = deferred_->next.load();
  const TileCorner corner{deferred_->row.load(), deferred_->column.load()};
  for (int64_t subtile = 0; subtile < subtiles(); ++subtile) {
    const auto store = [&] {
      send(subtile, stage(subtile, [&] { return deferred_->subtiles[subtile].load(); }),
           *options_.deferred_to, corner);
    };
    when(next == subtile, [&] { named_scope("deferred store", store); });
  }
  deferred_->next.store(next + 1);
}

}  // namespace inlay::parts
