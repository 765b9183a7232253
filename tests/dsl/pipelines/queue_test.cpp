#include "inlay/tests/dsl/harness.h"

namespace inlay::test {

TEST_CASE("each consumer of a queue gets every block, in order", "[device]") {
  const int64_t stages = GENERATE(1, 2, 3);
  const int64_t width = GENERATE(32, 7);  // By TMA, and by threads.
  constexpr int64_t blocks = 11;
  const Kernel kernel = record("queue", [&] {
    const Ref x = input("x", f32, {blocks, width});
    const Ref out = output("out", f32, {2, blocks, width});
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    run_scoped([&](Scope& scope) {
      const Queue queue(scope, "rows", f32, {width}, {.stages = stages, .consumers = 2});
      on_warpgroups({.first = 2}, [&] { loop(blocks, [&](const Value& i) { queue.push(x[i]); }); });
      on_warpgroups({.count = 2}, [&] {
        loop(blocks, [&](const Value& i) {
          out[{warpgroup, i}].store(queue.front().load());
          queue.pop();
        });
      });
    });
  });
  const Numbers x = counting(blocks * width);
  Numbers twice = x;
  twice.insert(twice.end(), x.begin(), x.end());
  CHECK_SAME(run(kernel, {{"x", x}}).at("out"), twice);
}

TEST_CASE("a producer may reserve a stage, and fill it by stores", "[device]") {
  const int64_t stages = GENERATE(1, 3);
  constexpr int64_t tiles = 8;
  const Kernel kernel = record("computed", [&] {
    const Ref out = output("out", i32, {tiles, 32});
    const Ref seen = output("seen", i32, {tiles - stages});
    const Axis warpgroup = warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      const Queue queue(scope, "rows", i32, {32}, {.stages = stages});
      const auto push = [&](const Value& i) {
        queue.reserve();
        // The tile that had this stage has been popped, and so stored.
        when(i >= stages, [&] { seen[i - stages].store(out[{i - stages, 0}].load() / 32); });
        queue.push_with([&](const Ref& stage, const Barrier& filled) {
          stage.store(i.as(i32) * 32 + iota({32}));
          filled.arrive();
        });
      };
      const auto pop = [&](const Value& i) {
        out[i].store(queue.front().load());
        queue.pop();
      };
      when(warpgroup == 0, [&] { loop(tiles, push); }, [&] { loop(tiles, pop); });
    });
  });
  CHECK(run(kernel) == Arrays{{"out", counting(tiles * 32)}, {"seen", counting(tiles - stages)}});
}

TEST_CASE("a consumer skips the tiles that another pops in its place", "[device]") {
  // The last is more than two laps.
  const int64_t each = GENERATE(1, 2, 7);
  const Kernel kernel = record("skip", [&] {
    const Ref x = input("x", f32, {4 * each, 32});
    const Ref out = output("out", f32, {4 * each, 32});
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    run_scoped([&](Scope& scope) {
      const Queue queue(scope, "rows", f32, {32}, {.stages = 3});
      const Turns turns(scope, warpgroup, 2);
      on_warpgroups({.first = 2},
                    [&] { loop(4 * each, [&](const Value& i) { queue.push(x[i]); }); });
      on_warpgroups({.count = 2}, [&] {
        loop({warpgroup, 4, 2}, [&](const Value& turn) {
          turns.take([&] {
            queue.skip(min(turn, 1) * each);
            loop(each, [&](const Value& i) {
              out[turn * each + i].store(queue.front().load());
              queue.pop();
            });
          });
        });
      });
    });
  });
  const Numbers x = counting(4 * each * 32);
  CHECK_SAME(run(kernel, {{"x", x}}).at("out"), x);
}

TEST_CASE("a block that is never popped does not land in the next scope", "[device]") {
  const int64_t stages = GENERATE(1, 2, 3);
  const int64_t popped = GENERATE(0, 1, 5);
  const Kernel kernel = record("leftover", [&] {
    const Ref x = input("x", f32, {8, 128});
    const Ref out = output("out", f32, {4, 128});
    const Axis warpgroup = warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      const Queue queue(scope, "rows", f32, {128}, {.stages = stages});
      const auto push = [&](const Value& i) { queue.push(x[i]); };
      const auto pop = [&](const Value&) {
        queue.front();
        queue.pop();
      };
      when(warpgroup == 0, [&] { loop(popped + stages, push); }, [&] { loop(popped, pop); });
    });
    run_scoped([&](Scope& scope) {
      const Ref next = scope.shared("next", f32, {4, 128});
      when(warpgroup == 1, [&] {
        next.store(7);
        out.store(next.load());
      });
    });
  });
  CHECK_SAME(run(kernel, {{"x", counting(1024)}}).at("out"), Numbers(512, 7));
}

TEST_CASE("warpgroups take their turns in order, and see what the last one stored", "[device]") {
  const int64_t count = GENERATE(1, 2, 3);
  constexpr int64_t total = 7;
  const Kernel kernel = record("turns", [&] {
    const Ref next = in_out("next", i64, {});
    const Ref places = output("places", i64, {total});
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    run_scoped([&](Scope& scope) {
      const Turns turns(scope, warpgroup, count);
      on_warpgroups({.count = count}, [&] {
        loop({warpgroup, total, count}, [&](const Value& turn) {
          turns.take([&] {
            const Value place = next.load();
            places[turn].store(place);
            next.store(place + 1);
          });
        });
      });
    });
  });
  CHECK_SAME(run(kernel, {{"next", {0}}}).at("places"), counting(total));
}

TEST_CASE("a queue or a round of turns that cannot work is refused") {
  const auto error = [](const std::function<void(Scope&, const Axis&)>& body) {
    return message_of<KernelError>([&] {
      record("k", [&] {
        const Axis warpgroup = warpgroup_axis("warpgroup", 2);
        run_scoped([&](Scope& scope) { body(scope, warpgroup); });
      });
    });
  };
  const auto queue_error = [&](const QueueOptions& options) {
    return error([&](Scope& scope, const Axis&) { Queue(scope, "rows", f32, {32}, options); });
  };
  CHECK_CONTAINS(queue_error({.stages = 0}), "1 or more stages and consumers, not 0 and 1");
  CHECK_CONTAINS(queue_error({.consumers = -1}), "1 or more stages and consumers, not 2 and -1");
  CHECK_CONTAINS(error([](Scope& scope, const Axis& warpgroup) { Turns(scope, warpgroup, 3); }),
                 "1 to all of a warpgroup axis, not 3");
}

}  // namespace inlay::test
