// The library's kernels have no findings, and the command says so.
#include "inlay/dsl/kernels/library.h"

#include "inlay/tests/support/catch.h"
#include "inlay/tests/tools/command/sandbox.h"
#include "inlay/tools/command/check/check.h"

namespace inlay::test {
namespace {

using namespace command;

void check_is_clean(const std::string& kernel, const Words& parameters, int ranks = 1) {
  const Request request{make_job(find_kernel(kernel), parse_settings(parameters), ranks)};
  const CheckPlan plan(request, {.schedules = 4});
  INFO(kernel << " " << to_string(request.job.given) << " on " << ranks);
  CHECK(plan.launches == (find_kernel(kernel).ranks > 1 ? 3 : 1));
  CHECK(to_string(plan.run(request.job.kernel.compiled())).empty());
}

TEST_CASE("each library kernel is clean as it comes") {
  for (const KernelDescription& kernel : detail::library_kernels()) check_is_clean(kernel.name, {});
}

TEST_CASE("the collective matmuls are clean on 2, 3 and 8 ranks, over three launches") {
  const std::string kernel = GENERATE("all_gather_matmul", "matmul_reduce_scatter");
  const int ranks = GENERATE(2, 3, 8);
  const std::string cluster = GENERATE("none", "m", "n");
  check_is_clean(kernel,
                 {"m=130", "n=72", "k=48", "tile_n=16", "tile_k=16", "max_concurrent_steps=2",
                  "cluster_dimension=" + cluster},
                 ranks);
}

TEST_CASE("the sums of few rows and of many are clean on 2, 3 and 8 ranks") {
  const int ranks = GENERATE(2, 3, 8);
  check_is_clean("matmul_reduce_scatter", {"m=3", "n=72", "k=48"}, ranks);
  const std::string norm = GENERATE("false", "true");
  for (const std::string m : {"1", "33", "260"}) {
    check_is_clean("matmul_all_reduce", {"m=" + m, "n=72", "k=48", "residual=true", "norm=" + norm},
                   ranks);
  }
}

TEST_CASE("the expert-parallel kernels are clean on 2, 3 and 8 ranks") {
  const std::string kernel = GENERATE("dispatch_matmul", "matmul_combine");
  const int ranks = GENERATE(2, 3, 8);
  for (const std::string dtype : {"bf16", "e4m3"})
    check_is_clean(kernel, {"tokens=20", "groups=2", "n=128", "k=128", "dtype=" + dtype}, ranks);
}

TEST_CASE("so is the dispatch's largest tile") {
  check_is_clean("dispatch_matmul",
                 {"tokens=100", "groups=1", "n=256", "k=64", "epilogue=swiglu", "tile_m=144",
                  "tile_n=128", "epi_tile_m=16", "wg_dimension=n", "swap_operands=true"},
                 2);
}

TEST_CASE("the library's kernels are clean where threads copy, and in every type") {
  check_is_clean("matmul", {"m=130", "n=257", "k=300"});
  for (const std::string cluster : {"m", "n"}) {
    check_is_clean("matmul", {"m=130", "n=73", "k=99", "tile_n=16", "tile_k=16",
                              "max_concurrent_steps=2", "cluster_dimension=" + cluster});
  }
  check_is_clean("matmul", {"m=130", "n=72", "k=0", "dynamic_m=true"});
  check_is_clean("all_gather_matmul", {"m=70", "n=33", "k=35"}, 3);
  for (const std::string dtype : {"f32", "tf32", "f16", "e4m3", "i8", "u4"}) {
    check_is_clean("block_matmul", {"m=70", "n=33", "k=150", "dtype=" + dtype});
  }
  check_is_clean("attention", {"q_len=130", "kv_len=200", "dim=64", "causal=true", "window=70"});
  for (const char* kernel : {"rms_norm", "softmax"}) {
    check_is_clean(kernel, {"rows=70", "width=7"});
    check_is_clean(kernel, {"rows=2", "width=20001"});
  }
}

TEST_CASE("the command refuses a large problem, and suggests one that it takes") {
  const Sandbox sandbox;
  sandbox.check_refused({"check", "matmul", "m=8192", "n=8192", "k=4096", "tile_n=128"},
                        "give smaller sizes, such as k=512 m=1024 n=1024\n");
  sandbox.check_refused({"check", "all_gather_matmul", "m=1024", "n=4096", "k=4096"},
                        "give smaller sizes, such as k=512 m=256 n=512\n");
  sandbox.check_refused({"check", "matmul", "--launches", "65"}, "at most 64 launches");
  sandbox.check_refused({"check", "matmul", "--schedules", "0"}, "--schedules");
  sandbox.check_refused({"check", "matmul", "--watchdog", "loud"}, "--watchdog");
  sandbox.check_refused({"run", "matmul", "--deadline", "nan"}, "--deadline is from");
}

TEST_CASE("the command says what it left untried, in text and in JSON") {
  const Sandbox sandbox;
  const Words words{"check", "attention", "q_len=130", "kv_len=64", "dim=64", "--schedules", "1"};
  const std::string text = sandbox.output_of(words);
  check_mentions(text, {"untried inlay/dsl/kernels/attention/attention.cpp:", " never ran\n",
                        "blocks were never starved", "no findings"});
  Words for_json = words;
  for_json.emplace_back("--json");
  const std::string json = sandbox.output_of(for_json);
  CHECK(json.starts_with(R"({"kernel":"attention","schedules":1,"launches":1,"findings":[],)"));
  check_mentions(json, {R"({"file":"inlay/dsl/kernels/attention/attention.cpp","line":)",
                        "\"starved_blocks\":1}\n"});
}

TEST_CASE("the command passes its choice of watchdog to the compiler") {
  const Sandbox sandbox;
  const auto reads_clock = [&](const char* kernel, const char* watchdog) {
    return sandbox.output_of({"dump", kernel, "--emit", "ptx", "--watchdog", watchdog})
               .find("%globaltimer") != std::string::npos;
  };
  CHECK_FALSE(reads_clock("all_gather_matmul", "off"));
  CHECK(reads_clock("all_gather_matmul", "on"));
  CHECK_FALSE(reads_clock("matmul", "off"));
  CHECK(reads_clock("matmul", "on"));
  CHECK_CONTAINS(sandbox.output_of({"check", "matmul", "--watchdog", "debug"}), "no findings");
}

}  // namespace
}  // namespace inlay::test
