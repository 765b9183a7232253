// The checker from C++.
#include "inlay/inlay.h"
#include "inlay/tests/support/catch.h"

namespace inlay::test {
namespace {

Buffer zeros(const Device& device, DType dtype, const Shape& shape) {
  const Buffer buffer = device.allocate(dtype, shape);
  buffer.fill_bytes(std::byte{0});
  return buffer;
}

// For a kernel whose operands have constant shapes, without gaps.
CheckReport check_once(const Kernel& kernel, const CheckOptions& options = {}) {
  const CompiledKernel compiled = compile(kernel);
  const auto scenario = [&](const Mesh& mesh) {
    std::vector<Buffer> buffers;
    for (const OperandSpec& operand : kernel.signature().operands) {
      Shape shape;
      for (const Expr& size : operand.shape) shape.push_back(*size.as_constant());
      buffers.push_back(zeros(mesh.device(0), operand.dtype, shape));
    }
    const std::vector<Argument> arguments(buffers.begin(), buffers.end());
    Instance(compiled, mesh.device(0)).launch(mesh.stream(0), arguments);
  };
  return check(scenario, options);
}

Finding only_finding(const CheckReport& report, FindingKind kind) {
  INFO(to_string(report));
  REQUIRE(report.findings.size() == 1);
  CHECK(report.findings.front().kind == kind);
  return report.findings.front();
}

Kernel increment(const char* name, bool in_place = false) {
  return record(name, [&] {
    const Ref x = input("x", f32, {256});
    const Ref out = output("out", f32, {256});
    if (in_place) allow_in_place(out, x);
    out.store(x.load() + 1);
  });
}

TEST_CASE("launches are ordered by their stream and by the host, and by nothing else") {
  enum class Order : uint8_t { one_stream, synchronized, read_between, none };
  const Order order =
      GENERATE(Order::one_stream, Order::synchronized, Order::read_between, Order::none);
  const CheckReport report = check([&](const Mesh& mesh) {
    const Device& device = mesh.device(0);
    const Instance first(compile(increment("first")), device);
    const Instance second(compile(increment("second")), device);
    const std::array buffers{zeros(device, f32, {256}), zeros(device, f32, {256}),
                             zeros(device, f32, {256})};
    const Stream own = device.create_stream();
    first(own, buffers[0], buffers[1]);
    if (order == Order::synchronized) own.synchronize();
    if (order == Order::read_between) buffers[0].read();
    second(order == Order::one_stream ? own : device.create_stream(), buffers[1], buffers[2]);
  });
  CHECK(report.is_clean() == (order != Order::none));
  if (order != Order::none) return;
  const std::string text = only_finding(report, FindingKind::race).text;
  for (const char* part : {"in `first`", "in `second`", "one stream for the two launches"}) {
    CHECK_CONTAINS(text, part);
  }
}

TEST_CASE("an input that nobody wrote is uninitialised, and one array may be input and output") {
  const CompiledKernel kernel = compile(increment("increment", /*in_place=*/true));
  const auto in_place = [&](bool is_written) {
    return check([&](const Mesh& mesh) {
      const Buffer x = mesh.device(0).allocate(f32, {256});
      if (is_written) mesh.stream(0).copy(x, zeros(mesh.device(0), f32, {256}));
      Instance(kernel, mesh.device(0))(mesh.stream(0), x, x);
    });
  };
  CHECK(in_place(true).is_clean());
  CHECK_CONTAINS(only_finding(in_place(false), FindingKind::uninitialized).text, "`x`[");
}

TEST_CASE("each launch has to write its output again, but for the gaps") {
  const CompiledKernel kernel = compile(record("rows", [] {
    const Ref out = output("out", u4, {3, 6}, {.strides = {16, 1}});
    loop(scalar("rows", i64), [&](const Value& row) { out[row].store(15); });
  }));
  const auto twice = [&](int later_rows) {
    return check([&](const Mesh& mesh) {
      const Buffer storage = mesh.device(0).allocate(u4, {3, 16});
      const TensorView out{storage.view().address, u4, {3, 6}, {16, 1}};
      const Instance instance(kernel, mesh.device(0));
      instance(mesh.stream(0), out, 3);
      instance(mesh.stream(0), out, later_rows);
    });
  };
  CHECK(twice(3).is_clean());
  const Finding finding = only_finding(twice(1), FindingKind::unwritten_output);
  CHECK_CONTAINS(finding.text, "launch 2 never writes 12 of");
  CHECK_CONTAINS(finding.text, "`out`[1, 0]");
}

TEST_CASE("a report gives the author's index, whatever the layout") {
  const int64_t swizzle = GENERATE(0, 16, 32, 64, 128);
  const auto [row, column] = GENERATE(table<int, int>({{0, 0}, {5, 9}, {11, 70}, {15, 127}}));
  const Kernel kernel = record("one_element", [&, row = row, column = column] {
    warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      scope.shared("before", u8, {3}).store(0);
      scope.shared("tile", f16, {3, 16, 128}, {swizzle})[{2, row, column}].store(1);
    });
  });
  CHECK_CONTAINS(to_string(check_once(kernel)), "data race on `tile`[2, " + std::to_string(row) +
                                                    ", " + std::to_string(column) + "]");
}

TEST_CASE("repeats are folded, also when C++ has unrolled them") {
  const int line = __LINE__ + 4;
  const Kernel kernel = record("repeats", [] {
    const Ref out = output("out", f32, {8, 128});
    grid_axis("block", 5);
    for (int row = 0; row < 8; ++row) out[row].store(row);
  });
  const Finding finding =
      only_finding(check_once(kernel, {.schedules = 4, .seed = 7}), FindingKind::race);
  CHECK(finding.lines == std::vector<SourceLine>(2, {__FILE__, line}));
  CHECK(finding.count >= 4 * 4 * 8);
  CHECK(finding.seed == 7);
}

TEST_CASE("an old read is remembered behind many others") {
  const int64_t careless = GENERATE(-1, 0, 57, 98);
  const Kernel kernel = record("readers", [&] {
    const Ref table = in_out("table", f32, {});
    const Ref out = output("out", f32, {100});
    const Semaphore done = semaphores("done");
    const Axis block = grid_axis("block", 100);
    when(block == careless, [&] { semaphore_signal(done); });
    out[block].store(table.load());
    when(block != careless, [&] { semaphore_signal(done); });
    when(block == 99, [&] {
      semaphore_wait(done, 100);
      table.store(1);
    });
  });
  CHECK(check_once(kernel, {.sm_count = 8, .schedules = 3}).is_clean() == (careless < 0));
}

TEST_CASE("a pipeline is clean when a multicast is too small to share out, or goes by threads") {
  const int64_t width = GENERATE(4, 5);
  const Kernel kernel = record("small", [&] {
    const Ref x = input("x", f32, {7, width});
    const Ref out = output("out", f32, {4, 2, 7, width});
    const Axis block = cluster_axis("block", 4);
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    run_scoped([&](Scope& scope) {
      Pipeline(scope, warpgroup, {{"rows", f32, {width}, 0, block}})
          .run(
              7, [&](const Value& row) { return std::vector{x[row]}; },
              [&](const Step& step) {
                out[{block, warpgroup, step.index}].store(step.blocks[0].load());
              });
    });
  });
  CHECK(to_string(check_once(kernel, {.schedules = 9})).empty());
}

TEST_CASE("a multicast has to be waited for, whether TMA or threads copy it") {
  const int64_t width = GENERATE(256, 5);
  const bool waits = GENERATE(false, true);
  const Kernel kernel = record("multicast", [&] {
    const Ref x = input("x", f32, {2, width});
    const Axis block = cluster_axis("block", 2);
    run_scoped([&](Scope& scope) {
      const Barrier landed = scope.barrier("landed");
      copy_gmem_to_smem(x[1], scope.shared("row", f32, {width}), landed, {.multicast = block});
      if (waits) landed.wait();
    });
  });
  const CheckReport report = check_once(kernel, {.schedules = 4});
  CAPTURE(width, to_string(report));
  CHECK(report.is_clean() == waits);
  if (!waits) CHECK_CONTAINS(to_string(report), "wait() on the copy's barrier");
}

TEST_CASE("a wait for an atomic is not taken for a deadlock while its partner is starved") {
  const Kernel kernel = record("patient", [] {
    const Ref flag = in_out("flag", i32, {});
    const Axis block = grid_axis("block", 3);
    when(block == 0, [&] { Elements(flag).atomic_add(1); });
    while_loop([&] { return Elements(flag).atomic_add(0) == 0; }, [] {});
  });
  CHECK(to_string(check_once(kernel, {.schedules = 12})).empty());
}

TEST_CASE("neither a running maximum nor a long computation is taken for a deadlock") {
  const Kernel maximum = record("maximum", [] {
    const Ref most = in_out("most", i32, {});
    loop(5000, [&](const Value&) { Elements(most).atomic_max(0); });
  });
  CHECK(to_string(check_once(maximum, {.schedules = 1})).empty());
  const Kernel slow = record("slow", [] {
    const Ref flag = in_out("flag", i32, {});
    when(grid_axis("block", 2) == 0, [&] {
      const Value one =
          loop(100'000, 1.0, [](const Value&, const Value& x) { return x * 1.5 - 0.5; });
      Elements(flag).atomic_add(one.as(i32));
    });
    while_loop([&] { return Elements(flag).atomic_add(0) == 0; }, [] {});
  });
  CHECK(to_string(check_once(slow, {.schedules = 1})).empty());
}

TEST_CASE("by default a small kernel gets enough schedules to starve each of its blocks") {
  const int slow = GENERATE(-1, 0, 1, 2, 3);
  const Kernel kernel = record("one_short", [&] {
    const Ref parts = in_out("parts", f32, {6});
    const Semaphore ready = semaphores("ready");
    const Axis block = grid_axis("block", 5);
    when(block < 4, [&] {
      parts[block].store(1);
      semaphore_signal(ready);
    });
    when(block == 4, [&] {
      const Value one = loop(3000, 1.0, [](const Value&, const Value& x) { return x * 1.5 - 0.5; });
      semaphore_wait(ready, select(one > 0, slow < 0 ? 4 : 3, 4));
      parts[5].store(parts[std::max(slow, 0)].load());
    });
  });
  const CheckReport report = check_once(kernel);
  CHECK(report.is_clean() == (slow < 0));
  CHECK(report.schedules >= 2);
  if (slow < 0) CHECK(report.schedules > 12);
}

TEST_CASE("a report says how many blocks were never starved, and what would starve each") {
  const Kernel kernel = record("counted", [] {
    const Semaphore ready = semaphores("ready");
    grid_axis("block", 7);
    semaphore_signal(ready);
    semaphore_wait(ready, 7, {.decrement = false});
  });
  const CheckReport brief = check_once(kernel, {.schedules = 2});
  CHECK(brief.blocks == 7);
  CHECK(brief.starved_blocks == 2);
  CHECK_CONTAINS(describe_untried(brief), "5 of 7 blocks were never starved");
  CHECK_CONTAINS(describe_untried(brief), "28 schedules starve each");
  const CheckReport thorough = check_once(kernel, {.schedules = 28});
  CHECK(thorough.starved_blocks == 7);
  CHECK(describe_untried(thorough).empty());
}

TEST_CASE("a report lists the lines that never ran") {
  const int first = __LINE__;
  const Kernel kernel = record("partly", [] {
    const Value zero = input("zero", i32, {}).load();
    const Ref out = in_out("out", i32, {4});
    const Var count(zero);
    const auto put = [&](const Value& value) { out[0].store(value); };
    put(zero);
    when(zero + 2 > 5, [&] {
      put(zero + 2);  // CSE leaves nothing of this line.
    });
    when(zero == 0, [&] { out[1].store(1); }, [&] { out[1].store(2); });
    when(zero == 0, [&] { count.store(count.load() + 1); });
    when(zero != 0, [&] { count.store(count.load() + 2); });
    loop(2, [&](const Value& i) { when(i == 1, [&] { out[2].store(3); }); });
    loop(2, [&](const Value& i) { when(i == zero.as(i64) - 1, [&] { out[2].store(4); }); });
    out[3].store(loop(zero, count.load(), [&](const Value&, const Value& sum) {
      const Value square = sum * sum;
      return square + 1;
    }));
  });
  std::vector<SourceLine> expected;
  for (const int line : {8, 10, 12, 14, 16, 17}) expected.push_back({__FILE__, first + line});
  for (const Kernel& form : {kernel, Kernel::parse(dump(kernel, Emit::ir))}) {
    const CheckReport report = check_once(form);
    INFO(describe_untried(report));
    CHECK(report.is_clean());
    CHECK(report.unrun_lines == expected);
    CHECK_CONTAINS(describe_untried(report), to_string(expected.front()) + " never ran\n");
  }
}

TEST_CASE("a line has run if any role ran it, and the DSL's own branches are not listed") {
  const Kernel kernel = record("roles", [] {
    const Ref x = input("x", f32, {2, 8});
    const Ref out = output("out", f32, {2, 2, 8});
    const Ref last = output("last", f32, {});
    const Axis warpgroup = warpgroup_axis("warpgroup", 3);
    run_scoped([&](Scope& scope) {
      Pipeline(scope, warpgroup, {{"rows", f32, {8}}}, {.stages = 4, .delay_release = 3})
          .run(
              2, [&](const Value& row) { return std::vector{x[row]}; },
              [&](const Step& step) { out[{warpgroup, step.index}].store(step.blocks[0].load()); });
      when(warpgroup == 2, [&] { last.store(1); });
    });
  });
  CHECK(describe_untried(check_once(kernel)).empty());
}

TEST_CASE("a block that a step leaves as an earlier one had it is stale") {
  const int64_t width = GENERATE(128, 5);
  const auto along = GENERATE(parallel, sequential);
  const bool goes_through_scratch = GENERATE(false, true);
  const int64_t skipped = GENERATE(-1, 7);
  const Kernel kernel = record("skips", [&] {
    const Ref x = input("x", f32, {8, width});
    const Ref y = output("y", f32, {8, width});
    emit_pipeline({.grid = {along(8)},
                   .inputs = {{x, {1, width}}},
                   .outputs = {{y, {1, width}}},
                   .scratch = {{"kept", f32, {1, width}}}},
                  [&](const Ref& in, const Ref& out, const Ref& kept) {
                    const Ref target = goes_through_scratch ? kept : out;
                    when(program_id(0) != skipped, [&] { target.store(in.load()); });
                    if (goes_through_scratch) out.store(kept.load());
                  });
  });
  CAPTURE(width, along == parallel, goes_through_scratch, skipped);
  const CheckReport report = check_once(kernel, {.schedules = 4});
  if (skipped < 0 || (goes_through_scratch && along == sequential)) {
    CHECK(to_string(report).empty());
  } else {
    CHECK_CONTAINS(only_finding(report, FindingKind::uninitialized).text, "is stale");
  }
}

TEST_CASE("sums that have moved into registers still have to be cleared") {
  const bool is_scaled = GENERATE(false, true);
  const DType dtype = GENERATE(bf16, e4m3, f32);
  // Of the steps at which they are cleared.
  const int64_t period = GENERATE(2, 4, 0);
  const Kernel kernel = record("sums", [&] {
    const Ref x = input("x", dtype, {64, 64});
    const Ref out = output("out", f32, {2, 64, 64});
    loop(2, [&](const Value& trip) {
      run_scoped([&](Scope& scope) {
        const Ref sums = scope.shared("sums", f32, {64, 64});
        loop(2, [&](const Value& step) {
          [[maybe_unused]] const Value unused = sums.load() * 2;
          when(period > 0 ? (trip * 2 + step) % period == 0 : step == 1, [&] { sums.store(0); });
          const Value part = dot(x.load(), x.load());
          sums.store(sums.load() + (is_scaled ? part * 0.5 : part));
        });
        out[trip].store(sums.load());
      });
    });
  });
  CAPTURE(is_scaled, to_string(dtype), period);
  CHECK(std::ranges::count(compile(kernel).launch.shared_buffers, "sums",
                           &detail::SharedBuffer::name) == 0);
  const CheckReport report = check_once(kernel, {.schedules = 1});
  if (period == 2) {
    CHECK(to_string(report).empty());
  } else {
    CHECK_CONTAINS(only_finding(report, FindingKind::uninitialized).text, "check_test.cpp");
  }
}

TEST_CASE("an output's block holds nothing on its first visit, in whatever order that comes") {
  const bool starts_each = GENERATE(false, true);
  const int64_t width = GENERATE(128, 5);
  const Kernel kernel = record("backwards", [&] {
    const auto falling = [](const Value& i) { return BlockIndex{3 - i % 4, 0}; };
    block_call(
        {.grid = {sequential(8)}, .outputs = {{output("y", f32, {4, width}), {1, width}, falling}}},
        [&](const Ref& y) {
          when(program_id(0) < (starts_each ? 4 : 3), [&] { y.store(0); });
          y.store(y.load() + 1);
        });
  });
  const CheckReport report = check_once(kernel, {.schedules = 4});
  INFO(to_string(report));
  CHECK(report.is_clean() == starts_each);
}

TEST_CASE("what a scope left in its buffer is stale when it is entered again") {
  const int64_t stores = GENERATE(1, 2);
  const int64_t reader = GENERATE(0, 1);
  const Kernel kernel = record("again", [&] {
    const Ref out = output("out", f32, {2, 128});
    warpgroup_axis("warpgroup", 2);
    loop(2, [&](const Value& trip) {
      run_scoped([&](Scope& scope) {
        const Ref buffer = scope.shared("buffer", f32, {128});
        on_warpgroups({}, [&] { when(trip < stores, [&] { buffer.store(1); }); });
        sync_block();
        on_warpgroups({.first = reader}, [&] { out[trip].store(buffer.load()); });
      });
    });
  });
  const CheckReport report = check_once(kernel, {.schedules = 8});
  INFO(to_string(report));
  CHECK(report.is_clean() == (stores == 2));
}

TEST_CASE("a grid of no blocks writes nothing") {
  const Kernel kernel = record("none", [] {
    const Ref out = output("out", f32, {100});
    out[slice(grid_axis("block", sm_count() / 256) * 256, 256)].store(1);
  });
  CHECK_CONTAINS(only_finding(check_once(kernel), FindingKind::unwritten_output).text, "100 of");
}

TEST_CASE("a word stays watched while launches of many blocks update and read it in turn") {
  const bool is_ordered = GENERATE(true, false);
  const CompiledKernel adds = compile(record("adds", [] {
    grid_axis("block", 50);
    Elements(in_out("total", f32, {})).atomic_add(1);
  }));
  const CompiledKernel reads = compile(record("reads", [] {
    const Value total = input("total", f32, {}).load();
    output("out", f32, {50})[grid_axis("block", 50)].store(total);
  }));
  const CheckReport report = check(
      [&](const Mesh& mesh) {
        const Device& device = mesh.device(0);
        const Buffer total = zeros(device, f32, {});
        const Buffer out = zeros(device, f32, {50});
        const Instance add(adds, device);
        for (int round = 0; round < 3; ++round) {
          add(mesh.stream(0), total);
          Instance(reads, device)(mesh.stream(0), total, out);
        }
        Instance(adds, device)(is_ordered ? mesh.stream(0) : device.create_stream(), total);
      },
      {.schedules = 4});
  CHECK(report.is_clean() == is_ordered);
}

TEST_CASE("a race's remedy speaks of atomics only if the kernel has some of its own") {
  const bool has_own_atomic = GENERATE(false, true);
  const Kernel kernel = record("racy", [&] {
    const Value block = grid_axis("block", 2);
    in_out("nibbles", u4, {2})[block].store(1);
    const Ref count = in_out("count", i32, {});
    if (has_own_atomic) Elements(count).atomic_add(1);
    in_out("last", i64, {}).store(block);
  });
  CHECK_CONTAINS(dump(kernel, Emit::ptx), ".global.or.b32");
  const std::string text = only_finding(check_once(kernel), FindingKind::race).text;
  CHECK((text.find("An atomic orders nothing") != std::string::npos) == has_own_atomic);
}

TEST_CASE("what was found is kept when a schedule is given up") {
  const Kernel kernel = record("racy_and_endless", [] {
    const Ref count = in_out("count", u64, {});
    grid_axis("block", 2);
    while_loop([&] { return count.load() + 1 != 0; }, [&] { count.store(count.load() + 1); });
  });
  const CheckReport report = check_once(kernel, {.seed = 3, .max_instructions = 100'000});
  CHECK(report.findings.front().kind == FindingKind::race);
  CHECK_CONTAINS(report.findings.back().text, "is still running");
}

TEST_CASE("a failed assertion is a finding, and a mistake of the host is an exception") {
  const Kernel kernel = record(
      "asserts", [] { device_assert(input("x", i32, {}).load() > 0, "x is 100% {positive}"); });
  const Finding finding = only_finding(check_once(kernel), FindingKind::fault);
  CHECK_CONTAINS(finding.text, "x is 100% {positive}");
  CHECK(finding.count == 2);
  const auto forgets_x = [&](const Mesh& mesh) { jit(kernel, mesh.device(0))(mesh.stream(0)); };
  CHECK_THROWS_AS(check(forgets_x), ArgumentError);
}

TEST_CASE("a position outside an operand is a finding") {
  const int64_t page = GENERATE(-1, 3, 4, 1000);
  const CheckReport report = check_once(record("pages", [&] {
    const Value zero = input("table", i32, {}).load();
    output("out", f32, {128}).store(input("cache", f32, {4, 128})[zero + page].load());
  }));
  REQUIRE(report.is_clean() == (page == 3));
  if (page == 3) return;
  CHECK_CONTAINS(only_finding(report, FindingKind::fault).text,
                 "dimension 0 of 'cache' at index " + std::to_string(page));
}

TEST_CASE("a fault comes before the race that its skipped wait allows") {
  const auto hand_over = [](int awaited) {
    return check_once(record("hand_over", [&] {
      const Ref zero = input("zero", i32, {1});
      const Ref box = in_out("box", f32, {256});
      const Ref out = output("out", f32, {256});
      const Semaphore ready = semaphores("ready", {2});
      const Axis block = grid_axis("block", 2);
      when(block == 0, [&] {
        box.store(1);
        semaphore_signal(ready[1]);
      });
      when(block == 1, [&] {
        semaphore_wait(ready[zero[0].load() + awaited], 1);
        out.store(box.load());
      });
    }));
  };
  CHECK(hand_over(1).is_clean());
  const std::vector<Finding> findings = hand_over(2).findings;
  REQUIRE(findings.size() == 2);
  CHECK_CONTAINS(findings[0].text, "index 2 of an array of 2 semaphores");
  CHECK(findings[1].kind == FindingKind::race);
  CHECK_CONTAINS(findings[1].text, "it came after a fault");
}

TEST_CASE("a loop that never ends is given up, at its line") {
  const int line = __LINE__ + 3;
  const Kernel kernel = record("endless", [] {
    const Ref count = in_out("count", u64, {});
    while_loop([&] { return count.load() + 1 != 0; }, [&] { count.store(count.load() + 1); });
  });
  const std::string message =
      message_of<ResourceError>([&] { check_once(kernel, {.max_instructions = 100'000}); });
  CHECK_CONTAINS(message, to_string({__FILE__, line}) + ": `endless` is still running");
}

TEST_CASE("the checker refuses what is too large, and bad options") {
  const auto allocates = [](const Mesh& mesh) { mesh.device(0).allocate(u8, {(1 << 28) + 256}); };
  CHECK_CONTAINS(message_of<ResourceError>([&] { check(allocates); }),
                 "follows at most 268435456; give smaller sizes");
  const Kernel many = record("many", [] { grid_axis("block", 65'537); });
  CHECK_CONTAINS(message_of<ResourceError>([&] { check_once(many); }), "65537 blocks");
  const auto idles = [](const Mesh&) {};
  CHECK_THROWS_AS(check(idles, {.ranks = 17}), ArgumentError);
  CHECK_THROWS_AS(check(idles, {.ranks = 0}), ArgumentError);
  CHECK_THROWS_AS(check(idles, {.sm_count = 0}), ArgumentError);
  CHECK_THROWS_AS(check(idles, {.schedules = 0}), ArgumentError);
  CHECK_THROWS_AS(check({}), ArgumentError);
}

}  // namespace
}  // namespace inlay::test
