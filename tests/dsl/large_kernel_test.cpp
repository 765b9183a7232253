// Unrolled kernels, whose index checks are merged, and which take a shorter way through LLVM.
#include "inlay/tests/dsl/harness.h"
#include "inlay/tests/support/text.h"

namespace inlay::test {
namespace {

int64_t checks_of(const Kernel& kernel) {
  return occurrences(dump_after(kernel, "merge-checks"), "inlay.check_index");
}

TEST_CASE("hundreds of stores, loops, branches or scopes give the right result", "[device]") {
  enum class Kind : uint8_t { store, loop, branch, scope };
  const Kind kind = GENERATE(Kind::store, Kind::loop, Kind::branch, Kind::scope);
  constexpr int64_t rows = 300;
  const Kernel kernel = record("unrolled", [&] {
    const Value n = extent("n");
    const Ref x = input("x", f32, {n, 128});
    const Ref y = output("y", f32, {n, 128});
    const auto add = [&](const Term& row) { y[row.value()].store(x[row.value()].load() + 1); };
    for (int64_t row = 0; row < rows; ++row) {
      if (kind == Kind::store) add(row);
      if (kind == Kind::loop) loop(n / rows, [&](const Value& trip) { add(trip + row); });
      if (kind == Kind::branch) when(n >= row, [&] { add(row); });
      if (kind != Kind::scope) continue;
      run_scoped([&](Scope& scope) {
        const Ref staged = scope.shared("staged", f32, {128});
        staged.store(x[row].load());
        y[row].store(staged.load() + 1);
      });
    }
  });
  CHECK_SAME(run(kernel, {{"x", counting(rows * 128)}}, {.extents = {{"n", rows}}}).at("y"),
             counting(rows * 128, 1));
}

TEST_CASE("merged checks fail exactly when one of the indices is outside", "[device]") {
  std::mt19937_64 random(GENERATE(0, 1, 2, 3));
  constexpr int64_t size = 16;
  std::vector<int64_t> offsets(6);
  for (int64_t& offset : offsets) offset = static_cast<int64_t>(random() % 9) - 4;
  const Kernel kernel = record("stencil", [&] {
    const Value base = input("base", i64, {}).load();
    const Ref x = input("x", f32, {size});
    const Ref y = output("y", f32, {6});
    for (int64_t at = 0; at < 6; ++at) y[at].store(x[base + offsets[at]].load());
  });
  CHECK(checks_of(kernel) == 2);
  const auto [lowest, highest] = std::ranges::minmax(offsets);
  const auto launch = [&](int64_t base) {
    return run(kernel, {{"base", counting(1, static_cast<double>(base))}, {"x", counting(size)}});
  };
  for (const int64_t base : {-lowest, size - 1 - highest}) {
    Numbers expected;
    for (const int64_t offset : offsets) expected.push_back(static_cast<double>(base + offset));
    CHECK(launch(base).at("y") == expected);
  }
  CHECK_CONTAINS(message_of<DeviceFault>([&] { launch(-lowest - 1); }), "at index -1,");
  CHECK_CONTAINS(message_of<DeviceFault>([&] { launch(size - highest); }), "at index 16,");
}

TEST_CASE("no check waits for a later one past a signal or a print") {
  const int between = GENERATE(0, 1, 2);
  const Kernel kernel = record("signals", [&] {
    const Ref y = output("y", f32, {extent("n")});
    const Semaphore done = semaphores("done", {1})[0];
    for (int64_t at = 0; at < 5; ++at) {
      y[at].store(1);
      if (between == 1) semaphore_signal(done);
      if (between == 2) debug_print("stored");
    }
  });
  CHECK(checks_of(kernel) == (between == 0 ? 2 : 5));
}

}  // namespace
}  // namespace inlay::test
