#include "inlay/tests/dsl/harness.h"
#include "inlay/tests/dsl/refusal.h"

namespace inlay::test {
namespace {

TEST_CASE("own PTX gets scalars, and the addresses of views", "[device]") {
  const Kernel kernel = record("own", [] {
    const Ref x = input("x", i32, {3, 4}, {.strides = {8, 1}});
    const Ref out = output("out", i32, {2});
    const Value row = scalar("row", i64);
    const Value half = scalar("half", f16);
    run_scoped([&](Scope& scope) {
      const Ref words = scope.shared("words", i32, {2, 2});
      run_ptx(R"({ .reg .b32 a$$, b$$; ld.global.b32 a$$, [$0]; cvt.rni.s32.f16 b$$, $2;
                   st.shared.v2.b32 [$1], {a$$, b$$}; })",
              {x[{row, 1}], words[row - 1], half}, {.leader_only = true});
      sync_block();
      out.store(words[1].load());
    });
  });
  CHECK(run(kernel, {{"x", counting(20)}, {"row", {2}}, {"half", {-5}}}).at("out") ==
        Numbers{17, -5});
}

TEST_CASE("own PTX runs in every thread, or in one of each warpgroup", "[device]") {
  const bool leader_only = GENERATE(false, true);
  const Kernel kernel = record("count", [&] {
    warpgroup_axis("warpgroup", 2);
    run_ptx("red.global.add.u32 [$0], 1;", {in_out("count", u32, {})}, {leader_only});
  });
  CHECK(run(kernel, {{"count", {0}}}).at("count") == Numbers{leader_only ? 2.0 : 256.0});
}

TEST_CASE("own PTX gets an accumulator's registers, and a peer's memory", "[device]") {
  const Kernel kernel = record("fragment", [] {
    const Ref out = output("out", f32, {4});
    const Axis rank = rank_axis("rank", 2);
    run_scoped([&](Scope& scope) {
      const Ref sums = scope.accumulator(f32, {64, 16});
      sums.store((iota({64, 16}, 0) * 100 + iota({64, 16}, 1) + rank.as(i32)).as(f32));
      run_ptx(
          "{ .reg .b32 t; .reg .pred p; mov.b32 t, %tid.x; setp.eq.b32 p, t, 0;"
          "  @p st.global.v4.f32 [$1], $0; }",
          {sums[{whole, slice(8, 8)}], remote_ref(out, 1 - rank)});
    });
  });
  CHECK(run(kernel).at("out") == Numbers{9, 10, 809, 810, 8, 9, 808, 809});
}

TEST_CASE("misuse of own PTX") {
  refused("without operands a $ is written $$", [] { run_ptx("mov.b32 $0, 1;"); });
  refused("a $ starts $0 to $0", [] { run_ptx("$1", {constant(i32, 1)}); });
  refused("takes scalars and refs, not i32[8]", [] { run_ptx("", {iota({8})}); });
  refused("no 8-bit registers", [] { run_ptx("", {constant(i8, 1)}); });
  refused("a 4-bit element has no address", [] { run_ptx("", {input("x", i4, {8})}); });
}

}  // namespace
}  // namespace inlay::test
