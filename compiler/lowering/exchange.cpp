#include "inlay/compiler/lowering/exchange.h"

#include "inlay/compiler/lowering/barriers.h"
#include "inlay/compiler/lowering/holder.h"

namespace inlay::ir {
namespace {

SmallVector<Value> to_words(Emitter& b, Value element) {
  const Value bits = b.pack(element);
  return b.unpack(b.resize(bits, std::max(bits.getType().getIntOrFloatBitWidth(), 32U)),
                  b.getI32Type());
}

Value from_words(Emitter& b, ValueRange words, Type element) {
  return b.unpack(b.resize(b.pack(words), element.getIntOrFloatBitWidth()), element).front();
}

}  // namespace

Value shuffle(Emitter& b, Value element, const char* mode, Value lane, int64_t segment) {
  const std::optional<int64_t> known = constant_of(lane);
  const std::string text = fmt::format(
      "shfl.sync.{}.b32 $0, $1, {}, {}, -1;", mode, known ? std::to_string(*known) : "$2",
      (layout::warp_size - segment) << 8 | (StringRef(mode) == "up" ? 0 : 31));
  SmallVector<Value> words = to_words(b, element);
  for (Value& word : words) {
    const std::array inputs{word, lane};
    word = b.ptx_value(text, ArrayRef(inputs).take_front(known ? 1 : 2), b.getI32Type());
  }
  return from_words(b, words, element.getType());
}

Staging::Staging(Emitter& b, Value exchange, Type element)
    : b_(b),
      element_(element),
      bits_(std::max(storage_bits(element), 8)),
      start_(b.exchange_address(exchange)) {
  // The last exchange may still be read.
  sync_warpgroup(b);
}

void Staging::write(ArrayRef<Value> elements, const layout::Tile& tile,
                    const layout::ElementMap& places) {
  const Holder writer(b_, tile);
  const Value target = address_of(writer.base(places));
  const Value is_owner = writer.is_owner();
  for (const int64_t number : llvm::seq(writer.count())) {
    b_.ptx_if(b_.bit_and(is_owner, writer.holds(number)),
              fmt::format("st.shared.b{} [$0+{}], $1;", bits_,
                          places.position(writer.offset(number)) * bits_ / 8),
              {target, b_.to_word(elements[number])});
  }
}

SmallVector<Value> Staging::read(const layout::Tile& tile, const layout::ElementMap& places) {
  const Holder reader(b_, tile);
  const Value origin = address_of(reader.base(places));
  return llvm::map_to_vector(llvm::seq(reader.count()), [&](int64_t number) {
    return load(origin, places.position(reader.offset(number)), reader.holds(number));
  });
}

Value Staging::load(Value address, int64_t position, Value exists) {
  if (!std::exchange(is_published_, true)) sync_warpgroup(b_);
  const std::string text = fmt::format("ld.shared.b{} $0, [$1+{}];", bits_, position * bits_ / 8);
  return b_.from_word(b_.ptx_value_if(exists, text, address, b_.word_type(bits_)), element_, 1)
      .front();
}

SmallVector<Value> move_elements(Emitter& b, ArrayRef<Value> elements, const layout::Tile& source,
                                 const layout::Tile& result, const layout::ElementMap& map,
                                 Value exchange) {
  if (const auto registers = register_sources(source, result, map))
    return llvm::map_to_vector(*registers, [&](int64_t number) { return elements[number]; });
  Staging staging(b, exchange, elements.front().getType());
  staging.write(elements, source, layout::ElementMap::row_major(source.shape));
  return staging.read(result, map);
}

SmallVector<Value> convert_layout(Emitter& b, ArrayRef<Value> elements, const layout::Tile& source,
                                  const layout::Tile& result, Value exchange) {
  if (source.layout == result.layout) return llvm::to_vector(elements);
  return move_elements(b, elements, source, result, layout::ElementMap::row_major(source.shape),
                       exchange);
}

// A row of the buffer has one word of each trader, so neighbours never meet in a bank.
SmallVector<SmallVector<Value>> trade(Emitter& b, ArrayRef<Value> values, const Traders& traders,
                                      Value exchange) {
  SmallVector<Value> words;
  for (const Value value : values) words.append(to_words(b, value));
  const int64_t row_bytes = 4 * traders.count;
  const auto rows = static_cast<size_t>(ref_type(exchange).getShape().back() / row_bytes);
  const auto column = [&](Value number) {
    return b.add(b.exchange_address(exchange), b.mul(number, 4));
  };
  const Value own = column(traders.own);
  const auto others = llvm::map_to_vector(traders.partners, column);
  SmallVector<SmallVector<Value>> received(others.size());
  for (size_t first = 0; first < words.size(); first += rows) {
    const ArrayRef<Value> round = ArrayRef(words).drop_front(first).take_front(rows);
    sync_warpgroup(b);
    for (auto [row, word] : llvm::enumerate(round))
      b.ptx_if(traders.writes, fmt::format("st.shared.b32 [$0+{}], $1;", row * row_bytes),
               {own, word});
    sync_warpgroup(b);
    for (auto [other, theirs] : llvm::zip(others, received)) {
      for (const size_t row : llvm::seq(round.size()))
        theirs.push_back(b.ptx_value(fmt::format("ld.shared.b32 $0, [$1+{}];", row * row_bytes),
                                     other, b.getI32Type()));
    }
  }
  return llvm::map_to_vector(received, [&](ArrayRef<Value> rest) {
    return llvm::map_to_vector(values, [&](Value own_value) {
      const size_t count = own_value.getType().isInteger(64) ? 2 : 1;
      return from_words(b, std::exchange(rest, rest.drop_front(count)).take_front(count),
                        own_value.getType());
    });
  });
}

}  // namespace inlay::ir
