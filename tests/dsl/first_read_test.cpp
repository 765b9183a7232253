// Reading an output or a buffer before any write is an error, but only where that is certain.
#include "inlay/tests/dsl/harness.h"

namespace inlay::test {
namespace {

using Use = std::function<void(const Ref& memory, const Ref& result)>;

// `memory` starts out holding anything, and `result` at zero. Both are i32[8].
Kernel kernel_with(bool is_shared, const Use& use, int64_t warpgroups = 1) {
  return record("first_read", [&] {
    const Ref global = output("memory", i32, {8});
    const Ref result = in_out("result", i32, {8});
    warpgroup_axis("warpgroup", warpgroups);
    run_scoped(
        [&](Scope& scope) { use(is_shared ? scope.shared("memory", i32, {8}) : global, result); });
  });
}

void check_refused(bool is_shared, const Use& use) {
  CHECK_CONTAINS(message_of<KernelError>([&] { compile(kernel_with(is_shared, use)); }),
                 "\"memory\"");
}

}  // namespace

TEST_CASE("a read that no write can precede is refused") {
  const bool is_shared = GENERATE(false, true);
  const auto refused = [&](const Use& use, Here here = Here::current()) {
    CAPTURE(is_shared, here.line());
    check_refused(is_shared, use);
  };
  refused([](const Ref& memory, const Ref& result) { result.store(memory.load()); });
  refused([](const Ref& memory, const Ref&) { memory.store(memory.load() + 1); });
  refused([](const Ref& memory, const Ref& result) { result.store(memory.swap(1)); });
  refused([](const Ref& memory, const Ref& result) { result.store(memory[3].load()); });
  refused([](const Ref& memory, const Ref&) {
    loop(3, [&](const Value&) { memory.store(memory.load() + 1); });
  });
}

TEST_CASE("an output that nothing plainly writes cannot be gathered, copied or updated") {
  const auto refused = [&](const Use& use, Here here = Here::current()) {
    CAPTURE(here.line());
    check_refused(false, use);
  };
  refused([](const Ref& memory, const Ref&) { Elements(memory).atomic_add(1); });
  refused([](const Ref& memory, const Ref& result) { result.store(Elements(memory).load()); });
  refused([](const Ref& memory, const Ref&) {
    run_scoped([&](Scope& scope) {
      const Barrier landed = scope.barrier("landed");
      copy_gmem_to_smem(memory, scope.shared("buffer", i32, {8}), landed);
      landed.wait();
    });
  });
}

TEST_CASE("the error for an early read names the memory and the read's line") {
  int line = 0;
  const std::string message = message_of<KernelError>([&] {
    compile(kernel_with(false, [&](const Ref& memory, const Ref& result) {
      line = __LINE__ + 1;
      const Value early = memory.load();
      result.store(early);
    }));
  });
  CHECK_CONTAINS(message, "\"memory\" is read before");
  CHECK_CONTAINS(message, "first_read_test.cpp:" + std::to_string(line));
}

TEST_CASE("a read that a write precedes at run time is accepted", "[device]") {
  const bool is_shared = GENERATE(false, true);
  // Some do read too early, and then drop the value, which the checker cannot tell.
  const Setup unchecked{.is_checked = false};
  const auto gives_ones = [&](const Use& use, int64_t warpgroups = 1, Here here = Here::current()) {
    CAPTURE(is_shared, here.line());
    Numbers result;
    CHECK_NOTHROW(
        result = run(kernel_with(is_shared, use, warpgroups), {{"result", Numbers(8)}}, unchecked)
                     .at("result"));
    CHECK(result == Numbers(8, 1));
  };
  gives_ones([](const Ref& memory, const Ref& result) {
    Elements(memory, {iota({8})}).store(1);
    result.store(memory.load());
  });
  // In all the rest, the read is recorded first.
  gives_ones([](const Ref& memory, const Ref& result) {
    loop(2, [&](const Value& i) {
      when(i > 0, [&] { result.store(memory.load()); });
      memory.store(1);
    });
  });
  gives_ones([](const Ref& memory, const Ref& result) {
    loop(2, [&](const Value& i) { memory.store(select(i == 0, 0, memory.load() + 1)); });
    result.store(memory.load());
  });
  gives_ones([](const Ref& memory, const Ref& result) {
    loop(2, [&](const Value& i) {
      loop(i, [&](const Value&) { result.store(memory.load()); });
      memory.store(1);
    });
  });
  // The first trip's value is never used.
  gives_ones([](const Ref& memory, const Ref& result) {
    loop(2, [&](const Value& i) {
      const Value previous = memory.swap(1);
      when(i > 0, [&] { result.store(previous); });
    });
  });
  gives_ones([](const Ref& memory, const Ref& result) {
    result.store(
        loop(2, full(i32, {8}, 0), [&](const Value&, const Value&) { return memory.swap(1); }));
  });
  gives_ones(
      [](const Ref& memory, const Ref& result) {
        run_scoped([&](Scope& scope) {
          const Barrier written = scope.barrier("written");
          on_warpgroups({.first = 0}, [&] {
            written.wait();
            result.store(memory.load());
          });
          on_warpgroups({.first = 1}, [&] {
            memory.store(1);
            written.arrive();
          });
        });
      },
      2);
}

}  // namespace inlay::test
