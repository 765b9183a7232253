// Random elementwise programs over every type, exact against plain C++.
#include <algorithm>
#include <memory>
#include <set>

#include "inlay/tests/dsl/semantics.h"

namespace inlay::test {
namespace {

// Broadcasting commutes with all of these, so each is evaluated at one position of the whole shape.
struct Expression {
  std::string text;
  std::function<Value()> record;
  std::function<uint64_t(int64_t position)> evaluate;
};

// An input, a loop's index or carry, or a value that is used more than once.
struct Variable {
  DType dtype;
  bool is_scalar;
  std::string name;
  std::optional<Value> value{};
  uint64_t bits = 0;
};
using Binding = std::shared_ptr<Variable>;

// What is asked of an expression.
struct Wanted {
  DType dtype;
  bool is_scalar;
  int depth;

  Wanted operand() const { return operand(dtype); }
  Wanted operand(DType other) const { return {other, is_scalar, depth - 1}; }
  Wanted scalar(DType other) const { return {other, true, std::min(depth - 1, 1)}; }
};

// Where a position of `whole_shape` is in an array that broadcasts to it.
int64_t position_in(const Shape& part, const Shape& whole_shape, int64_t position) {
  int64_t found = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= part.size(); ++back) {
    const int64_t size = part[part.size() - back];
    const int64_t whole_size = whole_shape[whole_shape.size() - back];
    found += position % whole_size % size * stride;
    position /= whole_size;
    stride *= size;
  }
  return found;
}

class Program {
 public:
  explicit Program(uint64_t seed) : random_(seed) {
    shape_ = pick<Shape>(random_,
                         {{}, {1}, {7}, {128}, {131}, {512}, {5, 7}, {3, 64}, {64, 8}, {2, 3, 10}});
    extent_multiple_ = pick(random_, {1, 2, 12});
    extent_ = extent_multiple_ * pick(random_, {0, 1, 5, 83});
    is_index_arithmetic_ = one_in(4);
  }

  /// Returns how many of the outputs had more than one value.
  int check(int outputs) {
    std::vector<std::pair<DType, Expression>> results;
    for (int at = 0; at < outputs; ++at) {
      const DType dtype = any_type();
      results.emplace_back(dtype, make({dtype, shape_.empty(), pick(random_, {2, 3, 4})}));
    }
    const Kernel kernel = record("random", [&] {
      open_size_.emplace(extent("n", {.multiple_of = extent_multiple_, .max = 1000}));
      output("sized", u8, {*open_size_});
      for (const Body& declare : declarations_) declare();
      for (int at = 0; at < outputs; ++at) {
        const auto& [dtype, expression] = results[at];
        output(std::to_string(at), dtype, {shape_.begin(), shape_.end()})
            .store(expression.record());
      }
    });
    const BitArrays actual =
        Harness(kernel, {.extents = {{"n", extent_}}}).launch_bits({inputs_}).front();
    int varied = 0;
    for (int at = 0; at < outputs; ++at) {
      const auto& [dtype, expression] = results[at];
      Bits expected(size_of(shape_));
      for (int64_t position = 0; position < std::ssize(expected); ++position)
        expected[position] = expression.evaluate(position);
      CAPTURE(shape_, extent_, to_string(dtype), expression.text);
      CHECK_ELEMENTS(dtype, actual.at(std::to_string(at)), expected);
      if (std::set(expected.begin(), expected.end()).size() > 1) ++varied;
    }
    return varied;
  }

 private:
  bool one_in(uint64_t count) { return random_() % count == 0; }
  DType any_type() {
    if (is_index_arithmetic_ && !one_in(8)) return pick(random_, {i64, i64, i64, i32, u32, u64});
    return all_types[random_() % all_types.size()];
  }
  uint64_t any_element(DType dtype) { return random_elements(dtype, 1, random_).front(); }
  Shape shape_of(const Wanted& wanted) const { return wanted.is_scalar ? Shape{} : shape_; }

  Binding variable(DType dtype, bool is_scalar) {
    return std::make_shared<Variable>(dtype, is_scalar, "v" + std::to_string(variables_++));
  }

  Expression make(const Wanted& wanted) {
    if (wanted.depth <= 0) return leaf(wanted);
    switch (random_() % 20) {
      case 0:
      case 1:
      case 2:
        return cast(wanted);
      case 3:
        return reinterpreted(wanted);
      case 4:
      case 5:
        return selected(wanted);
      case 6:
      case 7:
        return shared(wanted);
      case 8:
        return looped(wanted);
      case 9:
        return branched(wanted);
      default:
        return operation(wanted);
    }
  }

  Expression make_with(const std::vector<Binding>& bindings, const Wanted& wanted) {
    visible_.insert(visible_.end(), bindings.begin(), bindings.end());
    Expression body = make(wanted);
    visible_.resize(visible_.size() - bindings.size());
    return body;
  }

  Expression leaf(const Wanted& wanted) {
    const DType dtype = wanted.dtype;
    if (!visible_.empty() && !one_in(3)) {
      const Binding bound = visible_[random_() % visible_.size()];
      if (bound->is_scalar || !wanted.is_scalar) {
        return converted(
            {bound->name, [=] { return *bound->value; }, [=](int64_t) { return bound->bits; }},
            bound->dtype, dtype);
      }
    }
    const Shape shape = part_of(shape_of(wanted));
    switch (random_() % (is_index_arithmetic_ ? 5 : 12)) {
      case 0:
        return filled(dtype, shape, any_element(dtype));
      case 1:
        return converted(open_size(), i64, dtype);
      case 2:
      case 3:
        return shape.empty() ? filled(dtype, shape, any_element(dtype))
                             : converted(counted(shape), i32, dtype);
      default:
        return loaded(dtype, shape);
    }
  }

  Shape part_of(Shape shape) {
    if (!one_in(3)) return shape;
    for (int64_t& size : shape) size = one_in(3) ? 1 : size;
    shape.erase(shape.begin(),
                shape.begin() + static_cast<int64_t>(random_() % (shape.size() + 1)));
    return shape;
  }

  static std::string text_of(DType dtype, uint64_t bits) {
    return std::string(to_string(dtype)) + ":" + std::to_string(bits);
  }

  static Expression filled(DType dtype, const Shape& shape, uint64_t bits) {
    return {text_of(dtype, bits), [=] { return full(dtype, shape, literal(dtype, bits)); },
            [=](int64_t) { return bits; }};
  }

  // The compiler knows the ranges of these two.
  Expression open_size() {
    return {"n", [this] { return *open_size_; }, [this](int64_t) { return extent_; }};
  }

  Expression counted(const Shape& shape) {
    return {"iota", [=] { return iota(shape); },
            [=, this](int64_t at) { return position_in(shape, shape_, at) % shape.back(); }};
  }

  Expression loaded(DType dtype, const Shape& shape) {
    const Binding x = variable(dtype, shape.empty());
    const Bits& elements = inputs_[x->name] = random_elements(dtype, size_of(shape), random_);
    const bool by_value = shape.empty() && one_in(2);
    declarations_.emplace_back([=] {
      x->value.emplace(by_value ? scalar(x->name, dtype)
                                : input(x->name, dtype, {shape.begin(), shape.end()}).load());
    });
    return {
        std::string(to_string(dtype)) + "[" + std::to_string(elements.size()) + "]",
        [=] { return *x->value; },
        [&elements, shape, this](int64_t at) { return elements[position_in(shape, shape_, at)]; }};
  }

  static Expression converted(const Expression& x, DType from, DType to) {
    if (from == to) return x;
    return {std::string(to_string(to)) + "(" + x.text + ")", [=] { return x.record().as(to); },
            [=](int64_t at) { return expected_cast(from, to, x.evaluate(at)); }};
  }

  Expression cast(const Wanted& wanted) {
    const DType from = any_type();
    return converted(make(wanted.operand(from)), from, wanted.dtype);
  }

  // The bits of a NaN are unspecified, so zero stands in for it.
  Expression reinterpreted(const Wanted& wanted) {
    const DType to = wanted.dtype;
    DType from = any_type();
    while (!can_bitcast(from, to)) from = any_type();
    const Expression x = make(wanted.operand(from));
    return {"bitcast<" + std::string(to_string(to)) + ">(" + x.text + ")",
            [=] {
              const Value value = x.record();
              return bitcast(is_float(from) ? select(value >= value, value, 0) : value, to);
            },
            [=](int64_t at) {
              const uint64_t bits = x.evaluate(at);
              return is_nan(from, bits) ? 0 : expected_bitcast(from, to, bits);
            }};
  }

  Expression operation(const Wanted& wanted) {
    const DType dtype = wanted.dtype == boolean && !one_in(3) ? any_type() : wanted.dtype;
    std::vector<Rule> rules = rules_of(dtype);
    std::erase_if(rules, [&](const Rule& rule) { return rule.result != wanted.dtype; });
    const Rule rule = rules[random_() % rules.size()];
    const Expression a = make(wanted.operand(dtype));
    if (rule.is_unary || one_in(3)) return with_number(rule, a, dtype);
    const Expression b = make(wanted.operand(dtype));
    return {"(" + a.text + " " + rule.name + " " + b.text + ")",
            [=] {
              const Value first = a.record();
              return rule.record(first, b.record());
            },
            [=](int64_t at) { return rule.expect(a.evaluate(at), b.evaluate(at)); }};
  }

  Expression with_number(const Rule& rule, const Expression& x, DType dtype) {
    const uint64_t bits = any_element(dtype);
    const std::string number = rule.is_unary ? "" : " " + text_of(dtype, bits);
    if (rule.is_unary || !one_in(3)) {
      return {"(" + x.text + " " + rule.name + number + ")",
              [=] { return rule.record(x.record(), literal(dtype, bits)); },
              [=](int64_t at) { return rule.expect(x.evaluate(at), bits); }};
    }
    return {"(" + number + " " + rule.name + " " + x.text + ")",
            [=] { return rule.record(literal(dtype, bits), x.record()); },
            [=](int64_t at) { return rule.expect(bits, x.evaluate(at)); }};
  }

  Expression selected(const Wanted& wanted) {
    const Expression test = make(wanted.operand(boolean));
    const Expression a = make(wanted.operand());
    const Expression b = make(wanted.operand());
    return {"select(" + test.text + ", " + a.text + ", " + b.text + ")",
            [=] {
              const Values parts{test.record(), a.record(), b.record()};
              return select(parts[0], parts[1], parts[2]);
            },
            [=](int64_t at) { return (test.evaluate(at) != 0 ? a : b).evaluate(at); }};
  }

  // Many simplifications need one value twice, as in x - x.
  Expression shared(const Wanted& wanted) {
    const Binding x = variable(wanted.dtype, wanted.is_scalar);
    const Expression value = make(wanted.operand());
    const Expression body = make_with({x}, wanted.operand());
    return {"{" + x->name + " = " + value.text + "; " + body.text + "}",
            [=] {
              x->value.emplace(value.record());
              return body.record();
            },
            [=](int64_t at) {
              x->bits = value.evaluate(at);
              return body.evaluate(at);
            }};
  }

  Expression looped(const Wanted& wanted) {
    const Binding index = variable(i64, true);
    const Binding carry = variable(wanted.dtype, wanted.is_scalar);
    const Expression count = make(wanted.scalar(u8));
    const Expression initial = make(wanted.operand());
    const Expression body = make_with({index, carry, carry}, wanted.operand());
    const int64_t begin = pick(random_, {0, 0, -2});
    const bool by_var = one_in(2);
    const Shape shape = shape_of(wanted);
    const auto step = [=](const Value& i, const Value& so_far) {
      index->value.emplace(i);
      carry->value.emplace(so_far);
      return broadcast(body.record(), shape);
    };
    return {"{" + carry->name + " = " + initial.text + "; for " + index->name + " from " +
                std::to_string(begin) + " to " + count.text + " % 4: " + body.text + "}",
            [=] {
              const Range range{begin, count.record() % 4};
              const Value first = broadcast(initial.record(), shape);
              if (!by_var) return loop(range, first, step);
              const Var state(first);
              loop(range, [&](const Value& i) { state.store(step(i, state.load())); });
              return state.load();
            },
            [=](int64_t at) {
              const auto end = static_cast<int64_t>(count.evaluate(at) % 4);
              carry->bits = initial.evaluate(at);
              for (int64_t i = begin; i < end; ++i) {
                index->bits = i;
                carry->bits = body.evaluate(at);
              }
              return carry->bits;
            }};
  }

  Expression branched(const Wanted& wanted) {
    const Expression test = make(wanted.scalar(boolean));
    const Expression a = make(wanted.operand());
    const Expression b = make(wanted.operand());
    const bool has_else = one_in(2);
    const DType dtype = wanted.dtype;
    const Shape shape = shape_of(wanted);
    return {"when(" + test.text + ", " + a.text + ", " + b.text + ")",
            [=] {
              const Var result(has_else ? full(dtype, shape, 0) : broadcast(b.record(), shape));
              const Body otherwise = [&] { result.store(b.record()); };
              when(test.record(), [&] { result.store(a.record()); }, has_else ? otherwise : Body());
              return result.load();
            },
            [=](int64_t at) { return (test.evaluate(at) != 0 ? a : b).evaluate(at); }};
  }

  std::mt19937_64 random_;
  Shape shape_;
  int64_t extent_multiple_;
  int64_t extent_;
  bool is_index_arithmetic_;  // Mostly wide integers whose ranges the compiler can follow.
  std::optional<Value> open_size_;
  int variables_ = 0;
  std::vector<Binding> visible_;
  std::vector<Body> declarations_;
  BitArrays inputs_;
};

void check_programs(uint64_t first_seed, int count) {
  constexpr int outputs = 6;
  int varied = 0;
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    CAPTURE(seed);
    CHECK_NOTHROW(varied += Program(seed).check(outputs));
  }
  // Programs that collapse to one number would show little.
  CHECK(varied > count * outputs * 2 / 5);
}

}  // namespace

TEST_CASE("random expressions agree with C++", "[device]") { check_programs(0, 150); }

TEST_CASE("many more random expressions agree on a GPU", "[.gpu]") { check_programs(1000, 300); }

}  // namespace inlay::test
