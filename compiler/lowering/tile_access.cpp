#include "inlay/compiler/lowering/tile_access.h"

#include <numeric>

namespace inlay::ir {
namespace {

constexpr int64_t max_access_bytes = 16;

std::string space_of(const AccessedView& accessed) {
  return stringifySpace(ref_type(accessed.ref).getSpace()).str();
}

// How a tile is cut into instructions.
class Transfer {
 public:
  enum class Limit : uint8_t { element, vector, matrix };

  Transfer(Emitter& b, const AccessedView& accessed, Type type, Limit limit)
      : b_(b),
        space_(space_of(accessed)),
        element_(getElementTypeOrSelf(type)),
        element_bytes_(storage_bits(element_) / 8),
        run_(limit == Limit::element ? 1 : aligned_run(accessed, b.facts)),
        uses_matrices_(limit == Limit::matrix && fits_matrices(accessed, tile_of(type))),
        holder_(b, addressed_tile(tile_of(type))),
        addresses_(b, accessed, holder_) {
    const int64_t held = tile_of(type).layout.run_length(std::ssize(holder_.tile().shape) - 1);
    run_ = uses_matrices_ ? 8 : std::gcd(std::gcd(run_, held), max_access_bytes / element_bytes_);
  }

  /// Elements an instruction.
  int64_t run() const { return run_; }

  SmallVector<Value> load() {
    SmallVector<Value> elements;
    while (std::ssize(elements) < holder_.count()) {
      const int64_t words = words_at(std::ssize(elements));
      const Addresses::Place place = place_of(std::ssize(elements));
      const SmallVector<Type> types(words, b_.word_type(word_bits()));
      const std::string text = fmt::format("{} {}, [${}+{}];", instruction("ld", words),
                                           word_list(0, words), words, place.offset);
      for (const Value word : b_.ptx_if(place.exists, text, place.address, types)) {
        llvm::append_range(elements, b_.from_word(word, element_, elements_per_word()));
      }
    }
    return elements;
  }

  /// `is_wanted` takes the first register of an instruction.
  void store(ArrayRef<Value> elements, function_ref<Value(int64_t)> is_wanted) {
    const Value is_owner = holder_.is_owner();
    for (int64_t next = 0; next < holder_.count();) {
      const int64_t words = words_at(next);
      const Addresses::Place place = place_of(next);
      const Value writes = b_.bit_and(b_.bit_and(is_owner, is_wanted(next)), place.exists);
      SmallVector<Value> operands{place.address};
      for (int64_t word = 0; word < words; ++word, next += elements_per_word()) {
        operands.push_back(b_.to_word(elements.slice(next, elements_per_word())));
      }
      b_.ptx_if(writes,
                fmt::format("{} [$0+{}], {};", instruction("st", words), place.offset,
                            word_list(1, words)),
                operands);
    }
  }

 private:
  // ldmatrix and stmatrix move 8 x 8 matrices of 16-bit elements in the accumulator's layout.
  bool fits_matrices(const AccessedView& accessed, const layout::Tile& tile) const {
    return space_ == "shared" && element_bytes_ == 2 && run_ % 8 == 0 && accessed.indices.empty() &&
           tile.shape.size() == 2 && tile.shape[0] % 64 == 0 &&
           tile.layout == layout::RegisterLayout::accumulator(tile.shape[0], tile.shape[1]);
  }

  // For matrices, each lane addresses a row of eight elements rather than its own.
  layout::Tile addressed_tile(layout::Tile tile) const {
    if (uses_matrices_) tile.layout.lanes = {{16, 0, 1}, {2, 1, 8}};
    return tile;
  }

  // The whole warp takes part in a matrix instruction, and lanes past a narrow one are ignored.
  Addresses::Place place_of(int64_t number) {
    Addresses::Place place = addresses_.of_register(number);
    if (uses_matrices_) place.exists = b_.truth(true);
    return place;
  }

  int64_t words_at(int64_t number) const {
    const bool is_narrow =
        uses_matrices_ && holder_.offset(number)[1] + 16 > holder_.tile().shape[1];
    return is_narrow ? 2 : run_ / elements_per_word();
  }

  int64_t elements_per_word() const { return std::clamp<int64_t>(4 / element_bytes_, 1, run_); }
  int64_t word_bits() const { return elements_per_word() * element_bytes_ * 8; }

  std::string instruction(const char* direction, int64_t words) const {
    if (uses_matrices_)
      return fmt::format("{}matrix.sync.aligned.m8n8.x{}.shared.b16", direction, words);
    return fmt::format("{}.{}{}.b{}", direction, space_,
                       words > 1 ? fmt::format(".v{}", words) : "", word_bits());
  }

  static std::string word_list(int64_t first, int64_t words) {
    return words > 1 ? operand_list(first, words) : fmt::format("${}", first);
  }

  Emitter& b_;
  std::string space_;
  Type element_;
  int64_t element_bytes_;
  int64_t run_;
  bool uses_matrices_;
  Holder holder_;
  Addresses addresses_;
};

std::string atomic_operation(AtomicOp op) {
  const Type type = op.getType().getElementType();
  const int bits = storage_bits(type);
  if (op.getKind() == Update::exchange) return fmt::format("exch.b{}", bits);
  if (op.getKind() == Update::add) return type.isF32() ? "add.f32" : fmt::format("add.u{}", bits);
  return fmt::format("{}.{}{}", stringifyUpdate(op.getKind()).str(), op.getIsUnsigned() ? 'u' : 's',
                     bits);
}

}  // namespace

void emit_load(Emitter& b, const AccessedView& from, Value result) {
  b.define(result, Transfer(b, from, result.getType(), Transfer::Limit::matrix).load());
}

// A masked vector goes whole if all of it is wanted, and otherwise element by element.
void emit_store(Emitter& b, const AccessedView& to, Value value, Value mask) {
  const SmallVector<Value> elements = b.elements(value);
  Transfer wide(b, to, value.getType(), mask ? Transfer::Limit::vector : Transfer::Limit::matrix);
  if (!mask) return wide.store(elements, [&](int64_t) { return b.truth(true); });

  const SmallVector<Value> wanted = b.elements(mask);
  SmallVector<Value> is_whole(wanted.size() / wide.run(), b.truth(true));
  for (auto [number, flag] : llvm::enumerate(wanted)) {
    is_whole[number / wide.run()] = b.bit_and(flag, is_whole[number / wide.run()]);
  }
  wide.store(elements, [&](int64_t number) { return is_whole[number / wide.run()]; });
  if (wide.run() == 1) return;
  Transfer(b, to, value.getType(), Transfer::Limit::element).store(elements, [&](int64_t number) {
    return b.bit_and(wanted[number], b.negate(is_whole[number / wide.run()]));
  });
}

void emit_atomic(Emitter& b, const AccessedView& target, AtomicOp op) {
  const Holder holder(b, tile_of(op.getType()));
  Addresses addresses(b, target, holder);
  const Type type = op.getType().getElementType();
  const char* scope = b.kernel.axis_size(Level::rank) > 1 ? "sys" : "gpu";
  const SmallVector<Value> values = b.elements(op.getValue());
  const SmallVector<Value> wanted = b.elements(op.getMask());
  b.define(op, llvm::map_to_vector(llvm::seq(holder.count()), [&](int64_t number) {
             const Addresses::Place place = addresses.of_register(number);
             const std::string text =
                 fmt::format("atom.relaxed.{}.{}.{} $0, [$1+{}], $2;", scope, space_of(target),
                             atomic_operation(op), place.offset);
             return b
                 .ptx_if(b.bit_and(wanted[number], place.exists), text,
                         {place.address, values[number]}, type)
                 .front();
           }));
}

}  // namespace inlay::ir
