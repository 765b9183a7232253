// The ops whose elements depend on their places.
#include "inlay/compiler/lowering/barriers.h"
#include "inlay/compiler/lowering/exchange.h"
#include "inlay/compiler/lowering/holder.h"
#include "inlay/compiler/lowering/ops.h"

namespace inlay::ir {
namespace {

using layout::ElementMap;
using layout::Tile;

class Reduction {
 public:
  Reduction(Emitter& b, ReduceOp op) : b_(b), op_(op), type_(getElementTypeOrSelf(op.getType())) {}

  SmallVector<Value> run() {
    const layout::ReductionPlan plan = op_.plan();
    const Tile source = tile_of(op_.getSource().getType());
    const Holder holder(b_, source);
    SmallVector<SmallVector<Value>> terms(layout::count(plan.partials.layout.registers));
    for (auto [number, element] : llvm::enumerate(b_.elements(op_.getSource()))) {
      const Value is_element = holder.holds(static_cast<int64_t>(number));
      terms[plan.partial_of_register[number]].push_back(b_.select(is_element, element, identity()));
    }
    SmallVector<Value> partials =
        llvm::map_to_vector(terms, [&](ArrayRef<Value> row) { return combine_all(row); });
    combine_lanes(partials, plan.lane_masks);

    const SmallVector<Value> gathered =
        convert_layout(b_, partials, plan.partials, plan.gathered, op_.getExchange());
    const int64_t count = elements_per_thread(op_.getType());
    return llvm::map_to_vector(llvm::seq(count), [&](int64_t number) {
      return combine_all(
          llvm::map_to_vector(llvm::seq(plan.gathered.shape.front()),
                              [&](int64_t warp) { return gathered[warp * count + number]; }));
    });
  }

 private:
  arith::AtomicRMWKind kind() {
    using Kind = arith::AtomicRMWKind;
    const bool is_float = isa<FloatType>(type_);
    if (op_.getKind() == Combiner::sum) return is_float ? Kind::addf : Kind::addi;
    if (op_.getKind() == Combiner::min)
      return is_float ? Kind::minimumf : op_.getIsUnsigned() ? Kind::minu : Kind::mins;
    return is_float ? Kind::maximumf : op_.getIsUnsigned() ? Kind::maxu : Kind::maxs;
  }

  Value identity() {
    if (!identity_) identity_ = arith::getIdentityValue(kind(), type_, b_, b_.getLoc());
    return identity_;
  }

  Value combine(Value x, Value y) { return arith::getReductionOp(kind(), b_, b_.getLoc(), x, y); }

  void combine_lanes(MutableArrayRef<Value> partials, ArrayRef<int64_t> masks) {
    if (type_.isInteger(32) && 1 << masks.size() == layout::warp_size) {
      const std::string text = fmt::format(
          "redux.sync.{}.{}32 $0, $1, -1;",
          op_.getKind() == Combiner::sum ? "add" : stringifyCombiner(op_.getKind()).str(),
          op_.getIsUnsigned() ? 'u' : 's');
      for (Value& partial : partials) partial = b_.ptx_value(text, partial, type_);
      return;
    }
    for (const int64_t mask : masks) {
      for (Value& partial : partials)
        partial = combine(partial, shuffle(b_, partial, "bfly", b_.int32(mask)));
    }
  }

  // A tree has less rounding error than a chain, and its steps do not wait for each other.
  Value combine_all(ArrayRef<Value> terms) {
    if (terms.size() == 1) return terms.front();
    const Value first = combine_all(terms.take_front(terms.size() / 2));
    return combine(first, combine_all(terms.drop_front(terms.size() / 2)));
  }

  Emitter& b_;
  ReduceOp op_;
  Type type_;
  Value identity_;
};

// The bools of a reduction that asks whether any of a whole tile is true.
Value bools_of_any(ReduceOp op) {
  auto widening = op.getSource().getDefiningOp<arith::ExtUIOp>();
  const bool is_any = op.getKind() == Combiner::max && !isa<RankedTensorType>(op.getType()) &&
                      widening && getElementTypeOrSelf(widening.getIn()).isInteger(1);
  return is_any ? widening.getIn() : Value();
}

// An iota's elements, as the thread's part and each register's.
std::pair<Value, SmallVector<int64_t>> parts_of(Emitter& b, IotaOp op) {
  const Tile tile = tile_of(op.getType());
  const Holder holder(b, tile);
  ElementMap along{.strides = std::vector<int64_t>(tile.shape.size())};
  along.strides[op.getDim()] = 1;
  return {holder.base(along), llvm::map_to_vector(llvm::seq(holder.count()), [&](int64_t number) {
            return along.position(holder.offset(number));
          })};
}

}  // namespace

void lower(Emitter& b, IotaOp op) {
  const auto [first, offsets] = parts_of(b, op);
  b.define(op, llvm::map_to_vector(offsets, [&](int64_t offset) { return b.add(first, offset); }));
}

// A mask compares an iota with a limit. With the thread's part moved to the other side, each
// element is compared with an immediate, and needs no register. No iota is negative, so raising a
// limit to -1 only keeps that from wrapping.
void lower(Emitter& b, arith::CmpIOp op) {
  using enum arith::CmpIPredicate;
  auto iota = op.getLhs().getDefiningOp<IotaOp>();
  if (!iota || !llvm::is_contained({slt, sle, sgt, sge}, op.getPredicate()))
    return lower_arithmetic(b, op);
  const auto [first, offsets] = parts_of(b, iota);
  SmallVector<Value> results;
  for (auto [offset, limit] : llvm::zip(offsets, b.elements(op.getRhs()))) {
    results.push_back(b.createOrFold<arith::CmpIOp>(op.getPredicate(), b.int32(offset),
                                                    b.sub(b.max(limit, -1), first)));
  }
  b.define(op, results);
}

void lower(Emitter& b, RearrangeOp op) {
  b.define(op, move_elements(b, b.elements(op.getSource()), tile_of(op.getSource().getType()),
                             tile_of(op.getType()), op.element_map(), op.getExchange()));
}

void lower(Emitter& b, ConcatenateOp op) {
  const Tile whole = tile_of(op.getType());
  const size_t dim = op.getDim();
  int64_t start = 0;
  if (const auto registers = op.source_registers()) {
    const Holder holder(b, whole);
    SmallVector<Value> elements(holder.count());
    for (auto [source, numbers] : llvm::zip(op.getSources(), *registers)) {
      for (const int64_t at : llvm::seq(holder.count())) {
        if (numbers[at] < 0) continue;
        const Value own = b.element(source, numbers[at]);
        // Threads may differ in which piece a register is of.
        elements[at] = !elements[at]
                           ? own
                           : b.select(b.ge(holder.first(dim), start - holder.offset(at)[dim]), own,
                                      elements[at]);
      }
      start += shape_of(source.getType())[dim];
    }
    std::ranges::replace(elements, Value(), b.element(op.getOperand(0), 0));
    return b.define(op, elements);
  }
  const ElementMap places = ElementMap::row_major(whole.shape);
  Staging staging(b, op.getExchange(), b.held_type(op.getType()));
  for (const Value source : op.getSources()) {
    staging.write(b.elements(source), tile_of(source.getType()),
                  {start * places.strides[dim], places.strides});
    start += shape_of(source.getType())[dim];
  }
  b.define(op, staging.read(whole, places));
}

void lower(Emitter& b, TakeOp op) {
  const RankedTensorType source = op.getSource().getType();
  Staging staging(b, op.getExchange(), b.held_type(source));
  staging.write(b.elements(op.getSource()), tile_of(source),
                ElementMap::row_major(source.getShape()));
  b.define(op, llvm::map_to_vector(b.elements(op.getPositions()), [&](Value position) {
             return staging.read(position, b.within(position, source.getNumElements()));
           }));
}

// One barrier answers "any", in place of five shuffles and an exchange.
void lower(Emitter& b, ReduceOp op) {
  const Value bools = bools_of_any(op);
  if (!bools) return b.define(op, Reduction(b, op).run());
  const Holder holder(b, tile_of(bools.getType()));
  Value own = b.truth(false);
  for (auto [number, element] : llvm::enumerate(b.elements(bools)))
    own = b.bit_or(b.bit_and(element, holder.holds(static_cast<int64_t>(number))), own);
  b.define(op, b.resize(any_in_warpgroup(b, own), op.getType().getIntOrFloatBitWidth()));
}

}  // namespace inlay::ir
