#include "inlay/dsl/pipelines/item_queue.h"

#include <fmt/format.h>

#include "inlay/dsl/array.h"
#include "inlay/dsl/debug.h"

namespace inlay::detail {
namespace {

// After an item's words comes whether there is an item.
constexpr int64_t most_words = 15;

}  // namespace

WordQueue::WordQueue(Scope& scope, int64_t consumers, Here here)
    : queue_(scope, "items", i32, {most_words + 1}, {.stages = 2, .consumers = consumers}, here) {}

void WordQueue::push_words(const Values& words, Here here) const {
  const CalledFrom caller(here);
  if (std::ssize(words) > most_words)
    fail_recording(fmt::format("an item has up to {} fields, not {}", most_words, words.size()));
  const Value place = iota({most_words + 1});
  Value tile = full(i32, {most_words + 1}, words.empty() ? 0 : 1);
  for (int64_t at = 0; const Value& word : words) {
    if (word.dtype() != i32 || !word.shape().empty())
      fail_recording(fmt::format("field {} of an item must be an i32 scalar", at));
    tile = select(place == at++, word, tile);
  }
  queue_.push_with([&](const Ref& stage, const Barrier& filled) {
    stage.store(tile);
    filled.arrive();
  });
}

void WordQueue::take_words(const std::function<void(const Ref&)>& body, Here here) const {
  while_loop(
      [&] {
        const Ref words = queue_.front(here);
        const Value is_open = words[most_words].load() != 0;
        when(is_open, [&] {
          body(words);
          queue_.pop(here);
        });
        return is_open;
      },
      [] {});
}

}  // namespace inlay::detail
