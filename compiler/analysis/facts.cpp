#include "inlay/compiler/analysis/facts.h"

#include <numeric>

namespace inlay::ir {
namespace {

// Far more than a GPU has; it keeps products with the SM count narrow.
constexpr int64_t max_sm_count = 1 << 16;
// Longer chains of definitions are left unknown rather than followed down the stack.
constexpr int max_depth = 200;

__extension__ using Wide = __int128;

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

// The value that an axis's or a loop's index stays below.
Value upper_bound(Value index) {
  if (auto axis = index.getDefiningOp<AxisOp>()) return axis.getSize();
  if (auto loop = scf::getForInductionVarOwner(index)) return loop.getUpperBound();
  return {};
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
      .Case([&](AxisOp) { return Fact{0, std::clamp<int64_t>(operand(0).max, 1, INT32_MAX) - 1}; })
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
      .Case([&](arith::SelectOp) {
        const Fact a = operand(1);
        const Fact b = operand(2);
        return Fact{std::min(a.min, b.min), std::max(a.max, b.max), common_divisor(a, b)};
      })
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
      .Case([&](DivideOp division) { return divide(division.getKind(), operand(0), operand(1)); })
      .Case<arith::ExtSIOp, arith::TruncIOp>([&](auto) { return operand(0); })
      .Case([&](arith::ExtUIOp extend) {
        if (operand(0).min >= 0) return operand(0);
        const unsigned bits = extend.getIn().getType().getIntOrFloatBitWidth();
        const int64_t divisor = operand(0).divisor;
        return Fact{0, static_cast<int64_t>(llvm::maxUIntN(bits)), divisor & -divisor};
      })
      .Default(Fact{});
}

}  // namespace inlay::ir
