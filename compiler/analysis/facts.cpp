#include "inlay/compiler/analysis/facts.h"

#include <numeric>

#include "llvm/Support/SaveAndRestore.h"

#include "inlay/compiler/analysis/offset.h"

namespace inlay::ir {
namespace {

// Far more than a GPU has; it keeps products with the SM count narrow.
constexpr int64_t max_sm_count = 1 << 16;
// Longer chains of definitions are left unknown rather than followed down the stack.
constexpr int max_depth = 200;
// The position in a ring settles in three.
constexpr int max_widenings = 6;
constexpr int max_conjuncts = 4;  // In depth.

Fact any_of_width(unsigned bits) { return {llvm::minIntN(bits), llvm::maxIntN(bits)}; }

// A result that may wrap keeps only its factors of two.
Fact wrap(Wide min, Wide max, Wide divisor, unsigned bits = 64) {
  Fact all = any_of_width(bits);
  if (min >= all.min && max <= all.max && divisor <= all.max) {
    return {static_cast<int64_t>(min), static_cast<int64_t>(max), static_cast<int64_t>(divisor)};
  }
  all.divisor = static_cast<int64_t>(std::min(divisor & -divisor, Wide{1} << (bits - 2)));
  return all;
}

int64_t common_divisor(const Fact& a, const Fact& b) { return std::gcd(a.divisor, b.divisor); }

Fact divide(Division kind, const Fact& a, const Fact& b) {
  if (a.min < 0 || b.min < 0) return {};
  if (kind == Division::remainder) {
    return {0, b.min > 0 ? std::min(a.max, b.max - 1) : a.max, common_divisor(a, b)};
  }
  if (b.min == 0) return {0, a.max};
  const int64_t max =
      kind == Division::ceiling ? llvm::divideCeilSigned(a.max, b.min) : a.max / b.min;
  const bool is_exact = b.min == b.max && a.is_multiple_of(b.min);
  return {a.min / b.max, max, is_exact ? a.divisor / b.min : 1};
}

// The value that an axis's, a loop's or a clamped index stays below.
Value upper_bound(Value index) {
  if (auto axis = index.getDefiningOp<AxisOp>()) return axis.getSize();
  if (auto bounded = index.getDefiningOp<BoundedOp>()) return bounded.getSize();
  if (auto loop = scf::getForInductionVarOwner(index)) return loop.getUpperBound();
  if (auto clamped = index.getDefiningOp<arith::MinSIOp>()) {
    if (const auto [size, offset] = split_offset(clamped.getRhs()); offset < 0) return size;
  }
  return {};
}

// The part of a range in which it compares so with `bound`. It may be empty.
std::pair<Wide, Wide> clip(const Fact& range, arith::CmpIPredicate predicate, Wide bound) {
  const Wide min = range.min;
  const Wide max = range.max;
  switch (predicate) {
    case arith::CmpIPredicate::ne:
      return {min == bound ? min + 1 : min, max == bound ? max - 1 : max};
    case arith::CmpIPredicate::slt:
      return {min, std::min(max, bound - 1)};
    case arith::CmpIPredicate::sle:
      return {min, std::min(max, bound)};
    case arith::CmpIPredicate::sgt:
      return {std::max(min, bound + 1), max};
    case arith::CmpIPredicate::sge:
      return {std::max(min, bound), max};
    case arith::CmpIPredicate::eq:
      return {std::max(min, bound), std::min(max, bound)};
    case arith::CmpIPredicate::ult:
      return bound < 0 ? std::pair(min, max)
                       : std::pair(std::max<Wide>(min, 0), std::min(max, bound - 1));
    default:
      return {min, max};
  }
}

// What is stored in a scalar variable, first to last; nothing if it could be read before that.
SmallVector<Value> stored_values(Value variable) {
  auto alloc = variable.getDefiningOp<AllocOp>();
  if (!alloc || alloc.getType().getSpace() != Space::variable) return {};
  auto first = dyn_cast_or_null<StoreOp>(alloc->getNextNode());
  if (!first || first.getRef() != variable) return {};
  SmallVector<Value> values{first.getValue()};
  for (Operation* user : variable.getUsers()) {
    if (!isa<LoadOp, StoreOp>(user)) return {};
    if (auto store = dyn_cast<StoreOp>(user)) values.push_back(store.getValue());
  }
  return values;
}

}  // namespace

Fact Fact::exactly(int64_t value) { return wrap(value, value, value < 0 ? -Wide{value} : value); }

Fact operator+(const Fact& a, const Fact& b) {
  return wrap(Wide{a.min} + b.min, Wide{a.max} + b.max, common_divisor(a, b));
}

Fact operator*(const Fact& a, const Fact& b) {
  const auto [min, max] = std::minmax(
      {Wide{a.min} * b.min, Wide{a.min} * b.max, Wide{a.max} * b.min, Wide{a.max} * b.max});
  return wrap(min, max, Wide{a.divisor} * b.divisor);
}

Fact Facts::of(Value value) {
  if (!value.getType().isInteger() || value.getType().isInteger(1)) return {};
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  ++depth_;
  const Fact fact = depth_ > max_depth ? Fact{} : derive(value);
  --depth_;
  return known_[value] =
             wrap(fact.min, fact.max, fact.divisor, value.getType().getIntOrFloatBitWidth());
}

std::optional<Facts> Facts::given(Value condition, bool holds) {
  DenseMap<Value, Fact> narrowed;
  assume(condition, holds, narrowed);
  if (narrowed.empty()) return std::nullopt;
  Facts facts;
  facts.follows_variables_ = follows_variables_;
  facts.variables_ = variables_;
  narrowed.insert(assumed_.begin(), assumed_.end());
  facts.known_ = facts.assumed_ = narrowed;
  return facts;
}

void Facts::assume(Value condition, bool holds, DenseMap<Value, Fact>& assumed) {
  if (auto both = condition.getDefiningOp<arith::AndIOp>();
      both && holds && depth_ < max_conjuncts) {
    const llvm::SaveAndRestore deeper(depth_, depth_ + 1);
    for (const Value part : both->getOperands()) assume(part, holds, assumed);
  }
  auto comparison = condition.getDefiningOp<arith::CmpIOp>();
  if (!comparison) return;
  const Value base = split_offset(comparison.getLhs()).first;
  const Fact before = assumed.contains(base) ? assumed[base] : of(base);
  const Fact now = of_when(base, condition, holds).value_or(before);
  const Fact both{std::max(before.min, now.min), std::min(before.max, now.max), before.divisor};
  if (both.min <= both.max && !before.is_between(both.min, both.max)) assumed[base] = both;
}

Fact Facts::of_sum(ArrayRef<Value> terms) {
  Fact sum = Fact::exactly(0);
  for (const Value term : terms) sum = sum + of(term);
  return sum;
}

bool Facts::fits(Value start, Value size, Value limit) {
  const Fact first = of(start);
  const Fact count = size ? of(size) : Fact::exactly(1);
  if (first.min < 0) return false;
  if (Wide{first.max} + count.max <= of(limit).min) return true;
  return (count.max <= 1 && upper_bound(start) == limit) || (first.max == 0 && size == limit);
}

Fact Facts::derive(Value value) {
  if (const std::optional<int64_t> constant = constant_of(value)) return Fact::exactly(*constant);
  if (auto loop = scf::getForInductionVarOwner(value)) {
    const Fact begin = of(loop.getLowerBound());
    const int64_t end = of(loop.getUpperBound()).max;
    return {begin.min, end > begin.min ? end - 1 : begin.min,
            common_divisor(begin, of(loop.getStep()))};
  }
  return value.getDefiningOp() != nullptr ? derive_result(value.getDefiningOp()) : Fact{};
}

Fact Facts::derive_result(Operation* op) {
  const auto operand = [&](unsigned index) { return of(op->getOperand(index)); };
  return TypeSwitch<Operation*, Fact>(op)
      .Case([](ExtentOp extent) {
        return Fact{0, extent.getMaxAttr().getInt(), extent.getMultipleOfAttr().getInt()};
      })
      .Case([](SmCountOp) { return Fact{1, max_sm_count}; })
      .Case<AxisOp, BoundedOp>([&](auto index) {
        return Fact{0, std::clamp<int64_t>(of(index.getSize()).max, 1, INT32_MAX) - 1};
      })
      .Case([&](arith::AddIOp) { return operand(0) + operand(1); })
      .Case([&](arith::SubIOp) { return operand(0) + operand(1) * Fact::exactly(-1); })
      .Case([&](arith::MulIOp) { return operand(0) * operand(1); })
      .Case([&](arith::MinSIOp) {
        const Fact a = operand(0);
        const Fact b = operand(1);
        return Fact{std::min(a.min, b.min), std::min(a.max, b.max), common_divisor(a, b)};
      })
      .Case([&](arith::MaxSIOp) {
        const Fact a = operand(0);
        const Fact b = operand(1);
        return Fact{std::max(a.min, b.min), std::max(a.max, b.max), common_divisor(a, b)};
      })
      .Case([&](arith::SelectOp select) { return derive_select(select); })
      .Case([&](LoadOp load) { return of_variable(load.getRef()); })
      .Case([&](arith::AndIOp) {
        const Fact mask = operand(1);
        const int64_t zeros = mask.divisor & -mask.divisor;
        if (mask.min >= 0) return Fact{0, mask.max, zeros};
        return operand(0).min >= 0 ? Fact{0, operand(0).max, zeros} : Fact{.divisor = zeros};
      })
      .Case([&](arith::ShLIOp shift) {
        const int64_t bits = constant_of(shift.getRhs()).value_or(-1);
        return bits >= 0 && bits < 63 ? operand(0) * Fact::exactly(int64_t{1} << bits) : Fact{};
      })
      .Case([&](DivideOp division) {
        const bool is_bounded = division.getIsUnsigned() && operand(0).min < 0 &&
                                division.getKind() == Division::remainder && operand(1).min > 0;
        return is_bounded ? Fact{0, operand(1).max - 1}
                          : divide(division.getKind(), operand(0), operand(1));
      })
      .Case<arith::ExtSIOp, arith::TruncIOp>([&](auto) { return operand(0); })
      .Case([&](arith::ExtUIOp extend) {
        if (operand(0).min >= 0) return operand(0);
        const unsigned bits = extend.getIn().getType().getIntOrFloatBitWidth();
        const int64_t divisor = operand(0).divisor;
        return Fact{0, static_cast<int64_t>(llvm::maxUIntN(bits)), divisor & -divisor};
      })
      .Default(Fact{});
}

Fact Facts::derive_select(arith::SelectOp select) {
  const std::optional<Fact> a = of_when(select.getTrueValue(), select.getCondition(), true);
  const std::optional<Fact> b = of_when(select.getFalseValue(), select.getCondition(), false);
  if (!a || !b) return a.value_or(b.value_or(Fact{}));
  return {std::min(a->min, b->min), std::max(a->max, b->max), common_divisor(*a, *b)};
}

std::optional<Fact> Facts::of_when(Value value, Value condition, bool holds) {
  const Fact always = of(value);
  auto comparison = condition.getDefiningOp<arith::CmpIOp>();
  const auto bound = comparison ? constant_of(comparison.getRhs()) : std::nullopt;
  if (!bound || value.getType().isInteger(1)) return always;
  of(comparison.getRhs());  // For `widen` to find.
  const auto [base, offset] = split_offset(value);
  const auto [compared_base, compared_offset] = split_offset(comparison.getLhs());
  if (base != compared_base) return always;

  const arith::CmpIPredicate predicate = comparison.getPredicate();
  const auto [min, max] =
      clip(of(comparison.getLhs()), holds ? predicate : arith::invertPredicate(predicate), *bound);
  if (min > max) return std::nullopt;
  const Wide shift = offset - compared_offset;
  const Fact shifted = wrap(min + shift, max + shift, 1, value.getType().getIntOrFloatBitWidth());
  const Fact both{std::max(always.min, shifted.min), std::min(always.max, shifted.max),
                  always.divisor};
  return both.min <= both.max ? std::optional(both) : std::nullopt;
}

// A range holds if it has the first value, and every store keeps to it given that every load does.
Fact Facts::of_variable(Value variable) {
  if (const auto found = variables_.find(variable); found != variables_.end()) return found->second;
  const SmallVector<Value> stored =
      follows_variables_ ? stored_values(variable) : SmallVector<Value>();
  if (stored.empty()) return {};
  Fact range = Facts().of(stored.front());
  range.divisor = 1;
  for (int round = 0; round < max_widenings; ++round) {
    Facts assuming;
    assuming.variables_[variable] = range;
    Fact next = range;
    for (const Value value : stored) {
      next.min = std::min(next.min, assuming.of(value).min);
      next.max = std::max(next.max, assuming.of(value).max);
    }
    if (next.is_between(range.min, range.max)) return variables_[variable] = range;
    range = {next.min, assuming.widen(next.max)};
  }
  return variables_[variable] = {};
}

int64_t Facts::widen(int64_t max) const {
  int64_t least = INT64_MAX;
  for (const auto& [value, fact] : known_) {
    if (const int64_t limit = constant_of(value).value_or(INT64_MIN); limit >= max) {
      least = std::min(least, limit > max ? limit - 1 : limit);
    }
  }
  return least == INT64_MAX ? max : least;
}

}  // namespace inlay::ir
