#include "inlay/dsl/pipelines/item_queue.h"

#include "inlay/dsl/schedules/tickets.h"
#include "inlay/tests/dsl/refusal.h"

namespace inlay::test {
namespace {

struct Item {
  Value ticket;
  Value negated;

  auto fields() { return std::array{&negated, &ticket}; }
};

TEST_CASE("each ticket's item reaches every consumer of one CTA", "[device]") {
  const FirstTicket first = GENERATE(FirstTicket::drawn, FirstTicket::own_index);
  const Kernel kernel = record("items", [&] {
    const Ref sums = in_out("sums", i32, {2, 11});
    const Value count = scalar("count", i32);
    const Axis cta = grid_axis("block", 3);
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    run_scoped([&](Scope& scope) {
      const ProducerTickets tickets(scope, cta, first);
      const ItemQueue<Item> items(scope, 2);
      on_warpgroups({.first = 2}, [&] {
        tickets.for_each(count, [&](const Value& ticket) { items.push({ticket, -ticket}); });
        items.close();
      });
      on_warpgroups({.count = 2}, [&] {
        items.take_all([&](const auto& item) {
          const Ref sum = sums[warpgroup][item().ticket];
          sum.store(sum.load() + 1 - item().negated);
        });
      });
    });
  });
  for (const int count : {-1, 0, 2, 3, 11}) {
    Numbers expected(22);
    for (int at = 0; at < count; ++at) expected[at] = expected[11 + at] = at + 1;
    const Arrays inputs{{"sums", Numbers(22)}, {"count", {static_cast<double>(count)}}};
    CHECK_SAME(run(kernel, inputs).at("sums"), expected);
  }
}

TEST_CASE("an item's fields are a few i32 scalars") {
  struct Large {
    std::array<Value, 16> words;

    auto fields() {
      std::vector<Value*> all;
      all.reserve(words.size());
      for (Value& word : words) all.push_back(&word);
      return all;
    }
  };
  refused_in_scope("an item has up to 15 fields, not 16", [](Scope& scope) {
    Large item;
    item.words.fill(constant(i32, 1));
    ItemQueue<Large>(scope, 1).push(item);
  });
  refused_in_scope("field 1 of an item must be an i32 scalar", [](Scope& scope) {
    ItemQueue<Item>(scope, 1).push({constant(f32, 1), constant(i32, 1)});
  });
}

}  // namespace
}  // namespace inlay::test
