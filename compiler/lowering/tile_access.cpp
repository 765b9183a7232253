#include "inlay/compiler/lowering/tile_access.h"

#include <numeric>

#include "inlay/compiler/analysis/tiles.h"
#include "inlay/compiler/lowering/barriers.h"
#include "inlay/compiler/lowering/exchange.h"
#include "inlay/compiler/lowering/long_runs.h"

namespace inlay::ir {
namespace {

constexpr int64_t max_access_bits = 128;

// How a tile is cut into instructions.
class Transfer {
 public:
  enum class Limit : uint8_t { element, vector, matrix };

  Transfer(Emitter& b, const AccessedView& accessed, Type type, Limit limit)
      : b_(b),
        space_(space_of(accessed)),
        is_scattered_(!accessed.indices.empty()),
        element_(b.held_type(type)),
        element_bits_(storage_bits(element_)),
        run_(limit == Limit::element ? 1 : widest_run(accessed, b.facts)),
        matrix_columns_(limit == Limit::matrix ? find_matrix_columns(tile_of(type)) : std::nullopt),
        holder_(b, addressed_tile(tile_of(type))),
        addresses_(b, accessed, holder_) {
    if (space_ == "global" && accessed.cache != CachePolicy::normal)
      policy_ = b.cache_policy(accessed.cache);
    const int64_t held = tile_of(type).layout.run_length(std::ssize(holder_.tile().shape) - 1);
    run_ = matrix_columns_ ? 8 : std::gcd(std::gcd(run_, held), max_access_bits / element_bits_);
  }

  /// Elements an instruction.
  int64_t run() const { return run_; }

  SmallVector<Value> load() {
    SmallVector<Value> elements;
    while (std::ssize(elements) < holder_.count()) {
      const int64_t words = words_at(std::ssize(elements));
      const Addresses::Place place = place_of(std::ssize(elements));
      const SmallVector<Type> types(words, b_.word_type(word_bits()));
      SmallVector<Value> operands{place.address};
      const std::string text =
          fmt::format("{} {}, [${}+{}]{};", instruction("ld", words, prefetch_size()),
                      word_list(0, words), words, place.offset, add_policy(operands, words));
      for (Value word : b_.ptx_if(place.exists, text, operands, types)) {
        if (is_lone_nibble()) word = b_.shr(word, b_.resize(b_.mul(place.nibble, 4), 16));
        llvm::append_range(elements, b_.from_word(word, element_, elements_per_word()));
      }
    }
    return elements;
  }

  /// Makes its accesses strong ones, of this scope.
  void relax(std::string_view scope) { order_ = fmt::format(".relaxed.{}", scope); }
  /// Whether the instruction of a register has a place to access.
  Value exists(int64_t number) { return place_of(number / run_ * run_).exists; }
  bool has_copies() const { return !matchPattern(holder_.is_owner(), m_One()); }

  /// Starts to copy each run here. `source_of` takes the first register of a run. There is no cache
  /// hint, because ptxas 13.0 may make an illegal instruction of a `cp.async` that has one.
  void fetch(function_ref<Addresses::Place(int64_t)> source_of) {
    const int64_t bytes = run_ * element_bits_ / 8;
    const Value takes_part = b_.bit_and(holder_.is_owner(), b_.thread.is_in_step);
    for (int64_t number = 0; number < holder_.count(); number += run_) {
      const Addresses::Place from = source_of(number);
      const Addresses::Place to = place_of(number);
      b_.ptx_if(b_.bit_and(takes_part, to.exists),
                fmt::format("cp.async.{}.shared.global [$0+{}], [$1+{}], {}, $2;",
                            bytes == 16 ? "cg" : "ca", to.offset, from.offset, bytes),
                {to.address, from.address, b_.select(from.exists, b_.int32(bytes), 0)});
    }
  }

  /// From `source`, which has runs of the same length.
  void fetch(Transfer& source) {
    fetch([&](int64_t number) { return source.place_of(number); });
  }

  /// Makes the runs of both as short as the shorter ones. Returns their bits.
  int64_t match(Transfer& other) {
    run_ = other.run_ = std::min(run_, other.run_);
    return run_ * element_bits_;
  }

  /// `is_wanted` takes the first register of an instruction.
  void store(ArrayRef<Value> elements, function_ref<Value(int64_t)> is_wanted) {
    const Value is_owner = holder_.is_owner();
    for (int64_t next = 0; next < holder_.count();) {
      const int64_t words = words_at(next);
      const Addresses::Place place = place_of(next);
      const Value writes = b_.bit_and(b_.bit_and(is_owner, is_wanted(next)), place.exists);
      if (is_lone_nibble()) {
        store_nibble(elements[next++], place, writes);
        continue;
      }
      SmallVector<Value> operands{place.address};
      for (int64_t word = 0; word < words; ++word, next += elements_per_word()) {
        operands.push_back(b_.to_word(elements.slice(next, elements_per_word())));
      }
      const std::string text =
          fmt::format("{} [$0+{}], {}{};", instruction("st", words), place.offset,
                      word_list(1, words), add_policy(operands, 0));
      b_.ptx_if(writes, text, operands);
    }
  }

 private:
  bool is_lone_nibble() const { return run_ * element_bits_ < 8; }

  // Returns the text that names it.
  std::string add_policy(SmallVector<Value>& operands, int64_t results) const {
    if (!policy_) return {};
    operands.push_back(policy_);
    return fmt::format(", ${}", results + std::ssize(operands) - 1);
  }

  // The byte's other half may be another thread's, so atomics change the word around it. Clearing
  // and then setting would mix two values that are scattered to one element.
  void store_nibble(Value nibble, const Addresses::Place& place, Value writes) {
    const Value address = b_.add(place.address, place.offset);
    const Value word = b_.bit_and(address, -4);
    const Value shift =
        b_.add(b_.mul(b_.bit_and(b_.resize(address, 32), 3), 8), b_.mul(place.nibble, 4));
    const Value others = b_.bit_xor(b_.shl(b_.int32(0xF), shift), -1);
    const Value bits = b_.shl(b_.resize(nibble, 32), shift);
    const std::string where = fmt::format("relaxed.{}.{}", atomic_scope(b_), space_);
    if (!is_scattered_) {
      b_.ptx_if(writes, fmt::format("red.{}.and.b32 [$0], $1;", where), {word, others});
      b_.ptx_if(writes, fmt::format("red.{}.or.b32 [$0], $1;", where), {word, bits});
      return;
    }
    b_.ptx(swap_loop(where, 32, /*first=*/0, "", "and.b32 next, guess, $2; or.b32 next, next, $3;"),
           {word, writes, others, bits});
  }

  // ldmatrix and stmatrix move 8 x 8 matrices of 16-bit elements in the accumulator's layout, or
  // in its transposition. This is the tile's dimension that has the accumulator's columns.
  std::optional<int64_t> find_matrix_columns(const layout::Tile& tile) const {
    if (space_ != "shared" || element_bits_ != 16 || run_ % 8 != 0 || is_scattered_ ||
        tile.shape.size() != 2) {
      return std::nullopt;
    }
    for (const int64_t columns : {1, 0}) {
      if (tile.shape[1 - columns] % 64 != 0 || tile.shape[columns] % 8 != 0) continue;
      const auto accumulator = layout::RegisterLayout::accumulator(
          tile.shape[1 - columns], tile.shape[columns], b_.team.width);
      if (tile.layout == layout::project(accumulator, std::array{1 - columns, columns}))
        return columns;
    }
    return std::nullopt;
  }

  // For matrices, each lane addresses a row of eight elements rather than its own.
  layout::Tile addressed_tile(layout::Tile tile) const {
    if (matrix_columns_ == 1) tile.layout.lanes = {{16, 0, 1}, {2, 1, 8}};
    if (matrix_columns_ == 0) tile.layout.lanes = {{8, 0, 1}, {2, 1, 8}, {2, 0, 8}};
    return tile;
  }

  // The whole warp takes part in a matrix instruction, and lanes past a narrow one are ignored.
  Addresses::Place place_of(int64_t number) {
    Addresses::Place place = addresses_.of_register(number);
    if (matrix_columns_) place.exists = b_.truth(true);
    return place;
  }

  int64_t words_at(int64_t number) const {
    const bool is_narrow = matrix_columns_ && holder_.offset(number)[*matrix_columns_] + 16 >
                                                  holder_.tile().shape[*matrix_columns_];
    return is_narrow ? 2 : run_ / elements_per_word();
  }

  int64_t elements_per_word() const { return std::clamp<int64_t>(32 / element_bits_, 1, run_); }
  int64_t word_bits() const { return std::max<int64_t>(elements_per_word() * element_bits_, 8); }

  // Where a warp takes only a piece of each row, the L2 cache is asked for what its neighbours
  // will.
  const char* prefetch_size() const {
    const layout::Tile& tile = holder_.tile();
    const layout::Digit lanes = tile.layout.lanes.front();
    const int64_t row_bits = tile.shape.back() * element_bits_;
    const bool is_piece = lanes.dim == std::ssize(tile.shape) - 1 && lanes.stride == run_ &&
                          run_ > 1 && lanes.extent * run_ * element_bits_ < 1024 &&
                          row_bits >= 1024;
    if (space_ != "global" || !is_piece || !b_.kernel.getWidth()) return "";
    return row_bits >= 2048 ? ".L2::256B" : ".L2::128B";
  }

  std::string instruction(const char* direction, int64_t words, const char* hint = "") const {
    if (matrix_columns_) {
      return fmt::format("{}matrix.sync.aligned.m8n8.x{}{}.shared.b16", direction, words,
                         matrix_columns_ == 0 ? ".trans" : "");
    }
    return fmt::format("{}{}.{}{}{}{}.b{}", direction, order_, space_,
                       policy_ ? ".L2::cache_hint" : "", hint,
                       words > 1 ? fmt::format(".v{}", words) : "", word_bits());
  }

  static std::string word_list(int64_t first, int64_t words) {
    return words > 1 ? operand_list(first, words) : fmt::format("${}", first);
  }

  Emitter& b_;
  std::string space_;
  std::string order_;
  bool is_scattered_;
  Type element_;
  int64_t element_bits_;
  int64_t run_;
  std::optional<int64_t> matrix_columns_;
  Holder holder_;
  Addresses addresses_;
  Value policy_;  // Null without a cache hint.
};

// A row that does not exist gets an address with the highest bit set, which no row has.
void fetch_rows(Emitter& b, const AccessedView& from, GatherInOp op) {
  const layout::RowGather gather = *op.row_gather();
  const Holder picker(b, tile_of(from.indices.front().getType()));
  Addresses rows(b, from, picker);
  const auto starts = llvm::map_to_vector(llvm::seq(picker.count()), [&](int64_t number) {
    const Addresses::Place row = rows.of_row(number);
    return b.select(row.exists, b.add(row.address, row.offset), INT64_MIN);
  });

  const RefType shared = op.getTarget().getType();
  const Type type = RankedTensorType::get(shared.getShape(), shared.getElementType(),
                                          LayoutAttr::get(b.getContext(), gather.elements()));
  const Holder holder(b, tile_of(type));
  const int64_t bytes = storage_bits(shared.getElementType()) / 8;
  const int64_t registers_of_pass = holder.count() / gather.passes;
  Value start;
  Transfer(b, {op.getTarget()}, type, Transfer::Limit::vector).fetch([&](int64_t number) {
    if (const int64_t pass = number / registers_of_pass; number % registers_of_pass == 0) {
      start = shuffle(b, starts[pass / gather.lanes_of_row], "idx",
                      b.int32(pass % gather.lanes_of_row), gather.lanes_of_row);
    }
    const int64_t column = holder.offset(number).back();
    return Addresses::Place{b.add(start, b.resize(b.mul(holder.first(1), bytes), 64)),
                            column * bytes,
                            b.bit_and(b.ge(start, 0), rows.has_column(holder.first(1), column))};
  });
}

// Returns whether the copy is still under way.
bool fetch_elements(Emitter& b, const AccessedView& from, GatherInOp op) {
  const RefType shared = op.getTarget().getType();
  Type type = shared.getElementType();
  if (!from.indices.empty()) {
    type = cast<RankedTensorType>(from.indices.front().getType()).clone(type);
  } else if (shared.rank() > 0) {
    const int64_t run =
        std::min({aligned_run(from.ref, b.facts), aligned_run(op.getTarget(), b.facts),
                  max_access_bits / storage_bits(type)});
    const auto runs = layout::RegisterLayout::in_runs(shared.getShape(), run, b.team.width);
    type = RankedTensorType::get(shared.getShape(), type, LayoutAttr::get(b.getContext(), runs));
  }
  Transfer source(b, from, type, Transfer::Limit::vector);
  Transfer target(b, {op.getTarget()}, type, Transfer::Limit::vector);
  const bool is_async = source.match(target) >= 32;
  is_async ? target.fetch(source)
           : target.store(source.load(), [&](int64_t) { return b.truth(true); });
  return is_async;
}

}  // namespace

std::string space_of(const AccessedView& accessed) {
  return View(accessed.ref).block ? "shared::cluster"
                                  : stringifySpace(ref_type(accessed.ref).getSpace()).str();
}

int64_t widest_run(const AccessedView& accessed, Facts& facts) {
  const bool is_row_picked = std::ssize(accessed.indices) == ref_type(accessed.ref).rank();
  return is_row_picked ? 1 : aligned_run(accessed.ref, facts);
}

void emit_load(Emitter& b, const AccessedView& from, Value result) {
  const auto load = [&](Type type) {
    return Transfer(b, from, type, Transfer::Limit::matrix).load();
  };
  if (!is_tile(result) || !from.indices.empty()) return b.define(result, load(result.getType()));
  // A thread may hold a longer run than its consecutive registers do.
  const layout::Tile tile = tile_of(result.getType());
  const int64_t last = std::ssize(tile.shape) - 1;
  const layout::Tile in_runs{tile.shape, tile.layout.with_runs_along(last)};
  const int64_t run = tile.layout.run_length(last);
  if (run == 1 || in_runs.layout.run_length(last) <= run)
    return b.define(result, load(result.getType()));
  const Type type = cast<RankedTensorType>(result.getType())
                        .cloneWithEncoding(LayoutAttr::get(b.getContext(), in_runs.layout));
  b.define(result, convert_layout(b, load(type), in_runs, tile, {}));
}

void emit_fetch(Emitter& b, const AccessedView& from, GatherInOp op) {
  if (op.row_gather()) {
    fetch_rows(b, from, op);
  } else if (!fetch_elements(b, from, op)) {
    return;
  }
  b.ptx_if(b.thread.is_in_step, "cp.async.mbarrier.arrive.shared::cta.b64 [$0];",
           b.shared_address(op.getBarrier()));
}

// A masked vector goes whole if all of it is wanted, and otherwise element by element.
void emit_store(Emitter& b, const AccessedView& target, Value value, Value mask) {
  AccessedView to = target;
  Type type = value.getType();
  SmallVector<Value> elements = b.elements(value);
  SmallVector<Value> wanted = mask ? b.elements(mask) : SmallVector<Value>();
  std::optional<LongRuns> runs;
  if (ref_type(to.ref).getSpace() == Space::global && (!mask || repeats_along_last(mask, 1)))
    runs = lengthen_runs(b, value, widest_run(to, b.facts));
  if (runs) {
    type = runs->type;
    elements = runs->elements;
    to.pickers = runs->same_rows;
    if (mask) wanted = llvm::map_to_vector(to.pickers, [&](int64_t at) { return wanted[at]; });
  }
  Transfer wide(b, to, type, mask ? Transfer::Limit::vector : Transfer::Limit::matrix);
  if (!mask) return wide.store(elements, [&](int64_t) { return b.truth(true); });
  if (repeats_along_last(mask, 1))
    return wide.store(elements, [&](int64_t number) { return wanted[number]; });

  SmallVector<Value> is_whole(wanted.size() / wide.run(), b.truth(true));
  for (auto [number, flag] : llvm::enumerate(wanted)) {
    is_whole[number / wide.run()] = b.bit_and(flag, is_whole[number / wide.run()]);
  }
  wide.store(elements, [&](int64_t number) { return is_whole[number / wide.run()]; });
  if (wide.run() == 1) return;
  Transfer(b, to, type, Transfer::Limit::element).store(elements, [&](int64_t number) {
    return b.bit_and(wanted[number], b.negate(is_whole[number / wide.run()]));
  });
}

// An element travels inverted, so zero means that none has come. The one value that would be zero
// is a NaN, and becomes another.
void emit_send(Emitter& b, const AccessedView& to, Value value) {
  const Type type = b.held_type(value.getType());
  const auto elements = llvm::map_to_vector(b.elements(value), [&](Value element) {
    const Value bits = b.bit_xor(b.pack(element), -1);
    return b.unpack(b.select(b.ne(bits, 0), bits, 1), type).front();
  });
  Transfer transfer(b, to, value.getType(), Transfer::Limit::vector);
  transfer.relax(b.scope());
  transfer.store(elements, [&](int64_t) { return b.truth(true); });
}

void emit_receive(Emitter& b, DeviceChecks& checks, const AccessedView& from, Value result) {
  const Type type = b.held_type(result.getType());
  const Value zero = b.constant(b.getIntegerType(storage_bits(type)), 0);
  const auto slots = llvm::map_to_vector(llvm::seq(elements_per_thread(result.getType())),
                                         [&](int64_t) { return b.create_slot(zero.getType()); });
  checks.spin({inlay::detail::FaultKind::message_deadline, b.int32(0), b.int64(0)}, [&] {
    Transfer look(b, from, result.getType(), Transfer::Limit::vector);
    look.relax(b.scope());
    Value has_all = b.truth(true);
    for (auto [number, element] : llvm::enumerate(look.load())) {
      const Value bits = b.pack(element);
      const Value is_due = look.exists(static_cast<int64_t>(number));
      b.store_slot(slots[number], bits);
      has_all = b.bit_and(has_all, b.bit_or(b.ne(bits, 0), b.negate(is_due)));
    }
    return DeviceChecks::Poll{b.ptx_value("vote.sync.all.pred $0, $1, -1;", has_all, b.getI1Type()),
                              b.int32(0)};
  });
  // A weak store, so that the checker sees a sender that does not wait for it.
  Transfer emptying(b, from, result.getType(), Transfer::Limit::vector);
  if (emptying.has_copies()) sync_warpgroup(b);
  emptying.store(SmallVector<Value>(slots.size(), b.unpack(zero, type).front()),
                 [&](int64_t) { return b.truth(true); });
  b.define(result, llvm::map_to_vector(slots, [&](Value slot) {
             const Value bits = b.load_slot(slot);
             return b.unpack(b.select(b.ne(bits, 0), b.bit_xor(bits, -1), 0), type).front();
           }));
}

// One request for each sector, which is what the L2 cache fetches.
void emit_prefetch(Emitter& b, Value ref) {
  constexpr int64_t sector_bits = 256;
  layout::Tile tile = layout::Tile::scalar();
  const RefType type = ref_type(ref);
  if (llvm::is_contained(type.getShape(), 0)) return;
  if (type.rank() > 0) {
    const View view(ref);
    const bool is_dense = constant_of(view.root_strides[view.root_dims.back()]) == 1;
    const int64_t step = is_dense ? sector_bits / storage_bits(type.getElementType()) : 1;
    tile.shape = type.getShape();
    tile.shape.back() = llvm::divideCeilSigned(tile.shape.back(), step);
    tile.layout = layout::RegisterLayout::in_runs(tile.shape, 1, b.team.width);
    tile.shape = type.getShape();
    for (layout::Digit& digit :
         llvm::concat<layout::Digit>(tile.layout.registers, tile.layout.lanes, tile.layout.warps))
      digit.stride *= digit.dim == type.rank() - 1 ? step : 1;
  }
  const Holder holder(b, tile);
  Addresses addresses(b, {ref}, holder);
  for (const int64_t number : llvm::seq(holder.count())) {
    const Addresses::Place place = addresses.of_register(number);
    b.ptx_if(b.bit_and(holder.is_owner(), place.exists),
             fmt::format("prefetch.global.L2 [$0+{}];", place.offset), place.address);
  }
}

}  // namespace inlay::ir
