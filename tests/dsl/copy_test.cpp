// Copies, and the scopes that hold their buffers.
#include "inlay/tests/dsl/semantics.h"

namespace inlay::test {
namespace {

// Copies `source` into a new buffer, and waits for it.
Ref fetch(Scope& scope, const Ref& source, int64_t swizzle = 0) {
  const Ref buffer = scope.shared("buffer", source.dtype(), source.shape(), {swizzle});
  const Barrier landed = scope.barrier("landed");
  copy_gmem_to_smem(source, buffer, landed);
  landed.wait();
  return buffer;
}

bool is_all_by_tma(const Kernel& kernel) {
  return dump(kernel, Emit::resources).find("copies by threads") == std::string::npos;
}

// Exchanges a view of "x" with "other", once by copies and once by a load and a store. They have to
// agree, and the report has to give `reason`.
void check_copy_by_threads(const std::string& reason, const Shape& shape,
                           const OperandOptions& options, int64_t span,
                           const std::function<Ref(const Ref&, const Value& at)>& view_of) {
  INFO(reason);
  int64_t count = 0;
  const auto exchange = [&](bool by_copies) {
    return record("exchange", [&] {
      const Ref x = in_out("x", f16, {shape.begin(), shape.end()}, options);
      const Ref view = view_of(x, scalar("at", i64));
      const Shape tile = view.shape();
      const Ref other = in_out("other", f16, {tile.begin(), tile.end()});
      count = size_of(tile);
      if (!by_copies) return other.store(view.swap(other.load()));
      run_scoped([&](Scope& scope) {
        const Ref buffer = fetch(scope, view);
        other.store(buffer.swap(other.load()));
        copy_smem_to_gmem(buffer, view);
      });
    });
  };
  const Kernel by_copies = exchange(true);
  CHECK_CONTAINS(dump(by_copies, Emit::resources), reason);
  const Harness copies(by_copies);
  const Harness reference(exchange(false));
  for (const double at : {0, 130, 136}) {
    const Arrays inputs{{"x", random_numbers(f16, span)}, {"other", counting(count)}, {"at", {at}}};
    const Arrays results = copies.launch({inputs}).front();
    const Arrays expected = reference.launch({inputs}).front();
    for (const char* name : {"x", "other"}) CHECK_SAME(results.at(name), expected.at(name));
  }
}

}  // namespace

TEST_CASE("copies and threads agree on every swizzle and box split", "[device]") {
  const auto [dtype, rows, columns, swizzle] =
      GENERATE(table<DType, int64_t, int64_t, int64_t>({{f32, 3, 4, 0},
                                                        {f32, 5, 512, 0},
                                                        {i8, 512, 16, 0},
                                                        {i64, 7, 16, 128},
                                                        {bf16, 64, 24, 16},
                                                        {f16, 16, 48, 32},
                                                        {bf16, 9, 96, 64},
                                                        {f16, 64, 192, 128},
                                                        {i16, 320, 16, 32}}));
  CAPTURE(to_string(dtype), rows, columns, swizzle);
  const Kernel kernel = record("both_ways", [&] {
    const Ref x = input("x", dtype, {rows, columns});
    const Ref by_threads = output("by_threads", dtype, {rows, columns});
    const Ref by_copy = output("by_copy", dtype, {rows, columns});
    run_scoped([&](Scope& scope) {
      scope.shared("odd", i8, {3}).store(0);
      const Ref buffer = fetch(scope, x, swizzle);
      by_threads.store(buffer.load());
      buffer.store(-x.load());
      copy_smem_to_gmem(buffer, by_copy);
    });
  });
  std::mt19937_64 random(2);
  Numbers x = small_integers(rows * columns, random, 100);
  const Arrays results = run(kernel, {{"x", x}});
  CHECK_SAME(results.at("by_threads"), x);
  for (double& element : x) element = -element;
  CHECK_SAME(results.at("by_copy"), x);
}

TEST_CASE("warps that share a tile's many boxes wait for what the leader waits for", "[device]") {
  const int64_t boxes = GENERATE(7, 8, 9, 15, 16, 17, 18);
  const bool reads_back = GENERATE(false, true);
  CAPTURE(boxes, reads_back);
  const Kernel kernel = record("boxes", [&] {
    const Ref x = in_out("x", f32, {6, 8, boxes * 32});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f32, {8, boxes * 32}, {128});
      const Barrier landed = scope.barrier("landed");
      loop(3, [&](const Value& i) {
        copy_gmem_to_smem(x[reads_back ? i + 2 : i], buffer, landed);
        landed.wait();
        // After this store's barrier, nothing else makes the warps wait for each other.
        buffer.store(buffer.load() + 1);
        copy_smem_to_gmem(buffer, x[i + 3]);
        reads_back ? wait_smem_to_gmem() : wait_smem_to_gmem_reads();
      });
    });
  });
  CHECK(is_all_by_tma(kernel));
  const int64_t tile = 8 * boxes * 32;
  Numbers expected = counting(3 * tile);
  for (int64_t at = 0; at < 3 * tile; ++at)
    expected.push_back(expected[reads_back ? 2 * tile + at : at] + 1);
  for (uint64_t seed = 0; seed < 3; ++seed)
    CHECK_SAME(run(kernel, {{"x", counting(6 * tile)}}, {.seed = seed}).at("x"), expected);
}

TEST_CASE("a copy clips to its view, not to the view's parent", "[device]") {
  const Harness harness(record("clip", [] {
    const Ref x = input("x", f32, {20, 48});
    const Ref y = in_out("y", f32, {20, 48});
    const Ref seen = output("seen", f32, {8, 32});
    const Value top = scalar("top", i64);
    const Value height = scalar("height", i64);
    const Value width = scalar("quads", i64) * 4;
    const Value row = scalar("row", i64);
    const auto window = [&](const Ref& whole_array) {
      return whole_array[{slice(top, height), slice(8, width)}][{slice(row, 8), slice(4, 32)}];
    };
    run_scoped([&](Scope& scope) {
      const Ref buffer = fetch(scope, window(x), 64);
      seen.store(buffer.load());
      buffer.store(-1);
      copy_smem_to_gmem(buffer, window(y));
    });
  }));
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 30; ++trial) {
    const int top = pick(random, {0, 3, 15, 25});
    const int height = pick(random, {0, 1, 5, 12, 100});
    const int quads = pick(random, {0, 2, 6, 9, 20});
    const int row = pick(random, {0, 0, 2, 9});
    CAPTURE(top, height, quads, row);
    Numbers seen(256);
    Numbers y = counting(960, 1);
    for (int i = row; i < row + 8 && i < height && top + i < 20; ++i) {
      for (int j = 4; j < 36 && j < quads * 4 && 8 + j < 48; ++j) {
        seen[(i - row) * 32 + j - 4] = std::exchange(y[(top + i) * 48 + 8 + j], -1);
      }
    }
    const Arrays results = harness
                               .launch({{{"x", counting(960, 1)},
                                         {"y", counting(960, 1)},
                                         {"top", {1.0 * top}},
                                         {"height", {1.0 * height}},
                                         {"quads", {1.0 * quads}},
                                         {"row", {1.0 * row}}}})
                               .front();
    CHECK_SAME(results.at("seen"), seen);
    CHECK_SAME(results.at("y"), y);
  }
}

TEST_CASE("a copy far outside its tensor touches nothing", "[device]") {
  const double row = GENERATE(-0x1p32, -8.0, 4.0, 0x1p32);
  const Kernel kernel = record("far", [] {
    const Ref x = in_out("x", f32, {4, 8});
    const Ref seen = output("seen", f32, {4, 8});
    const Ref window = x[slice(scalar("row", i64), 4)];
    run_scoped([&](Scope& scope) {
      const Ref buffer = fetch(scope, window);
      seen.store(buffer.load());
      copy_smem_to_gmem(buffer, window);
    });
  });
  CHECK(run(kernel, {{"x", counting(32, 1)}, {"row", {row}}}) ==
        Arrays{{"x", counting(32, 1)}, {"seen", Numbers(32)}});
}

TEST_CASE("boxes past a ragged end stay aligned", "[device]") {
  const Kernel kernel = record("ragged", [] {
    const Value n = extent("n");
    const Ref x = input("x", f32, {n});
    const Ref out = output("out", f32, {n});
    const Slice part =
        slice((grid_axis("block", ceil_div(n, 1536)) * 1536 + scalar("zero", i64)) & -4, 1536);
    run_scoped([&](Scope& scope) { out[part].store(fetch(scope, x[part]).load()); });
  });
  CHECK_SAME(
      run(kernel, {{"x", counting(1001)}, {"zero", {0}}}, {.extents = {{"n", 1001}}}).at("out"),
      counting(1001));
}

TEST_CASE("a copy clips at the near edge too", "[device]") {
  const auto halo = [](const std::function<void(Scope&, const Ref&)>& body) {
    return run(record("halo",
                      [&] {
                        const Ref x = in_out("x", f32, {8});
                        run_scoped([&](Scope& scope) { body(scope, x); });
                      }),
               {{"x", counting(8, 1)}})
        .at("x");
  };
  CHECK(halo([](Scope& s, const Ref& x) { x.store(fetch(s, x[slice(-4, 8)]).load()); }) ==
        Numbers{0, 0, 0, 0, 1, 2, 3, 4});
  const auto store = [](Scope& s, const Ref& x) {
    copy_smem_to_gmem(fetch(s, x), x[slice(-4, 8)]);
  };
  const auto nested = [](Scope& s, const Ref& x) {
    x.store(fetch(s, x[slice(4, 4)][slice(-4, 8)]).load());
  };
  CHECK(halo(store) == Numbers{5, 6, 7, 8, 5, 6, 7, 8});
  CHECK(halo(nested) == Numbers{0, 0, 0, 0, 5, 6, 7, 8});
}

TEST_CASE("threads do a copy that TMA cannot, and the report says why", "[device]") {
  const auto as_it_is = [](const Ref& x, const Value&) { return x; };
  check_copy_by_threads("must start at a multiple of 16 bytes, not at 260", {8, 256}, {}, 2048,
                        [](const Ref& x, const Value&) { return x[{whole, slice(130, 64)}]; });
  check_copy_by_threads("only when", {8, 256}, {}, 2048,
                        [](const Ref& x, const Value& at) { return x[{whole, slice(at, 64)}]; });
  check_copy_by_threads("only when", {8, 466}, {.strides = {512, 1}}, 4050,
                        [](const Ref& x, const Value&) { return x[{whole, slice(448, 64)}]; });
  check_copy_by_threads("the length of a row", {8, 4}, {.strides = {8, 1}}, 60, as_it_is);
  check_copy_by_threads("the stride of dimension 0", {8, 8}, {.strides = {9, 1}}, 71, as_it_is);
  check_copy_by_threads("aligned to 16 bytes, not 2", {8, 8}, {.alignment = 2}, 64, as_it_is);
  check_copy_by_threads("its stride must be 1", {8, 8}, {}, 64,
                        [](const Ref& x, const Value&) { return x.transposed(); });
  check_copy_by_threads("it needs 6 dimensions", {2, 2, 2, 2, 2, 8}, {}, 256, as_it_is);
}

TEST_CASE("a store that is cut off within 16 bytes spares its neighbours", "[device]") {
  const bool is_open = GENERATE(false, true);
  const Kernel kernel = record("spare", [&] {
    const Ref y = in_out("y", i8, {32, 512});
    const Value open = scalar("width", i64);
    const Ref view = y[{whole, slice(0, is_open ? Term(open) : 466)}];
    run_scoped([&](Scope& scope) {
      const Ref ones = scope.shared("ones", i8, {32, 128}, {128});
      ones.store(1);
      loop(4, [&](const Value& i) { copy_smem_to_gmem(ones, view[{whole, slice(i * 128, 128)}]); });
    });
  });
  Numbers expected(16384);
  for (size_t at = 0; at < expected.size(); ++at) expected[at] = at % 512 < 466 ? 1 : 7;
  CHECK_SAME(run(kernel, {{"y", Numbers(16384, 7)}, {"width", {466}}}).at("y"), expected);
}

TEST_CASE("each stage of a tiny tile is within TMA's reach", "[device]") {
  const Kernel kernel = record("stages", [] {
    const Ref x = input("x", f32, {3, 4});
    const Ref out = output("out", f32, {3, 4});
    run_scoped([&](Scope& scope) {
      const Ref ring = scope.shared("ring", f32, {3, 4});
      const Barrier landed = scope.barrier("landed", 3);
      loop(3, [&](const Value& stage) { copy_gmem_to_smem(x[stage], ring[stage], landed); });
      landed.wait();
      out.store(ring.load());
    });
  });
  CHECK(is_all_by_tma(kernel));
  CHECK(run(kernel, {{"x", counting(12)}}).at("out") == counting(12));
}

TEST_CASE("a swizzled tile behind a small buffer keeps its pattern", "[device]") {
  const Kernel kernel = record("behind", [] {
    const Ref x = input("x", f16, {64, 64});
    const Ref out = output("out", f16, {2, 64, 64});
    run_scoped([&](Scope& outer) {
      const Ref small = fetch(outer, x[0]);
      run_scoped([&](Scope& inner) {
        const Ref tile = fetch(inner, x, 128);
        tile[0].store(small.load());
        out[0].store(tile.load());
        copy_smem_to_gmem(tile, out[1]);
      });
    });
  });
  CHECK(is_all_by_tma(kernel));
  const Numbers x = random_numbers(f16, 4096);
  Numbers twice = x;
  twice.insert(twice.end(), x.begin(), x.end());
  CHECK_SAME(run(kernel, {{"x", x}}).at("out"), twice);
}

TEST_CASE("a copy out sees what every thread has just written, launch after launch", "[device]") {
  const Harness harness(record("add_one", [] {
    const Ref x = input("x", f32, {128});
    const Ref out = output("out", f32, {128});
    run_scoped([&](Scope& scope) {
      const Ref buffer = fetch(scope, x);
      buffer.store(buffer.load() + 1);
      copy_smem_to_gmem(buffer, out);
    });
  }));
  std::vector<Arrays> launches(100);
  for (int at = 0; at < 100; ++at) launches[at]["x"] = counting(128, 1e3 * at);
  const std::vector<Arrays> results = harness.launch(launches);
  for (int at = 0; at < 100; ++at) CHECK_SAME(results[at].at("out"), counting(128, 1e3 * at + 1));
}

TEST_CASE("copies by TMA and by threads keep their order and their waits", "[device]") {
  const uint64_t seed = GENERATE(range(0, 6));
  const Kernel kernel = record("mixed", [] {
    const Ref x = in_out("x", i32, {320});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", i32, {256});
      const Barrier landed = scope.barrier("landed");
      // The starts suit TMA for the load, for the store, for neither and for both.
      loop(12, [&](const Value& i) {
        copy_gmem_to_smem(x[slice(i * 3, 256)], buffer, landed);
        landed.wait();
        copy_smem_to_gmem(buffer, x[slice(i * 6 + i / 4 * 2 + 4, 256)]);
        wait_smem_to_gmem();
      });
    });
  });
  Numbers x = counting(320);
  for (int64_t i = 0; i < 12; ++i) {
    const Numbers buffer(x.begin() + i * 3, x.begin() + i * 3 + 256);
    const int64_t start = i * 6 + i / 4 * 2 + 4;
    std::copy_n(buffer.begin(), std::min<int64_t>(256, 320 - start), x.begin() + start);
  }
  CHECK_SAME(run(kernel, {{"x", counting(320)}}, {.seed = seed}).at("x"), x);
}

TEST_CASE("threads copy to and from a peer", "[device]") {
  const DType dtype = GENERATE(u4, f16);
  const Kernel kernel = record("peers", [&] {
    const Ref x = input("x", dtype, {3, 7});
    const Ref out = output("out", dtype, {3, 7});
    const Axis rank = rank_axis("rank", 3);
    run_scoped([&](Scope& scope) {
      copy_smem_to_gmem(fetch(scope, remote_ref(x, (rank + 1) % 3)),
                        remote_ref(out, (rank + 2) % 3));
    });
  });
  Numbers x = random_numbers(dtype, 63);
  const Numbers out = run(kernel, {{"x", x}}).at("out");
  std::rotate(x.begin(), x.end() - 21, x.end());
  CHECK_SAME(out, x);
}

TEST_CASE("a copy follows permuted and indexed views", "[device]") {
  const Kernel kernel = record("permuted", [] {
    const Ref x = input("x", f32, {2, 3, 5, 4});
    const Ref out = output("out", f32, {5, 3, 4});
    run_scoped(
        [&](Scope& scope) { copy_smem_to_gmem(fetch(scope, x[1].permuted({1, 0, 2})), out); });
  });
  Numbers expected;
  for (int row = 0; row < 15; ++row) {
    const int first = 60 + row % 3 * 20 + row / 3 * 4;
    for (const double element : counting(4, first)) expected.push_back(element);
  }
  CHECK_SAME(run(kernel, {{"x", counting(120)}}).at("out"), expected);
}

TEST_CASE("multicast fills every block's buffer", "[device]") {
  const auto [blocks, rows, columns] = GENERATE(table<int64_t, int64_t, int64_t>(
      {{2, 64, 32}, {2, 8, 128}, {4, 32, 32}, {2, 3, 32}, {1, 8, 32}}));
  CAPTURE(blocks, rows, columns);
  const Kernel kernel = record("multicast", [&] {
    const Ref x = input("x", f32, {rows, columns});
    const Ref out = output("out", f32, {blocks, rows, columns});
    const Axis block = cluster_axis("block", blocks);
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f32, {rows, columns}, {128});
      const Barrier landed = scope.barrier("landed");
      copy_gmem_to_smem(x, buffer, landed, {.multicast = block});
      landed.wait();
      out[block].store(buffer.load());
    });
  });
  Numbers expected;
  for (int64_t at = 0; at < blocks * rows * columns; ++at)
    expected.push_back(at % (rows * columns));
  CHECK_SAME(run(kernel, {{"x", counting(rows * columns)}}, {.sms = 4}).at("out"), expected);
}

TEST_CASE("raw copies share one expectation", "[device]") {
  const Kernel kernel = record("raw", [] {
    const Ref x = input("x", f32, {2, 32});
    const Ref out = output("out", f32, {2, 32});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f32, {2, 32});
      const Barrier landed = scope.barrier("landed");
      landed.arrive_expecting(256);
      for (const int row : {0, 1}) copy_gmem_to_smem(x[row], buffer[row], landed, {.raw = true});
      landed.wait_parity(0);
      out.store(buffer.load());
    });
  });
  CHECK_SAME(run(kernel, {{"x", counting(64)}}).at("out"), counting(64));
}

TEST_CASE("a scope's copies are done with its bytes before the next scope has them", "[device]") {
  const uint64_t seed = GENERATE(range(0, 6));
  const Kernel kernel = record("reuse", [] {
    const Ref out = output("out", f32, {4, 256});
    loop(2, [&](const Value& lap) {
      for (const int half : {0, 1}) {
        run_scoped([&](Scope& scope) {
          const Value row = lap * 2 + half;
          const Ref buffer = scope.shared("buffer", f32, {256});
          buffer.store(row.as(f32));
          copy_smem_to_gmem(buffer, out[row]);
        });
      }
    });
  });
  Numbers expected;
  for (const double row : {0, 1, 2, 3}) expected.insert(expected.end(), 256, row);
  CHECK_SAME(run(kernel, {}, {.seed = seed}).at("out"), expected);
  CHECK(compile(kernel).launch.shared_bytes == 1024);
}

TEST_CASE("a full wait makes a copy's data visible, and a read wait frees its source", "[device]") {
  const uint64_t seed = GENERATE(range(0, 6));
  const Kernel kernel = record("waits", [] {
    const Ref out = output("out", f32, {3, 256});
    run_scoped([&](Scope& scope) {
      const Ref buffer = scope.shared("buffer", f32, {256});
      buffer.store(1);
      copy_smem_to_gmem(buffer, out[0]);
      wait_smem_to_gmem_reads();
      buffer.store(2);
      copy_smem_to_gmem(buffer, out[1]);
      wait_smem_to_gmem();
      out[2].store(out[0].load() + out[1].load());
    });
  });
  Numbers expected;
  for (const double row : {1, 2, 3}) expected.insert(expected.end(), 256, row);
  CHECK_SAME(run(kernel, {}, {.seed = seed}).at("out"), expected);
}

TEST_CASE("a refill never overtakes the loads of its stage", "[device]") {
  // Rows of 128 go by TMA, and those of 127 by the loader's threads.
  const int64_t width = GENERATE(128, 127);
  const Kernel kernel = record("refill", [&] {
    const Ref x = input("x", f32, {1000, width});
    const Ref out = output("out", f32, {1000, width});
    const Axis warpgroup = warpgroup_axis("warpgroup", 2);
    run_scoped([&](Scope& scope) {
      Pipeline(scope, warpgroup, {{"x", f32, {width}}}, {.stages = 2})
          .run(
              1000, [&](const Value& step) { return std::vector{x[step]}; },
              [&](const Step& step) { out[step.index].store(step.blocks[0].load()); });
    });
  });
  CHECK_SAME(run(kernel, {{"x", counting(1000 * width)}}).at("out"), counting(1000 * width));
}

TEST_CASE("a pipeline hands over each block once, across runs", "[device]") {
  const auto [stages, delay] = GENERATE(table<int64_t, int64_t>({{1, 0}, {2, 0}, {3, 1}, {4, 3}}));
  const int64_t compute_warpgroups = GENERATE(1, 2);
  CAPTURE(stages, delay, compute_warpgroups);
  // Runs of 0 to 5 steps, of blocks that are smaller than TMA's alignment.
  const Kernel kernel = record("pipeline", [&] {
    const Ref x = input("x", f32, {15, 4});
    const Ref loaded = output("loaded", f32, {compute_warpgroups, 15, 4});
    const Ref forwarded = output("forwarded", f32, {compute_warpgroups, 15, 4});
    const Axis warpgroup = warpgroup_axis("warpgroup", compute_warpgroups + 1);
    run_scoped([&](Scope& scope) {
      const Pipeline pipeline(scope, warpgroup, {{"x", f32, {4}}},
                              {.stages = stages, .delay_release = delay});
      loop(6, [&](const Value& steps) {
        const Value first = steps * (steps - 1) / 2;
        pipeline.run(
            steps, [&](const Value& step) { return std::vector{x[first + step]}; },
            [&](const Step& step) {
              loaded[{warpgroup, first + step.index}].store(step.blocks[0].load());
              const Ref row = forwarded[{warpgroup, first + step.index}];
              when(
                  step.index % 3 != 1, [&] { copy_smem_to_gmem(step.blocks[0], row); },
                  [&] { row.store(step.blocks[0].load()); });
            });
      });
    });
  });
  Numbers for_each_warpgroup;
  for (int64_t at = 0; at < 60 * compute_warpgroups; ++at) for_each_warpgroup.push_back(at % 60);
  for (const uint64_t seed : {0, 1, 2}) {
    const Arrays results = run(kernel, {{"x", counting(60)}}, {.seed = seed});
    CHECK_SAME(results.at("loaded"), for_each_warpgroup);
    CHECK_SAME(results.at("forwarded"), for_each_warpgroup);
  }
}

}  // namespace inlay::test
