// A bitonic network, in the form whose comparisons all rise. It sorts runs as long as are to be
// kept. Then each two runs become the lesser half of both, until one is left.
#include <bit>

#include "inlay/compiler/lowering/exchange.h"
#include "inlay/compiler/lowering/holder.h"
#include "inlay/compiler/lowering/ops.h"

namespace inlay::ir {
namespace {

class SortingNetwork {
 public:
  SortingNetwork(Emitter& b, SortOp op) : b_(b), op_(op), plan_(op.plan()) {}

  void run() {
    read_keys();
    const auto kept = static_cast<size_t>(plan_.kept);
    for (Line& line : lines_) sort_in_thread(line, std::min(kept, line.size()));
    ArrayRef<int64_t> bits = plan_.thread_bits;
    // Of the threads that share a run.
    SmallVector<int64_t> run_bits;
    for (; (lines_.front().size() << run_bits.size()) < kept; bits = bits.drop_front()) {
      meet(llvm::sum_of(run_bits, bits.front()), /*mirrors=*/true, bits.front());
      merge(run_bits);
      run_bits.push_back(bits.front());
    }
    while (lines_.front().size() > kept) halve_in_thread(kept);
    for (const int64_t bit : bits) {
      meet(llvm::sum_of(run_bits, bit), /*mirrors=*/true, /*upper_bit=*/0);
      merge(run_bits);
    }
    write_keys();
  }

 private:
  using Key = SmallVector<Value, 2>;
  using Line = SmallVector<Key, 0>;

  // Padding is the greatest key, and so never comes before an element.
  void read_keys() {
    const Holder holder(b_, plan_.unsorted);
    lines_.assign(plan_.lines.size(), Line(std::bit_ceil(plan_.lines.front().size())));
    for (const Value source : op_.getSources()) {
      const auto elements = convert_layout(b_, b_.elements(source), tile_of(source.getType()),
                                           plan_.unsorted, op_.getExchange());
      const Type type = getElementTypeOrSelf(source);
      const Value greatest = b_.constant(type, llvm::maxIntN(storage_bits(type)));
      for (auto [line, registers] : llvm::zip(lines_, plan_.lines)) {
        for (auto [at, key] : llvm::enumerate(line)) {
          key.push_back(at < registers.size() ? b_.select(holder.holds(registers[at]),
                                                          elements[registers[at]], greatest)
                                              : greatest);
        }
      }
    }
  }

  void write_keys() {
    for (auto [at, result] : llvm::enumerate(op_.getResults())) {
      SmallVector<Value> elements;
      for (const Line& line : lines_) {
        for (const Key& key : line) elements.push_back(key[at]);
      }
      b_.define(result, convert_layout(b_, elements, plan_.sorted, tile_of(result.getType()),
                                       op_.getExchange()));
    }
  }

  // LLVM would make a minimum and a maximum of 64 bits, which each compare again.
  Value is_less(ArrayRef<Value> a, ArrayRef<Value> c) {
    const Value less = a[0].getType().isInteger(32)
                           ? b_.lt(a[0], c[0])
                           : b_.pure_ptx("setp.lt.s64 $0, $1, $2;", {a[0], c[0]}, b_.getI1Type());
    if (a.size() == 1) return less;
    return b_.bit_or(less, b_.bit_and(b_.eq(a[0], c[0]), is_less(a.drop_front(), c.drop_front())));
  }

  Key pick(Value condition, const Key& one, const Key& other) {
    Key key;
    for (auto [x, y] : llvm::zip(one, other)) key.push_back(b_.select(condition, x, y));
    return key;
  }

  void order(Key& low, Key& high) {
    const Value swaps = is_less(high, low);
    const Key least = pick(swaps, high, low);
    high = pick(swaps, low, high);
    low = least;
  }

  // Batcher's odd-even merge sort has fewer comparisons, but its partners are not found by bits.
  void sort_in_thread(Line& line, size_t run) {
    for (size_t half = 1; half < run; half *= 2) {
      for (size_t distance = half; distance > 0; distance /= 2) {
        for (size_t low = 0; low + distance < line.size(); ++low) {
          const bool is_lower = ((low & distance) == 0) == (distance == half);
          if (is_lower && low / (2 * half) == (low + distance) / (2 * half))
            order(line[low], line[low + distance]);
        }
      }
    }
  }

  // Sorts runs that are bitonic.
  void merge_in_thread(Line& line, size_t run) {
    for (size_t distance = run / 2; distance > 0; distance /= 2) {
      for (const size_t low : llvm::seq(line.size())) {
        if ((low & distance) == 0) order(line[low], line[low + distance]);
      }
    }
  }

  void merge(ArrayRef<int64_t> run_bits) {
    for (const int64_t bit : llvm::reverse(run_bits)) meet(bit, /*mirrors=*/false, bit);
    for (Line& line : lines_) merge_in_thread(line, line.size());
  }

  void halve_in_thread(size_t run) {
    for (Line& line : lines_) {
      Line least;
      for (const size_t at : llvm::seq(line.size())) {
        const Key& other = line[at ^ (2 * run - 1)];
        if ((at & run) == 0) least.push_back(pick(is_less(other, line[at]), other, line[at]));
      }
      line = least;
      merge_in_thread(line, run);
    }
  }

  // The keys of the thread whose index differs in `bits`, one value after the other.
  SmallVector<Value> fetch(int64_t bits) {
    SmallVector<Value> values;
    for (const Line& line : lines_) {
      for (const Key& key : line) values.append(key);
    }
    if (bits < layout::warp_size)
      return llvm::map_to_vector(
          values, [&](Value value) { return shuffle(b_, value, "bfly", b_.int32(bits)); });
    return trade(b_, values,
                 {b_.team.threads(), own_index(), b_.truth(true), {b_.bit_xor(own_index(), bits)}},
                 op_.getExchange())
        .front();
  }

  // Each key meets one of another thread. A thread that has `upper_bit` keeps the greater.
  void meet(int64_t bits, bool mirrors, int64_t upper_bit) {
    const SmallVector<Value> theirs = fetch(bits);
    const Value is_upper = b_.ne(b_.bit_and(own_index(), upper_bit), 0);
    const size_t length = op_.getSources().size();
    for (auto [number, line] : llvm::enumerate(lines_)) {
      for (auto [at, key] : llvm::enumerate(line)) {
        const size_t partner = number * line.size() + (mirrors ? line.size() - 1 - at : at);
        const auto other = llvm::to_vector<2>(ArrayRef(theirs).slice(partner * length, length));
        key = pick(b_.bit_xor(is_less(other, key), is_upper), other, key);
      }
    }
  }

  Value own_index() { return b_.add(b_.mul(b_.thread.warp, layout::warp_size), b_.thread.lane); }

  Emitter& b_;
  SortOp op_;
  layout::SortPlan plan_;
  SmallVector<Line, 0> lines_;
};

}  // namespace

void lower(Emitter& b, SortOp op) { SortingNetwork(b, op).run(); }

}  // namespace inlay::ir
