// All of `bench` but its clock runs on the emulator. The cases tagged [.gpu] add the clock.
#include <algorithm>

#include "inlay/inlay.h"
#include "inlay/tests/support/catch.h"
#include "inlay/tests/tools/command/sandbox.h"
#include "inlay/tools/command/bench/matmul_baselines.h"
#include "inlay/tools/command/bench/sweep.h"

namespace inlay::test {
namespace {

using namespace command;
using Status = Measurement::Status;

// Runs each contender on the last operand set, and says that they took 10, 20, 30... microseconds.
std::vector<double> scripted_timer(std::span<const Contender> contenders, size_t sets, Load load) {
  REQUIRE(sets >= 2);
  std::vector<double> times;
  for (const Contender& contender : contenders) {
    contender.enqueue(sets - 1);
    for (const Stream& stream : contender.streams) stream.synchronize();
    times.push_back(10.0 * (times.size() + 1) + (load == Load::sustained ? 5 : 0));
  }
  return times;
}

struct EmulatedBench {
  EmulatedBench(const KernelDescription& kernel, const Settings& given,
                std::optional<int> ranks = {}, const CompileOptions& compiling = {}) {
    const Rig rig{Device::emulator(),
                  scripted_timer,
                  true,
                  [&](const Measurement& result) { results.push_back(result); },
                  [&](std::string_view text) { warnings += text; },
                  {.compiling = compiling}};
    const Benchmark benchmark = benchmark_of(kernel.name);
    for (const SweepGroup& group : plan_sweep(benchmark, given, ranks)) {
      measure(kernel, benchmark, group, rig);
    }
  }

  std::vector<Measurement> results;
  std::string warnings;
};

TEST_CASE("without sizes, a sweep covers the suite") {
  const Benchmark matmul = benchmark_of("matmul");
  const std::vector<SweepGroup> suite =
      plan_sweep(matmul, {{"tile_k", "32,64"}, {"dtype", "f16"}}, {});
  REQUIRE(suite.size() == 13);
  CHECK(to_string(suite.back().problem) == "b_layout=nk dtype=f16 k=8192 m=16 n=8192");
  CHECK(suite.back().configurations.size() == 2);

  const Benchmark gather = benchmark_of("all_gather_matmul");
  CHECK(plan_sweep(gather, {}, {}).size() == 3);
  CHECK(plan_sweep(gather, {}, 4).size() == 1);
  CHECK(plan_sweep(gather, {}, 4).front().ranks == 4);
}

TEST_CASE("matmul has further suites, and the random one is always the same") {
  const auto suite = [](const char* kernel, const char* name) {
    return with_suite(benchmark_of(kernel), kernel, name).suite;
  };
  const std::vector<Settings> random = suite("matmul", "random");
  REQUIRE(random.size() == 20);
  CHECK(to_string(random.back()) == "b_layout=nk k=8512 m=3 n=3328");
  int thin = 0;
  for (const Settings& shape : random) {
    const Parameters sizes(shape);
    CHECK((sizes.integer("m") >= 1 && sizes.integer("m") <= 8192));
    thin += sizes.integer("m") <= 128 ? 1 : 0;
    for (const int64_t size : {sizes.integer("n"), sizes.integer("k")}) {
      CHECK((size % 64 == 0 && size >= 512 && size <= 16384));
    }
  }
  CHECK(thin >= 3);
  CHECK(suite("matmul", "random:0") == random);
  CHECK(suite("matmul", "random:1") != random);
  for (const char* name : {"random:", "random:-1", "random:1x", "random:99999999999999999999"}) {
    CHECK_THROWS_AS(suite("matmul", name), ArgumentError);
  }
  CHECK(to_string(suite("matmul", "8bit").back()) == "b_layout=nk dtype=i8 k=8192 m=8192 n=8192");
  CHECK(to_string(suite("matmul", "swiglu").at(0)) ==
        "b_layout=nk epilogue=swiglu k=4096 m=4096 n=28672");
  CHECK_CONTAINS(message_of<ArgumentError>([&] { suite("matmul", "all"); }),
                 "or swiglu, not 'all'");
  CHECK_CONTAINS(message_of<ArgumentError>([&] { suite("softmax", "random"); }),
                 "softmax takes no --suite");
}

TEST_CASE("a result's error is measured, and its bits compared with a second launch's") {
  const EmulatedBench bench(find_kernel("matmul"),
                            {{"m", "64"}, {"n", "64"}, {"k", "64"}, {"out_dtype", "bf16,f32"}});
  // Sums of about 8 round to bf16 in steps of 2^-5 or 2^-4.
  CHECK((bench.results.at(0).error > 0.005 && bench.results[0].error < 0.03));
  CHECK(bench.results.at(1).error.value() < 1e-5);
  CHECK_CONTAINS(to_json(bench.results[0]), R"("repeats": true)");

  const KernelDescription counter{.name = "counter", .build = [] {
                                    return record("counter", [] {
                                      const Ref launches = scratch("launches", i32, {});
                                      const Ref out = output("out", i32, {});
                                      when(sm_count() < 0, [&] { launches.store(0); });
                                      launches.store(launches.load() + 1);
                                      out.store(launches.load());
                                    });
                                  }};
  CHECK_CONTAINS(to_text(EmulatedBench(counter, {}).results.at(0)),
                 "a second launch gave other bits");
}

TEST_CASE("overlapping launches are timed beside the same kernel without") {
  const Settings sizes{{"m", "8"}, {"n", "8"}, {"k", "8"}};
  const EmulatedBench bench(find_kernel("matmul"), sizes, {}, {.overlap_launches = true});
  CHECK_CONTAINS(to_text(bench.results.at(0)), "2.000x the speed of launches in turn");
}

TEST_CASE("cuBLASLt's result is a witness only for a bare product") {
  const auto is_bare = [](const Words& words) {
    return is_bare_product(
        parameters_with_defaults(find_kernel("matmul"), parse_settings(words), {}));
  };
  CHECK(is_bare({"out_dtype=f32"}));
  CHECK(is_bare({"dtype=e4m3", "b_layout=nk"}));
  CHECK(is_bare({"dtype=i8", "b_layout=nk"}));
  CHECK_FALSE(is_bare({"dtype=i8", "b_layout=nk", "out_dtype=bf16"}));
  CHECK_FALSE(is_bare({"out_dtype=e4m3"}));
  CHECK_FALSE(is_bare({"b_scale=row"}));
  CHECK_FALSE(is_bare({"epilogue=swiglu"}));
}

TEST_CASE("lists multiply") {
  const Benchmark matmul = benchmark_of("matmul");
  const std::vector<SweepGroup> groups = plan_sweep(
      matmul, {{"m", "64,128"}, {"grid_tile_width", "4,8,16"}, {"cluster_dimension", "none,m"}},
      {});
  REQUIRE(groups.size() == 2);
  CHECK(to_string(groups[1].problem) == "m=128");
  REQUIRE(groups[1].configurations.size() == 6);
  CHECK(to_string(groups[1].configurations[4]) == "cluster_dimension=m grid_tile_width=8");

  const auto complaint = [&](const Settings& given) {
    return message_of<ArgumentError>([&] { plan_sweep(matmul, given, {}); });
  };
  CHECK(complaint({{"m", "64,"}}) == "m=64, has an empty item");
  const std::string many = "0,1,2,3,4,5,6,7,8,9,10";
  CHECK_CONTAINS(complaint({{"m", many}, {"n", many}, {"k", many}, {"tile_k", many}}),
                 "limit is 10000");
}

TEST_CASE("a refused configuration does not stop a sweep") {
  const EmulatedBench bench(
      find_kernel("matmul"),
      {{"m", "64"}, {"n", "64"}, {"k", "64"}, {"max_concurrent_steps", "0,1000,2"}});
  REQUIRE(bench.results.size() == 3);
  CHECK(bench.results[0].status == Status::refused);
  CHECK(bench.results[1].status == Status::refused);
  CHECK_CONTAINS(to_json(bench.results[1]), R"("status": "refused", "time_us": null)");
  CHECK(bench.results[2].status == Status::timed);
  CHECK(bench.results[2].all.contains("tile_n"));
  CHECK_CONTAINS(to_json(bench.results[2]), R"("baseline": "cuBLASLt", "baseline_us": null)");
  CHECK_CONTAINS(bench.warnings, "no cuBLASLt baseline");
}

TEST_CASE(
    "the all-gather is checked against copies and matmuls, and timed beside the matmuls alone") {
  const EmulatedBench bench(find_kernel("all_gather_matmul"),
                            {{"m", "128"}, {"n", "64"}, {"k", "128"}, {"b_layout", "kn,nk"}}, 2);
  REQUIRE(bench.results.size() == 2);
  for (const Measurement& result : bench.results) {
    CHECK_CONTAINS(result.remark, "all elements agree with copies and matmuls");
    CHECK(result.speed() == 2.0);
    CHECK(result.flops == 2.0 * 256 * 128 * 128);
  }
  CHECK(to_text(bench.results[0]) ==
        "all_gather_matmul --ranks 2 b_layout=kn k=128 m=128 n=64: 10.0 us, 1 TFLOP/s, sustained "
        "15.0 us; 2.000x the speed of matmuls alone (20.0 us), 1.00x its error, sustained 1.667x; "
        "3.000x the speed of "
        "copies and matmuls (30.0 us), 1.00x its error, sustained 2.333x; no cuBLASLt");
}

TEST_CASE("the reduce-scatter is checked against matmuls and copies") {
  const EmulatedBench bench(
      find_kernel("matmul_reduce_scatter"),
      {{"m", "64"}, {"n", "64,33"}, {"k", "32"}, {"partial_dtype", "f32,bf16"}}, 3);
  REQUIRE(bench.results.size() == 4);
  for (const Measurement& result : bench.results) {
    CHECK_CONTAINS(result.remark, "all elements agree with copies and matmuls");
    CHECK_CONTAINS(to_json(result), R"("path": "mapped", "processes": 1, "time_us": 10,)");
  }
}

TEST_CASE("a wrong result is not timed") {
  KernelDescription kernel = find_kernel("matmul");
  kernel.reference = [](const Inputs&, const OutputElement&) { return 1000; };
  const EmulatedBench bench(kernel, {{"m", "8"}, {"n", "8"}, {"k", "8"}});
  REQUIRE(bench.results.size() == 1);
  CHECK_CONTAINS(to_text(bench.results[0]), "WRONG: 64 of 64 checked elements differ");
  CHECK_CONTAINS(to_json(bench.results[0]), R"("status": "wrong", "time_us": null)");
}

TEST_CASE("any text stays one valid JSON string") {
  const Measurement result{.kernel = "a\"b\\c\n{}%s\xc3\xa9\xff\xed\xa0\x80",
                           .device = "GPU",
                           .all = {{"n", "-3"}, {"x\t", "007"}},
                           .timing = {1.5}};
  CHECK(to_json(result) ==
        R"({"kernel": "a\"b\\c\n{}%s)"
        "\u00e9\ufffd\ufffd\ufffd\ufffd"
        R"(", "params": {"n": -3, "x\t": "007"}, "device": "GPU", )"
        R"("ranks": 1, "status": "timed", "time_us": 1.5, "baseline": null, "baseline_us": null, )"
        R"("speed": null, "tflops": null, "remark": ""})");
}

TEST_CASE("bench compile needs no GPU") {
  const Sandbox box;
  const std::string json = box.output_of({"bench", "compile", "--json"});
  CHECK(std::ranges::count(json, '\n') == 9);
  check_mentions(json, {R"("stage": "compile", "time_us": )", R"("peak_mb": )", R"("operations": )",
                        R"("device": "emulator", "stage": "emulate", "time_us": )"});
  box.check_refused({"bench", "compile", "m=8"}, "takes only --json");
}

TEST_CASE("bench says when there is no GPU to time") {
  const Finished finished = Sandbox().shell(R"(CUDA_VISIBLE_DEVICES= "$0" bench matmul)");
  CHECK(finished.status == 2);
  CHECK_CONTAINS(finished.err, "bench needs a Hopper GPU");
}

TEST_CASE("bench times each kind of kernel on a GPU", "[.gpu]") {
  const Sandbox box;
  const std::string matmul =
      box.output_of({"bench", "matmul", "m=384", "n=512", "k=640", "b_layout=kn,nk", "--json"});
  CHECK(std::ranges::count(matmul, '\n') == 2);
  check_mentions(matmul, {"all elements agree with cuBLASLt"});
  CHECK(matmul.find("null") == std::string::npos);

  const std::string narrow =
      box.output_of({"bench", "matmul", "m=384", "n=512", "k=640", "b_layout=nk", "dtype=e4m3,i8",
                     "epilogue=none,swiglu", "--json"});
  CHECK(std::ranges::count(narrow, '\n') == 4);
  CHECK(narrow.find("null") == std::string::npos);

  const std::string blocks = box.output_of(
      {"bench", "block_matmul", "m=384", "n=512", "k=640", "dtype=bf16,tf32,f32", "--json"});
  CHECK(std::ranges::count(blocks, '\n') == 3);
  CHECK(blocks.find("null") == std::string::npos);

  CHECK_CONTAINS(box.output_of({"bench", "all_gather_matmul", "m=256", "--ranks", "2"}),
                 "x the speed of matmuls alone");
  box.output_of({"dump", "matmul", "-o", "own.mlir"});
  CHECK_CONTAINS(box.output_of({"bench", "own.mlir", "--json"}), R"("baseline": null)");
}

}  // namespace
}  // namespace inlay::test
