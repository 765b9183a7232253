// Scans and reductions by the author's function. Each level of the plan joins the parts of a line
// in groups, and hands the groups' totals to the next. A scan then comes back down, and puts what
// precedes each group before its parts.
#include "inlay/compiler/lowering/exchange.h"
#include "inlay/compiler/lowering/holder.h"
#include "inlay/compiler/lowering/ops.h"

namespace inlay::ir {
namespace {

// The total of a stretch of a line. The function has no identity, so a flag stands in for one.
struct Part {
  SmallVector<Value, 2> values;
  Value exists;
};

using Parts = SmallVector<Part, 0>;

class Sweeper {
 public:
  Sweeper(Emitter& b, CombineOp op, function_ref<void(Operation*)> lower_op)
      : b_(b),
        op_(op),
        plan_(op.plan()),
        lower_op_(lower_op),
        is_reversed_(op.getKind() == Sweep::reverse_scan) {}

  void run() {
    const Holder holder(b_, tile_of(op_.getSources().front().getType()));
    // Padding comes last, where a forward scan never looks.
    const bool minds_padding = plan_.has_padding && op_.getKind() != Sweep::scan;
    Parts parts;
    for (const int64_t number : llvm::seq(holder.count())) {
      Part& part =
          parts.emplace_back(Part{{}, minds_padding ? holder.holds(number) : b_.truth(true)});
      for (const Value source : op_.getSources()) part.values.push_back(b_.element(source, number));
    }
    if (!op_.is_scan()) {
      for (const Level& level : plan_.levels) parts = reduce(level, parts);
    } else if (!plan_.levels.empty()) {
      parts = scan(plan_.levels, parts, /*is_inclusive=*/true);
    }
    for (auto [at, result] : llvm::enumerate(op_.getResults())) {
      const auto elements =
          llvm::map_to_vector(parts, [at](const Part& part) { return part.values[at]; });
      b_.define(result, op_.is_scan()
                            ? elements
                            : convert_layout(b_, elements, plan_.totals, tile_of(result.getType()),
                                             op_.getExchange()));
    }
  }

 private:
  using Level = layout::CombinePlan::Level;

  struct Prefixes {
    Parts within;  // Each part's, from the start of its group.
    Parts totals;
  };

  Part pick(Value condition, const Part& one, const Part& other) {
    Part part{
        {},
        one.exists == other.exists ? one.exists : b_.select(condition, one.exists, other.exists)};
    if (is_sure(one.exists) && is_sure(other.exists)) part.exists = one.exists;
    for (auto [x, y] : llvm::zip(one.values, other.values))
      part.values.push_back(b_.select(condition, x, y));
    return part;
  }

  static bool is_sure(Value flag) { return matchPattern(flag, m_One()); }

  Part only_if(Value condition, Part part) {
    part.exists = b_.bit_and(condition, part.exists);
    return part;
  }

  Part join(const Part& first, const Part& next) {
    if (matchPattern(first.exists, m_Zero())) return next;
    SmallVector<Value> inputs(first.values.begin(), first.values.end());
    llvm::append_range(inputs, next.values);
    for (const Value capture : op_.getCaptures()) inputs.push_back(b_.scalar(capture));
    Block& body = *op_.getBody();
    for (auto [argument, input] : llvm::zip(body.getArguments(), inputs))
      b_.define(argument, input);
    for (Operation& op : body.without_terminator()) lower_op_(&op);
    Part part{{}, is_sure(first.exists) ? first.exists : b_.bit_or(first.exists, next.exists)};
    for (auto [both, x, y] : llvm::zip(body.back().getOperands(), first.values, next.values))
      part.values.push_back(b_.select(first.exists, b_.select(next.exists, b_.scalar(both), x), y));
    return part;
  }

  Part join_all(ArrayRef<Part> parts) {
    if (parts.size() == 1) return parts.front();
    const Part first = join_all(parts.take_front(parts.size() / 2));
    return join(first, join_all(parts.drop_front(parts.size() / 2)));
  }

  Part from_lane(Part part, const char* mode, Value lane) {
    for (Value& value : part.values) value = shuffle(b_, value, mode, lane);
    if (!is_sure(part.exists)) part.exists = shuffle(b_, part.exists, mode, lane);
    return part;
  }

  // A thread's digit, counted in the direction of the sweep.
  Value position(const Level& level) {
    const Value number = level.kind == Level::Kind::lanes ? b_.thread.lane : b_.thread.warp;
    const Value digit = b_.urem(b_.udiv(number, level.place), level.extent);
    return is_reversed_ ? b_.sub(b_.int32(level.extent - 1), digit) : digit;
  }

  int64_t digit_at(const Level& level, int64_t position) const {
    return is_reversed_ ? level.extent - 1 - position : position;
  }

  size_t member(const Level& level, int64_t group, int64_t position) const {
    return group % level.place +
           level.place * (digit_at(level, position) + level.extent * (group / level.place));
  }

  // For each group of registers or of warps, its parts in the order of the sweep.
  SmallVector<Parts, 0> gather(const Level& level, const Parts& parts) {
    if (level.kind == Level::Kind::warps) return gather_from_warps(level, parts);
    SmallVector<Parts, 0> groups(parts.size() / level.extent);
    for (const int64_t group : llvm::seq(std::ssize(groups))) {
      for (const int64_t at : llvm::seq(level.extent))
        groups[group].push_back(parts[member(level, group, at)]);
    }
    return groups;
  }

  SmallVector<Parts, 0> gather_from_warps(const Level& level, const Parts& parts) {
    Value lane = b_.int32(0);
    int64_t lanes = 1;
    for (int64_t bit = 1; bit < layout::warp_size; bit *= 2) {
      if ((level.lanes & bit) == 0) continue;
      lane = b_.add(b_.udiv(b_.bit_and(b_.thread.lane, bit), bit / lanes), lane);
      lanes *= 2;
    }
    const auto number_of = [&](Value warp) { return b_.add(b_.mul(warp, lanes), lane); };
    const Value digit = b_.urem(b_.udiv(b_.thread.warp, level.place), level.extent);
    const Value first = b_.sub(b_.thread.warp, b_.mul(digit, level.place));
    Traders traders{b_.team.width * layout::warps_per_warpgroup * lanes,
                    number_of(b_.thread.warp),
                    b_.eq(b_.bit_and(b_.thread.lane, ~level.lanes), 0),
                    {}};
    for (const int64_t at : llvm::seq(level.extent))
      traders.partners.push_back(number_of(b_.add(first, digit_at(level, at) * level.place)));

    SmallVector<Value> values;
    for (const Part& part : parts) {
      values.append(part.values);
      if (!is_sure(part.exists)) values.push_back(part.exists);
    }
    SmallVector<Parts, 0> groups(parts.size());
    for (const SmallVector<Value>& theirs : trade(b_, values, traders, op_.getExchange())) {
      const auto* next = theirs.begin();
      for (auto [own, group] : llvm::zip(parts, groups)) {
        Part& part = group.emplace_back(own);
        for (Value& value : part.values) value = *next++;
        if (!is_sure(own.exists)) part.exists = *next++;
      }
    }
    return groups;
  }

  // Both lanes of a pair put the lower one's part first, and so they agree to the bit.
  Parts reduce(const Level& level, Parts parts) {
    if (level.kind != Level::Kind::lanes)
      return llvm::map_to_vector<0>(gather(level, parts),
                                    [&](const Parts& group) { return join_all(group); });
    for (int64_t bit = level.place; bit < level.place * level.extent; bit *= 2) {
      const Value is_low = b_.eq(b_.bit_and(b_.thread.lane, bit), 0);
      for (Part& part : parts) {
        const Part other = from_lane(part, "bfly", b_.int32(bit));
        const Part low = pick(is_low, part, other);
        part = join(low, pick(is_low, other, part));
      }
    }
    return parts;
  }

  Prefixes scan_lanes(const Level& level, Parts parts, bool is_inclusive, bool needs_totals) {
    const Value own = position(level);
    const auto behind = [&](const Part& part, int64_t distance) {
      return only_if(b_.ge(own, distance), from_lane(part, is_reversed_ ? "down" : "up",
                                                     b_.int32(distance * level.place)));
    };
    for (int64_t distance = 1; distance < level.extent; distance *= 2) {
      for (Part& part : parts) part = join(behind(part, distance), part);
    }
    const int64_t bits = (level.extent - 1) * level.place;
    const Value last =
        is_reversed_ ? b_.bit_and(b_.thread.lane, ~bits) : b_.bit_or(b_.thread.lane, bits);
    Prefixes found;
    for (const Part& part : parts) {
      found.within.push_back(is_inclusive ? part : behind(part, 1));
      if (needs_totals) found.totals.push_back(from_lane(part, "idx", last));
    }
    return found;
  }

  Prefixes scan_gathered(const Level& level, const Parts& parts, bool is_inclusive) {
    Prefixes found{parts, {}};
    for (auto [group, members] : llvm::enumerate(gather(level, parts))) {
      Part total{members.front().values, b_.truth(false)};
      for (const int64_t at : llvm::seq(level.extent)) {
        const Part before = std::exchange(total, join(total, members[at]));
        const Part& prefix = is_inclusive ? total : before;
        if (level.kind == Level::Kind::registers) {
          found.within[member(level, static_cast<int64_t>(group), at)] = prefix;
        } else {
          found.within[group] =
              at == 0 ? prefix : pick(b_.ge(position(level), at), prefix, found.within[group]);
        }
      }
      found.totals.push_back(total);
    }
    return found;
  }

  Parts scan(ArrayRef<Level> levels, const Parts& parts, bool is_inclusive) {
    const Level& level = levels.front();
    auto [within, totals] = level.kind == Level::Kind::lanes
                                ? scan_lanes(level, parts, is_inclusive, levels.size() > 1)
                                : scan_gathered(level, parts, is_inclusive);
    if (levels.size() == 1) return within;
    const Parts before = scan(levels.drop_front(), totals, /*is_inclusive=*/false);
    for (auto [number, part] : llvm::enumerate(within)) {
      const bool is_own_group = level.kind != Level::Kind::registers;
      part = join(before[is_own_group ? number
                                      : number % level.place +
                                            number / (level.place * level.extent) * level.place],
                  part);
    }
    return within;
  }

  Emitter& b_;
  CombineOp op_;
  layout::CombinePlan plan_;
  function_ref<void(Operation*)> lower_op_;
  bool is_reversed_;
};

}  // namespace

void lower(Emitter& b, CombineOp op, function_ref<void(Operation*)> lower_op) {
  Sweeper(b, op, lower_op).run();
}

}  // namespace inlay::ir
