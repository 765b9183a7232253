// How one warpgroup tells the others of its CTA what to work on. It is not installed.
#pragma once

#include "inlay/dsl/pipelines/queue.h"

namespace inlay::detail {

/// Passes up to 16 i32 at a time, of which the first is positive.
class WordQueue {
 public:
  WordQueue(Scope& scope, int64_t consumers);

  /// Waits until a push would not.
  void reserve() const { queue_.reserve(); }
  void close() const;

 protected:
  void push_words(const Values& words) const;
  void take_words(const std::function<void(const Ref& words)>& body) const;

 private:
  Queue queue_;
};

/// An item's `fields()` point to its words.
template <typename Item>
class ItemQueue : public WordQueue {
 public:
  using WordQueue::WordQueue;

  void push(Item item) const {
    Values words;
    for (const Value* field : item.fields()) words.push_back(*field);
    push_words(words);
  }

  /// Runs `body` for each item, until the queue is closed. Each call of its argument loads the item
  /// afresh, so that none of it has to stay in registers.
  void take_all(const std::function<void(const std::function<Item()>&)>& body) const {
    take_words([&](const Ref& words) {
      body([&] {
        Item item;
        for (int64_t word = 0; Value* field : item.fields()) *field = words[word++].load();
        return item;
      });
    });
  }
};

}  // namespace inlay::detail
