#include "inlay/dsl/schedules/item_queue.h"

#include "inlay/dsl/array.h"

namespace inlay::detail {
namespace {

constexpr int64_t item_words = 16;

}  // namespace

WordQueue::WordQueue(Scope& scope, int64_t consumers)
    : queue_(scope, "items", i32, {item_words}, {.stages = 2, .consumers = consumers}) {}

void WordQueue::close() const { push_words({}); }

void WordQueue::push_words(const Values& words) const {
  const Value place = iota({item_words});
  Value tile = full(i32, {item_words}, 0);
  for (int64_t at = 0; const Value& word : words) tile = select(place == at++, word, tile);
  queue_.push_with([&](const Ref& stage, const Barrier& filled) {
    stage.store(tile);
    filled.arrive();
  });
}

void WordQueue::take_words(const std::function<void(const Ref&)>& body) const {
  while_loop(
      [&] {
        const Ref words = queue_.front();
        const Value is_open = words[0].load() > 0;
        when(is_open, [&] {
          body(words);
          queue_.pop();
        });
        return is_open;
      },
      [] {});
}

}  // namespace inlay::detail
