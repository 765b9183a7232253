#include "inlay/dsl/parts/shared_sums.h"

#include "inlay/dsl/math.h"

namespace inlay::detail {

void save_strips(const Ref& accumulator, const Ref& strips) {
  for (int64_t strip = 0; strip < strips.shape()[0]; ++strip) {
    const Ref own = accumulator[{whole, slice(strip * strip_columns, strip_columns)}];
    strips[strip].store(bitcast(own.load(), strips.dtype()));
  }
}

void add_strips(const Ref& accumulator, const Ref& strips) {
  for (int64_t strip = 0; strip < strips.shape()[0]; ++strip) {
    const Ref own = accumulator[{whole, slice(strip * strip_columns, strip_columns)}];
    own.store(own.load() + bitcast(strips[strip].load(), own.dtype()));
  }
}

SharedSums::SharedSums(Scope& scope, const parts::Tiling& tiling, Here here)
    : warpgroup_(tiling.warpgroup),
      ring_(scope, "sums", {.stages = 1, .fills = tiling.consumers - 1}, here),
      slots_(scope.shared("sums", f32,
                          {tiling.consumers - 1, tiling.accumulator()[1] / strip_columns,
                           tiling.accumulator()[0], strip_columns},
                          {}, here)),
      lap_(constant(i32, 0)) {}

void SharedSums::join(const Ref& accumulator, const Body& then) const {
  const RingStage stage{constant(i32, 0), lap_.load()};
  const auto add = [&] {
    ring_.wait(stage);
    for (int64_t other = 0; other < slots_.shape()[0]; ++other)
      add_strips(accumulator, slots_[other]);
    ring_.emptied(stage.index).arrive();
    then();
  };
  const auto save = [&] {
    const Barrier filled = ring_.acquire(stage);
    save_strips(accumulator, slots_[max(warpgroup_ - 1, 0)]);
    filled.arrive();
  };
  when(warpgroup_ == 0, add, save);
  lap_.store(stage.lap ^ 1);
}

}  // namespace inlay::detail
