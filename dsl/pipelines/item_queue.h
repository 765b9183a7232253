// How one warpgroup tells the others of its CTA what to work on.
#pragma once

#include "inlay/dsl/pipelines/queue.h"

namespace inlay {
namespace detail {

class WordQueue {
 public:
  WordQueue(Scope& scope, int64_t consumers, Here here = Here::current());

  void reserve(Here here = Here::current()) const { queue_.reserve(here); }
  void close(Here here = Here::current()) const { push_words({}, here); }

 protected:
  void push_words(const Values& words, Here here) const;
  void take_words(const std::function<void(const Ref& words)>& body, Here here) const;

 private:
  Queue queue_;
};

}  // namespace detail

/// Passes work items from one warpgroup to `consumers` others, each of which takes every item. An
/// item's `fields()` point to 1 to 15 i32 scalars. The producer calls `close` after its last push,
/// and may call `reserve` to wait until a push would not.
template <typename Item>
class ItemQueue : public detail::WordQueue {
 public:
  using WordQueue::WordQueue;

  void push(Item item, Here here = Here::current()) const {
    Values words;
    for (const Value* field : item.fields()) words.push_back(*field);
    push_words(words, here);
  }

  /// Runs `body` for each item, until the queue is closed. Each call of its argument loads the item
  /// afresh, so that none of it has to stay in registers.
  void take_all(const std::function<void(const std::function<Item()>&)>& body,
                Here here = Here::current()) const {
    const auto take = [&](const Ref& words) {
      body([&] {
        Item item;
        for (int64_t word = 0; Value* field : item.fields()) *field = words[word++].load();
        return item;
      });
    };
    take_words(take, here);
  }
};

}  // namespace inlay
