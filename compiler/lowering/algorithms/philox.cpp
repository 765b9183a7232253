// Philox4x32-10, of Salmon, Moraes, Dror and Shaw. It makes four words at once, so neighbouring
// elements that are known to have one counter share the work.
#include <numeric>

#include "inlay/compiler/analysis/tiles.h"
#include "inlay/compiler/lowering/ops.h"

namespace inlay::ir {
namespace {

constexpr int64_t words_of_block = 4;

// How a tile of integers goes on within each four neighbours along its last dimension.
class Quads {
 public:
  struct Pattern {
    bool repeats = false;
    bool counts = false;  // Up by one, from a multiple of four.
    int64_t divisor = 1;  // Of four, and of every element.
  };

  explicit Quads(Facts& facts) : facts_(facts) {}

  Pattern of(Value tile, int depth = 32) {
    if (const auto found = known_.find(tile); found != known_.end()) return found->second;
    const Pattern pattern = depth > 0 && tile.getDefiningOp() != nullptr
                                ? derive(tile.getDefiningOp(), depth - 1)
                                : Pattern();
    return known_[tile] = pattern;
  }

 private:
  static bool is_multiple(int64_t number) { return number % words_of_block == 0; }

  Pattern derive_move(RearrangeOp move, int depth) {
    const Pattern source = of(move.getSource(), depth);
    const ArrayRef<int64_t> strides = move.getStrides();
    const bool keeps_quads = strides.back() == 1 && is_multiple(move.getOffsetAttr().getInt()) &&
                             is_multiple(move.getSource().getType().getShape().back()) &&
                             llvm::all_of(strides.drop_back(), is_multiple);
    return keeps_quads ? source
                       : Pattern{.repeats = strides.back() == 0, .divisor = source.divisor};
  }

  Pattern derive(Operation* op, int depth) {
    if (auto splat = dyn_cast<SplatOp>(op))
      return {.repeats = true,
              .divisor = std::gcd(facts_.of(splat.getScalar()).divisor, words_of_block)};
    if (auto iota = dyn_cast<IotaOp>(op)) {
      const bool is_last = iota.getDim() + 1 == iota.getType().getShape().size();
      return {.repeats = !is_last, .counts = is_last};
    }
    if (auto move = dyn_cast<RearrangeOp>(op)) return derive_move(move, depth);
    if (!is_elementwise(op) || isa<InlinePtxOp>(op) || !llvm::all_of(op->getOperands(), is_tile))
      return {};
    const auto inputs =
        llvm::map_to_vector(op->getOperands(), [&](Value tile) { return of(tile, depth); });
    const auto is_integer = [](Type type) { return !getElementTypeOrSelf(type).isInteger(1); };
    if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op) &&
        is_integer(op->getResult(0).getType()))
      return inputs[0];
    Pattern pattern{.repeats = llvm::all_of(inputs, std::mem_fn(&Pattern::repeats))};
    const auto is_moved = [&](int at) {
      return inputs[at].counts && inputs[1 - at].repeats && is_multiple(inputs[1 - at].divisor);
    };
    if (isa<arith::AddIOp, arith::SubIOp>(op)) {
      pattern.counts = is_moved(0) || (isa<arith::AddIOp>(op) && is_moved(1));
      pattern.divisor = std::gcd(inputs[0].divisor, inputs[1].divisor);
    } else if (isa<arith::MulIOp>(op)) {
      pattern.divisor = std::gcd(inputs[0].divisor * inputs[1].divisor, words_of_block);
    } else if (isa<arith::ShRUIOp>(op)) {
      auto amount = op->getOperand(1).getDefiningOp<SplatOp>();
      pattern.repeats |= inputs[0].counts && amount && constant_of(amount.getScalar()) >= 2;
    }
    return pattern;
  }

  Facts& facts_;
  DenseMap<Value, Pattern> known_;
};

SmallVector<Value> halves_of(Emitter& b, Value wide) {
  return {b.resize(wide, 32), b.resize(b.shr(wide, 32), 32)};
}

SmallVector<Value> philox_block(Emitter& b, Value wide_key, Value high, Value low) {
  constexpr int rounds = 10;
  constexpr std::array<int64_t, 2> multipliers{0xD251'1F53, 0xCD9E'8D57};
  constexpr std::array<int64_t, 2> key_steps{0x9E37'79B9, 0xBB67'AE85};
  SmallVector<Value> key = halves_of(b, wide_key);
  SmallVector<Value> words = halves_of(b, low);
  words.append(halves_of(b, high));
  for (int round = 0; round < rounds; ++round) {
    SmallVector<Value> next;
    for (const int half : {0, 1}) {
      const Value wide = b.pure_ptx(fmt::format("mul.wide.u32 $0, $1, {};", multipliers[1 - half]),
                                    words[2 - 2 * half], b.getI64Type());
      const SmallVector<Value> product = halves_of(b, wide);
      next.append({b.bit_xor(b.bit_xor(product[1], words[2 * half + 1]), key[half]), product[0]});
      key[half] = b.add(key[half], key_steps[half]);
    }
    words = next;
  }
  return words;
}

Value pick_word(Emitter& b, ArrayRef<Value> block, Value which) {
  const auto has = [&](int64_t bit) { return b.ne(b.bit_and(which, bit), 0); };
  const Value of_first = b.select(has(1), block[1], block[0]);
  const Value of_second = b.select(has(1), block[3], block[2]);
  return b.select(has(2), of_second, of_first);
}

}  // namespace

void lower(Emitter& b, PhiloxOp op) {
  const layout::Tile tile = tile_of(op.getType());
  Quads quads(b.facts);
  const bool shares = tile.shape.back() % words_of_block == 0 &&
                      llvm::all_of(op->getOperands().drop_back(),
                                   [&](Value input) { return quads.of(input).repeats; });
  const int64_t run =
      shares ? std::gcd(tile.layout.run_length(std::ssize(tile.shape) - 1), words_of_block) : 1;
  const bool takes_all_in_turn = run == words_of_block && quads.of(op.getWord()).counts;
  SmallVector<Value> words;
  for (int64_t first = 0; first < elements_per_thread(op.getType()); first += run) {
    const SmallVector<Value> block =
        philox_block(b, b.element(op.getKey(), first), b.element(op.getHigh(), first),
                     b.element(op.getLow(), first));
    for (const int64_t at : llvm::seq(run))
      words.push_back(takes_all_in_turn ? block[at]
                                        : pick_word(b, block, b.element(op.getWord(), first + at)));
  }
  b.define(op, words);
}

}  // namespace inlay::ir
