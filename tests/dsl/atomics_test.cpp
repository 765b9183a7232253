// Every atomic on every type, their memory orders, a cluster's shared memory, and barrier tests.
#include <algorithm>
#include <cmath>

#include "inlay/tests/dsl/lines.h"
#include "inlay/tests/dsl/refusal.h"

namespace inlay::test {
namespace {

using Atomic = Value (Elements::*)(const detail::NewValue&, MemoryOrder) const;

struct Update {
  const char* rule;  // Of `rules_of`; null for an exchange.
  Atomic atomic;
};

constexpr std::array<Update, 7> updates{{{"+", &Elements::atomic_add},
                                         {"min", &Elements::atomic_min},
                                         {"max", &Elements::atomic_max},
                                         {nullptr, &Elements::atomic_exchange},
                                         {"&", &Elements::atomic_and},
                                         {"|", &Elements::atomic_or},
                                         {"^", &Elements::atomic_xor}}};

uint64_t updated(const Update& update, const std::vector<Rule>& rules, uint64_t old,
                 uint64_t value) {
  if (update.rule == nullptr) return value;
  const auto rule = std::ranges::find(rules, update.rule, &Rule::name);
  REQUIRE(rule != rules.end());
  return rule->expect(old, value);
}

// Runs `body` on the array, or on a copy of it in shared memory.
void in_either_memory(const Ref& array, bool is_shared,
                      const std::function<void(const Ref&)>& body) {
  run_scoped([&](Scope& scope) {
    const Ref target = is_shared ? scope.shared("copy", array.dtype(), array.shape()) : array;
    if (is_shared) target.store(array.load());
    body(target);
    if (is_shared) array.store(target.load());
  });
}

TEST_CASE("an atomic does what its operator does, and gives the old value", "[device]") {
  const DType dtype = GENERATE(i16, u16, i32, u32, i64, u64, f16, bf16, f32);
  const bool is_shared = GENERATE(false, true);
  const int64_t width = GENERATE(77, 512);
  const int64_t rows = is_float(dtype) ? 5 : 8;
  CAPTURE(to_string(dtype), is_shared, width);
  std::mt19937_64 random(width);
  const Kernel kernel = record("atomics", [&] {
    const Ref x = in_out("x", dtype, {rows, width});
    const Ref values = input("values", dtype, {rows, width});
    const Ref guesses = input("guesses", dtype, {width});
    const Ref olds = output("olds", dtype, {rows, width});
    in_either_memory(x, is_shared, [&](const Ref& target) {
      for (int64_t row = 0; row < rows; ++row) {
        const MemoryOrder order =
            pick(random, {MemoryOrder::relaxed, MemoryOrder::relaxed, MemoryOrder::acquire,
                          MemoryOrder::release, MemoryOrder::acquire_release});
        const Elements some =
            width == 77 ? Elements(target[row]).where(iota({width}) != 5) : Elements(target[row]);
        const Value value = values[row].load();
        const Value guess = guesses.load();
        olds[row].store(row == 0 ? some.atomic_compare_exchange(guess, value, order)
                                 : (some.*updates[row - 1].atomic)(value, order));
      }
    });
  });
  BitArrays inputs;
  for (const char* name : {"x", "values"}) {
    inputs[name] = random_elements(dtype, rows * width, random);
    // The hardware's sum of f32 takes subnormal numbers for zero.
    std::ranges::replace_if(
        inputs[name],
        [&](uint64_t bits) {
          return dtype == f32 && std::fabs(decode_element(f32, bits)) < 1e-30 && (bits << 33) != 0;
        },
        0);
  }
  for (int64_t at = 0; at < width; ++at)
    inputs["guesses"].push_back(inputs["x"][at] ^ (at % 3 == 0 ? 1 : 0));
  Bits x = inputs["x"];
  Bits olds(x.size());
  const std::vector<Rule> rules = rules_of(dtype);
  for (int64_t at = 0; at < rows * width; ++at) {
    if (width == 77 && at % width == 5) continue;
    olds[at] = x[at];
    const uint64_t value = inputs["values"][at];
    x[at] = at >= width   ? updated(updates[at / width - 1], rules, x[at], value)
            : at % 3 == 0 ? x[at]
                          : value;
  }
  const BitArrays results = run_bits(kernel, inputs);
  CHECK_ELEMENTS(dtype, results.at("x"), x);
  CHECK_ELEMENTS(dtype, results.at("olds"), olds);
}

TEST_CASE("many CTAs meet at one float maximum, minimum and sum", "[device]") {
  const DType dtype = GENERATE(f16, bf16, f32);
  const int64_t ctas = on_gpu() ? 200 : 6;
  const Kernel kernel = record("contended", [&] {
    const Ref x = input("x", dtype, {ctas, 100});
    const Ref out = in_out("out", dtype, {3});
    const Value own = x[grid_axis("cta", ctas)].load();
    Elements(out, {full(i32, {100}, 0)}).atomic_max(own);
    Elements(out[1]).atomic_min(reduce_min(own));
    Elements(out[2]).atomic_add(1);
  });
  std::mt19937_64 random(8);
  Numbers x = small_integers(ctas * 100, random, 100);
  const auto [least, most] = std::ranges::minmax(x);
  const Numbers start{-HUGE_VAL, HUGE_VAL, 0};
  CHECK(run(kernel, {{"x", x}, {"out", start}}).at("out") ==
        Numbers{most, least, static_cast<double>(ctas)});
  x[150] = -std::nan("");
  const Numbers spoiled = run(kernel, {{"x", x}, {"out", start}}).at("out");
  CHECK((std::isnan(spoiled[0]) && std::isnan(spoiled[1])));
}

Kernel last_one_sums(int64_t ctas, MemoryOrder order) {
  return record("last", [&] {
    const Ref count = in_out("count", i32, {});
    const Ref out = output("out", i32, {512});
    const Ref parts = scratch("parts", i32, {ctas, 512});
    const Axis cta = grid_axis("cta", ctas);
    parts[cta].store(iota({512}) + cta.as(i32));
    const Value ticket = Elements(count).atomic_add(1, order);
    when(ticket == ctas - 1, [&] {
      out.store(loop(ctas, full(i32, {512}, 0), [&](const Value& at, const Value& total) {
        return total + parts[at].load();
      }));
    });
  });
}

TEST_CASE("an atomic that releases and acquires hands over the whole warpgroup's stores",
          "[device]") {
  const int64_t ctas = on_gpu() ? 500 : 5;
  Numbers expected = counting(512);
  for (double& value : expected)
    value = (value + static_cast<double>(ctas - 1) / 2) * static_cast<double>(ctas);
  CHECK_SAME(run(last_one_sums(ctas, MemoryOrder::acquire_release), {{"count", {0}}}).at("out"),
             expected);
}

TEST_CASE("with a weaker order the checker finds that race") {
  const MemoryOrder order =
      GENERATE(MemoryOrder::relaxed, MemoryOrder::acquire, MemoryOrder::release);
  const CheckReport report = check([&](const Mesh& mesh) {
    const Buffer count = mesh.device(0).allocate(i32, {});
    const Buffer out = mesh.device(0).allocate(i32, {512});
    count.fill_bytes({});
    jit(last_one_sums(3, order), mesh)(count, out);
    mesh.synchronize();
  });
  CHECK_CONTAINS(to_string(report), "race");
}

TEST_CASE("compare-and-swap makes a lock", "[device]") {
  const int64_t ctas = on_gpu() ? 100 : 4;
  const Kernel kernel = record("locked", [&] {
    const Ref lock = in_out("lock", i32, {});
    const Ref total = in_out("total", i32, {300});
    grid_axis("cta", ctas);
    while_loop(
        [&] { return Elements(lock).atomic_compare_exchange(0, 1, MemoryOrder::acquire) != 0; },
        [] {});
    total.store(total.load() + 1);
    Elements(lock).atomic_exchange(0, MemoryOrder::release);
  });
  CHECK(run(kernel, {{"lock", {0}}, {"total", Numbers(300)}}).at("total") == Numbers(300, ctas));
}

TEST_CASE("the CTAs of a cluster read, write and update each other's shared memory", "[device]") {
  std::mt19937_64 random(GENERATE(range(0, seed_count(12))));
  const DType dtype = pick(random, {u4, i8, bf16, f32, i64});
  const int64_t blocks = pick<int64_t>(random, {1, 2, 4});
  const Shape shape = pick<Shape>(random, {{7, 33}, {64, 64}, {1, 1}, {8, 256}});
  const int64_t swizzle = shape[1] % 64 == 0 && random() % 2 == 0 ? 32 : 0;
  CAPTURE(to_string(dtype), blocks, shape, swizzle);
  const Kernel kernel = record("ring", [&] {
    const Sizes sizes{blocks, shape[0], shape[1]};
    const Ref x = input("x", dtype, sizes);
    const Ref pulled = output("pulled", dtype, sizes);
    const Ref pushed = output("pushed", dtype, sizes);
    const Ref sums = output("sums", f32, {blocks, 5});
    const Axis own = cluster_axis("block", blocks);
    const Value next = (own + 1) % blocks;
    run_scoped([&](Scope& scope) {
      const Ref mine = scope.shared("mine", dtype, shape, {swizzle});
      const Ref inbox = scope.shared("inbox", dtype, shape, {swizzle});
      const Ref total = scope.shared("total", f32, {5});
      const Barrier posted = scope.barrier("posted");
      mine.store(x[own].load());
      total.store(0);
      cluster_ref(inbox, next).store(x[own].load());
      posted.arrive_on_block(next);
      posted.wait();
      copy_smem_to_gmem(inbox, pushed[own]);
      sync_cluster();
      pulled[own].store(cluster_ref(mine, next).load());
      Elements(cluster_ref(total, 0)).atomic_add((iota({5}) + own).as(f32));
      Elements(cluster_ref(total, next)[4]).atomic_max(-1);
      sync_cluster();
      sums[own].store(cluster_ref(total, 0).load());
      wait_smem_to_gmem();
    });
  });
  const Numbers x = random_numbers(dtype, blocks * size_of(shape));
  const auto rotated = [&](int64_t by) {
    Numbers numbers = x;
    std::ranges::rotate(numbers, numbers.begin() + by % blocks * size_of(shape));
    return numbers;
  };
  const Arrays results = run(kernel, {{"x", x}}, {.sms = 4});
  CHECK_SAME(results.at("pulled"), rotated(1));
  CHECK_SAME(results.at("pushed"), rotated(blocks - 1));
  for (int64_t at = 0; at < 5 * blocks; ++at)
    CHECK(results.at("sums")[at] == at % 5 * blocks + blocks * (blocks - 1) / 2.0);
}

Kernel peek(bool is_ordered) {
  return record("peek", [&] {
    const Value other = scalar("other", i64);
    const Ref out = output("out", i32, {2});
    const Axis own = cluster_axis("block", 2);
    run_scoped([&](Scope& scope) {
      const Ref slot = scope.shared("slot", i32, {});
      slot.store(own.as(i32));
      if (is_ordered) sync_cluster();
      out[own].store(cluster_ref(slot, other).load());
    });
  });
}

TEST_CASE("a block outside the cluster is a fault", "[device]") {
  CHECK(run(peek(true), {{"other", {1}}}).at("out") == Numbers{1, 1});
  CHECK_CONTAINS(message_of<DeviceFault>([] { run(peek(true), {{"other", {2}}}); }),
                 "the block of its cluster at index 2, and 0 to 1");
}

TEST_CASE("the checker finds a read of another block that nothing orders") {
  const CheckReport report = check([](const Mesh& mesh) {
    const Buffer out = mesh.device(0).allocate(i32, {2});
    jit(peek(false), mesh)(1, out);
    mesh.synchronize();
  });
  CHECK_CONTAINS(to_string(report), "race");
}

TEST_CASE("a barrier's test does not block, and acquires once it is true", "[device]") {
  const bool gathers = GENERATE(false, true);
  const Kernel kernel = record("poll", [&] {
    const Ref x = input("x", f32, {8, 64});
    const Ref y = output("y", f32, {8, 64});
    const Ref seen = output("seen", boolean, {3});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f32, {8, 64});
      const Barrier landed = scope.barrier("landed");
      seen[0].store(landed.test());
      gathers ? Elements(x, {iota({8})}).copy_to(buffer, landed)
              : copy_gmem_to_smem(x, buffer, landed);
      while_loop([&] { return ~landed.test(); }, [] {});
      y.store(buffer.load());
      seen[1].store(landed.test_parity(0));
      landed.wait();
      seen[2].store(landed.test());
    });
  });
  const Arrays results =
      run(kernel, {{"x", counting(512)}}, {.seed = static_cast<uint64_t>(GENERATE(0, 1, 2))});
  CHECK_SAME(results.at("y"), counting(512));
  CHECK(results.at("seen") == Numbers{0, 1, 0});
}

// Only one warp peeks, so the others see nothing change until they have voted with it.
TEST_CASE("a loop that polls a barrier and a semaphore ends by either", "[device]") {
  const auto polling = [](int wanted) {
    return record("poll", [=] {
      const Ref out = output("out", i32, {});
      const Semaphore count = semaphores("count");
      const Axis warpgroup = warpgroup_axis("warpgroup", 2);
      run_scoped([&](Scope& scope) {
        const Barrier never = scope.barrier("never");
        on_warpgroups({}, [&] {
          while_loop([&] { return ~never.test() & ~semaphore_peek(count, wanted); }, [] {});
          out.store(7);
        });
        when(warpgroup == 1, [&] {
          loop(3, [&](const Value&) {
            loop(200, [](const Value&) { run_ptx("nanosleep.u32 10;"); });
            semaphore_signal(count);
          });
        });
      });
    });
  };
  CHECK(run(polling(3), {}, {.seed = static_cast<uint64_t>(GENERATE(0, 1, 2))}).at("out") ==
        Numbers{7});
  if (!on_gpu()) CHECK_THROWS_AS(run(polling(4), {}, {.is_checked = false}), DeadlockError);
}

TEST_CASE("misuse of atomics, cluster views and tests") {
  refused("an atomic bit_and takes integers of 16 bits or more, not f32",
          [] { Elements(in_out("x", f32, {4})).atomic_and(1); });
  refused("takes integers of 16 bits or more, f16, bf16 or f32, not u8",
          [] { Elements(in_out("x", u8, {4})).atomic_add(1); });
  refused("f16, bf16 or f32, not tf32", [] { Elements(in_out("x", tf32, {4})).atomic_max(1); });
  refused("this needs i32, not f32",
          [] { Elements(in_out("x", i32, {4})).atomic_compare_exchange(constant(f32, 1), 1); });
  refused("only data in this block's own shared memory",
          [] { cluster_ref(input("x", f32, {4}), 0); });
  refused_in_scope("needs a cluster_axis",
                   [](Scope& scope) { cluster_ref(scope.shared("s", f32, {4}), 0); });
  refused_in_scope("cluster_ref is for shared memory",
                   [](Scope& scope) { remote_ref(scope.shared("s", f32, {4}), 0); });
  refused("a cluster has 2 blocks, so there is no block 2", [] {
    cluster_axis("block", 2);
    run_scoped([](Scope& scope) { cluster_ref(scope.shared("s", f32, {4}), 2); });
  });
  refused("but no copy, wgmma or PTX", [] {
    const Ref x = input("x", f32, {4});
    cluster_axis("block", 2);
    run_scoped([&](Scope& scope) {
      copy_gmem_to_smem(x, cluster_ref(scope.shared("s", f32, {4}), 1), scope.barrier("landed"));
    });
  });
  refused_in_scope("a parity is 0 or 1, not 2",
                   [](Scope& scope) { scope.barrier("b").test_parity(2); });
  refused_in_scope("this needs one barrier", [](Scope& scope) { scope.barriers("b", 2).test(); });
}

}  // namespace
}  // namespace inlay::test
