// Arguments for random calls of the DSL: mostly what earlier calls made, and now and then nonsense.
#pragma once

#include <algorithm>
#include <cmath>
#include <deque>

#include "inlay/tests/dsl/semantics.h"

namespace inlay::test {

// What the program has made so far. Mostly it takes the newest, so that calls build on each other.
template <typename T>
class Pool {
 public:
  void add(const T& item) { items_.push_back(item); }
  size_t size() const { return items_.size(); }
  void shrink(size_t size) {
    while (items_.size() > size) items_.pop_back();
  }
  T draw(std::mt19937_64& random) const {
    const size_t reach = random() % 2 == 0 ? items_.size() : std::min<size_t>(items_.size(), 3);
    return items_[items_.size() - 1 - random() % reach];
  }

 private:
  std::deque<T> items_;
};

class RandomArguments {
 protected:
  explicit RandomArguments(uint64_t seed)
      : random_(seed),
        wildness_(pick(random_, {1, 3, 10, 30})),
        favourite_(one_in(2) ? f16 : all_types[random_() % all_types.size()]) {}

  bool one_in(uint64_t count) { return random_() % count == 0; }
  bool is_wild() { return random_() % 100 < wildness_; }

  int64_t number(std::initializer_list<int64_t> usual = {0, 1, 2}) {
    if (!is_wild()) return pick(random_, usual);
    return pick<int64_t>(random_, {0,
                                   0,
                                   1,
                                   -1,
                                   -1,
                                   -2,
                                   3,
                                   7,
                                   9,
                                   17,
                                   65,
                                   257,
                                   1 << 20,
                                   INT32_MAX,
                                   int64_t{1} << 31,
                                   int64_t{1} << 32,
                                   int64_t{1} << 62,
                                   INT64_MAX,
                                   INT64_MIN,
                                   INT64_MIN + 1});
  }

  DType dtype() { return is_wild() ? all_types[random_() % all_types.size()] : favourite_; }

  Shape shape() {
    if (!is_wild()) return pick<Shape>(random_, {{64, 64}, {64, 64}, {64}, {8, 64}, {2, 64, 64}});
    Shape sizes(pick(random_, {0, 1, 1, 2, 2, 2, 3, 8, 9}));
    for (int64_t& size : sizes) size = sizes.size() > 3 ? number({1, 2}) : number({1, 3, 8, 64});
    return sizes;
  }

  Shape order() {
    if (!is_wild()) return pick<Shape>(random_, {{1, 0}, {1, 0}, {1, 0}, {0}, {2, 0, 1}});
    Shape dims(random_() % 4);
    for (int64_t& dim : dims) dim = number();
    return dims;
  }

  std::string name() {
    if (!is_wild()) return "n" + std::to_string(names_++);
    return pick<std::string>(random_, {"", "x", "a \"b\"\n", "{}%s$0", "\xff", {"a\0b", 3}});
  }

  Value value() { return one_in(100) ? Value() : values_.draw(random_); }
  Ref ref() { return one_in(100) ? Ref() : (one_in(2) ? globals_ : buffers()).draw(random_); }
  const Pool<Ref>& buffers() const { return buffers_.size() > 0 ? buffers_ : globals_; }
  Ref global() { return is_wild() ? ref() : globals_.draw(random_); }
  Ref matrix() { return one_in(8) ? global() : matrices_.draw(random_); }
  Ref buffer() { return is_wild() ? ref() : buffers().draw(random_); }

  Term term() {
    if (!one_in(4)) return value();
    if (!is_wild()) return number();
    return pick<Term>(random_, {true, 0.5, -0.0, 1e300, INFINITY, NAN, UINT64_MAX, INT64_MIN});
  }

  Term tile() { return one_in(2) ? term() : Term(*tile_); }

  /// An i64 scalar, unless it is wild.
  Term integer(std::initializer_list<int64_t> usual = {0, 1, 2}) {
    if (is_wild()) return term();
    return one_in(3) ? Term(integers_.draw(random_)) : Term(number(usual));
  }

  Term condition() { return is_wild() ? term() : Term(integers_.draw(random_) < 1); }

  std::vector<Term> terms(size_t most) {
    std::vector<Term> list;
    for (size_t count = random_() % (most + 1); count > 0; --count) list.push_back(term());
    return list;
  }

  Term size(int64_t usual) {
    if (is_wild()) return integer();
    return one_in(6) ? Term(sizes_.draw(random_)) : Term(usual);
  }

  Sizes sizes(const Shape& usual) {
    Sizes list;
    for (const int64_t each : usual) list.push_back(size(each));
    return list;
  }

  Index index() {
    if (one_in(4)) return whole;
    if (one_in(3)) return integer().value();
    return Slice{integer({0, 0, 8}), one_in(8) ? integer() : number({8, 64})};
  }

  int64_t swizzle() { return number({0, 0, 16, 32, 64}); }
  Axis axis() { return axes_.draw(random_); }
  std::optional<Axis> multicast() {
    if (axes_.size() > 0 && is_wild()) return axis();
    return one_in(2) ? cluster_ : std::nullopt;
  }
  Barrier barrier() { return barriers_.draw(random_); }
  Along along() { return {one_in(3) ? std::nullopt : std::optional(number({0, -1})), one_in(2)}; }

  OperandOptions operand_options(size_t rank) {
    if (!is_wild()) return {};
    OperandOptions options{.alignment = number({1, 4, 16, 256})};
    if (one_in(2)) options.sharded_dim = static_cast<int>(number());
    for (size_t dim = one_in(2) ? number({0}) & 1 : rank; dim < rank; ++dim)
      options.strides.push_back(size(number({0, 1, 64, 4096})));
    return options;
  }

  LoopGrid grid() {
    LoopGrid points(sizes(is_wild() ? shape() : Shape{4, 2}));
    if (one_in(4)) points.tiling = is_wild() ? shape() : Shape{number({1, 2}), 1};
    return points;
  }

  // What a body makes is forgotten at its end, but now and then escapes.
  void in_region(const Body& body) {
    const std::array sizes{values_.size(),    integers_.size(),  globals_.size(),
                           buffers_.size(),   barriers_.size(),  accumulators_.size(),
                           variables_.size(), semaphores_.size()};
    const auto forget = [&] {
      if (is_wild() && one_in(3)) return;
      values_.shrink(sizes[0]);
      integers_.shrink(sizes[1]);
      globals_.shrink(sizes[2]);
      buffers_.shrink(sizes[3]);
      barriers_.shrink(sizes[4]);
      accumulators_.shrink(sizes[5]);
      variables_.shrink(sizes[6]);
      semaphores_.shrink(sizes[7]);
    };
    try {
      body();
    } catch (...) {
      forget();
      throw;
    }
    forget();
  }

  std::mt19937_64 random_;
  uint64_t wildness_;  // The percentage of arguments that need not make any sense.
  DType favourite_;
  int names_ = 0;
  std::optional<Value> tile_;
  std::optional<Ref> counts_;
  std::optional<Axis> warpgroups_;
  std::optional<Axis> cluster_;
  Pool<Value> values_;
  Pool<Value> integers_;
  Pool<Value> sizes_;
  Pool<Ref> globals_;
  Pool<Ref> matrices_;
  Pool<Ref> buffers_;
  Pool<Ref> accumulators_;
  Pool<Barrier> barriers_;
  Pool<Semaphore> semaphores_;
  Pool<Var> variables_;
  Pool<Axis> axes_;
};

}  // namespace inlay::test
