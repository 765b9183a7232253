// The command from outside, on library kernels and dumped IR.
#include <random>

#include "inlay/compiler/kernel.h"
#include "inlay/tests/support/catch.h"
#include "inlay/tests/support/devices.h"
#include "inlay/tests/tools/command/sandbox.h"

namespace inlay::test {
namespace {

namespace fs = std::filesystem;
using detail::HostArray;

Words on_test_device(Words arguments) {
  arguments.insert(arguments.end(), {"--device", on_gpu() ? "cuda" : "emulator"});
  return arguments;
}

// Small integers, so that the product is exact.
struct IntegerMatmul {
  IntegerMatmul(const Sandbox& box, int64_t m, int64_t n, int64_t k) : product(m * n) {
    std::mt19937 generator(5);
    std::vector<double> a(m * k);
    std::vector<double> b(k * n);
    std::vector<double> b_transposed(n * k);
    for (double& value : a) value = generator() % 7 - 3.0;
    for (int64_t i = 0; i < k * n; ++i)
      b[i] = b_transposed[i % n * k + i / n] = generator() % 7 - 3.0;
    for (int64_t at = 0; at < m * n; ++at) {
      for (int64_t i = 0; i < k; ++i) product[at] += a[at / n * k + i] * b[i * n + at % n];
    }
    box.save("a.npy", array_of(i64, {m, k}, a));
    box.save("kn.npy", array_of(f32, {k, n}, b));
    box.save("nk.npy", array_of(f16, {n, k}, b_transposed));
  }

  std::vector<double> product;
};

TEST_CASE("help and version") {
  const Sandbox box;
  CHECK_CONTAINS(box.output_of({"--help"}), "bench");
  CHECK_CONTAINS(box.output_of({"run", "--help"}), "--in NAME=FILE.npy");
  CHECK_CONTAINS(box.output_of({"--version"}), "inlay ");
  box.check_refused({}, "Subcommands");
  box.check_refused({"walk"}, "walk");
}

TEST_CASE("list shows operands, parameters and defaults") {
  const Sandbox box;
  const std::string all = box.output_of({"list"});
  CHECK(all.starts_with("matmul: "));
  check_mentions(all, {"\nall_gather_matmul: ", "a shard along dimension 1"});
  const std::string one = box.output_of({"list", "matmul", "dynamic_m=true", "k=72"});
  check_mentions(one, {"a    input   bf16[m, 72]", "b_layout              kn"});
  CHECK(one.find("all_gather") == std::string::npos);
}

TEST_CASE("dump shows each form, and each pass") {
  const Sandbox box;
  const auto dumped = [&](const char* form) {
    return box.output_of({"dump", "matmul", "--emit", form});
  };
  CHECK(box.output_of({"dump", "matmul"}) == dumped("ir"));
  CHECK_CONTAINS(dumped("ir"), "inlay.wgmma");
  CHECK_CONTAINS(dumped("lowered"), "llvm.func");
  CHECK_CONTAINS(dumped("llvm"), "nvptx64");
  CHECK_CONTAINS(dumped("ptx"), ".target sm_90a");
  CHECK_CONTAINS(dumped("resources"), "shared memory");
  CHECK(box.output_of({"dump", "matmul", "--after", pass_names().back()}) == dumped("lowered"));
  CHECK(box.output_of({"dump", "matmul", "--after", pass_names().front()}) != dumped("lowered"));
  CHECK_CONTAINS(box.output_of({"dump", "matmul", "--emit", "ptx", "tile_n=40", "dtype=f16"}),
                 "m64n40k16.f32.f16.f16");
}

TEST_CASE("run checks the library kernels on random data", "[device]") {
  const Sandbox box;
  const std::string report = box.output_of(on_test_device({"run", "matmul", "--sms", "2"}));
  CHECK((report.find("device  emulator\n") == std::string::npos) == on_gpu());
  check_mentions(report, {"ranks   1 of 2 SMs\nresult  all 65536 elements match the reference\n"});
  CHECK_CONTAINS(
      box.output_of(on_test_device({"run", "matmul", "m=130", "n=72", "k=200", "dtype=f16",
                                    "out_dtype=f32", "b_layout=nk", "dynamic_m=true"})),
      "all 9360 elements match");
  CHECK_CONTAINS(box.output_of(on_test_device({"run", "all_gather_matmul"})),
                 "all 262144 elements match the reference, in each of 3 launches");
}

TEST_CASE("run checks block_matmul in the types that matmul lacks", "[device]") {
  const std::string dtype = GENERATE("f32", "tf32", "e4m3", "i8", "i4");
  CHECK_CONTAINS(Sandbox().output_of(on_test_device(
                     {"run", "block_matmul", "m=64", "n=64", "k=64", "dtype=" + dtype})),
                 "all 4096 elements match the reference");
}

TEST_CASE("run takes sizes from files, and shards and joins whole arrays", "[device]") {
  const Sandbox box;
  const IntegerMatmul matmul(box, 192, 72, 40);
  const std::string odd = "it's \"out\" $(x)=\n.npy";
  for (const std::string layout : {"kn", "nk"}) {
    for (const Words& kernel : {Words{"matmul"}, Words{"matmul", "dynamic_m=true"},
                                Words{"all_gather_matmul", "--ranks", "3"}}) {
      Words arguments{"run",   "--in",      "a=a.npy", "--in", "b=" + layout + ".npy",
                      "--out", "out=" + odd};
      arguments.insert(arguments.end(), kernel.begin(), kernel.end());
      arguments.insert(arguments.end(), {"b_layout=" + layout, "out_dtype=f32"});
      CAPTURE(arguments);
      CHECK_CONTAINS(box.output_of(on_test_device(arguments)), "all 13824 elements match");
      CHECK(box.load(odd).shape() == Shape{192, 72});
      CHECK((values_of(box.load(odd)) == matmul.product));
      fs::remove(box.path(odd));
    }
  }
}

TEST_CASE("dumped IR runs with nothing but its signature", "[device]") {
  const Sandbox box;
  const IntegerMatmul matmul(box, 128, 32, 16);
  box.output_of(
      {"dump", "all_gather_matmul", "--ranks", "2", "m=64", "n=16", "k=16", "-o", "ring.mlir"});
  CHECK(box.output_of({"dump", "ring.mlir"}) == box.read("ring.mlir"));
  const std::string report = box.output_of(on_test_device(
      {"run", "ring.mlir", "--in", "a=a.npy", "--in", "b=kn.npy", "--out", "out=out.npy"}));
  check_mentions(report, {"ranks   2 of", "the result was not checked"});
  CHECK((values_of(box.load("out.npy")) == matmul.product));
  box.check_refused({"run", "ring.mlir", "--ranks", "3"}, "written for --ranks 2, not 3");

  box.output_of({"dump", "matmul", "dynamic_m=true", "n=8", "k=8", "-o", "open.mlir"});
  box.output_of(on_test_device({"run", "open.mlir", "m=5", "--out", "out=out.npy"}));
  CHECK(box.load("out.npy").shape() == Shape{5, 8});
  box.check_refused({"run", "open.mlir", "m=-1"}, "from 0 to 2147483647, not -1");
  box.check_refused({"run", "open.mlir", "n=8"}, "no parameter 'n'; it has m");
}

TEST_CASE("the seed picks the data, and each launch has its own") {
  const Sandbox box;
  const auto result = [&](const char* seed, const char* launches) {
    return box.output_of({"run", "matmul", "m=8", "n=8", "k=8", "--seed", seed, "--launches",
                          launches, "--out", "out=/dev/stdout"});
  };
  CHECK(result("1", "1").starts_with("\x93NUMPY"));
  CHECK(result("1", "1") == result("1", "1"));
  CHECK(result("1", "1") != result("3", "1"));
  CHECK(result("1", "3") == result("3", "1"));
}

TEST_CASE("without a GPU, auto says why it emulates, and cuda is refused") {
  const Sandbox box;
  const Finished automatic = box.shell(R"(CUDA_VISIBLE_DEVICES= "$0" run matmul m=8 n=8 k=8)");
  CHECK(automatic.status == 0);
  CHECK_CONTAINS(automatic.out, "device  emulator, as no Hopper GPU can be used (");
  const Finished forced = box.shell(R"(CUDA_VISIBLE_DEVICES= "$0" run matmul --device cuda)");
  CHECK(forced.status == 2);
  CHECK(forced.out.empty());
}

TEST_CASE("bad words are refused with the rule and the value") {
  const Sandbox box;
  box.check_refused({"run"}, "KERNEL is required");
  box.check_refused({"run", "matmull"},
                    "no kernel 'matmull'; give one of matmul, all_gather_matmul");
  box.check_refused({"list", "matmul", "q=1"}, "matmul has no parameter 'q'; it has m, n, k");
  box.check_refused({"run", "matmul", "m"}, "expected name=value, not 'm'");
  box.check_refused({"run", "matmul", "m="}, "expected name=value, not 'm='");
  box.check_refused({"run", "matmul", "m=1", "m=2"}, "m is given twice");
  box.check_refused({"run", "matmul", "m=1e3"}, "m must be a 64-bit integer, not '1e3'");
  box.check_refused({"run", "matmul", "n=99999999999999999999"}, "n must be a 64-bit integer");
  box.check_refused({"run", "matmul", "m=-5"}, "-5");
  box.check_refused({"run", "matmul", "k=-13"}, "13");
  box.check_refused({"run", "matmul", "dtype={}"},
                    "dtype must be an element type such as bf16, f32 or i32, not '{}'");
  box.check_refused({"run", "matmul", "b_layout=mn"}, "b_layout must be kn or nk, not 'mn'");
  box.check_refused({"run", "matmul", "cluster_dimension=k"}, "must be none or m or n, not 'k'");
  box.check_refused({"run", "matmul", "max_concurrent_steps=40"}, "shared memory");
  box.check_refused({"run", "matmul", "--ranks", "2"}, "written for --ranks 1, not 2");
  box.check_refused({"run", "all_gather_matmul", "--ranks", "0"}, "--ranks");
  box.check_refused({"run", "matmul", "--sms", "0"}, "--sms");
  box.check_refused({"run", "matmul", "--seed", "-1"}, "--seed");
  box.check_refused({"run", "matmul", "--device", "tpu"}, "tpu");
  box.check_refused({"run", "matmul", "m=8192", "n=8192", "k=8192", "--device", "emulator"},
                    "the operands have 201326592 elements, and the command emulates at most");
  box.check_refused({"dump", "matmul", "--emit", "sass"}, "or ptx or resources, not 'sass'");
  box.check_refused({"dump", "matmul", "--after", "nothing"}, pass_names().front());
  box.check_refused({"dump", "matmul", "--after", "cse", "--emit", "ptx"},
                    "not go with --emit ptx");
  box.check_refused({"bench", "matmul", "m=1,,2"}, "empty item");
}

TEST_CASE("bad files are refused by name") {
  const Sandbox box;
  const IntegerMatmul matmul(box, 100, 16, 8);
  box.write("cut.npy", box.read("a.npy").substr(0, 200));
  box.write("bad.mlir", "this is not IR");
  box.save("flat.npy", HostArray(f32, {8}));
  box.check_refused({"run", "none.mlir"}, "cannot read none.mlir: No such file");
  box.check_refused({"run", "bad.mlir"}, "bad.mlir");
  box.check_refused({"run", "matmul", "--in", "a.npy"}, "expected --in NAME=FILE.npy, not 'a.npy'");
  box.check_refused({"run", "matmul", "--in", "a=."}, "cannot read .: Is a directory");
  box.check_refused({"run", "matmul", "--in", "a=cut.npy"}, "cannot read cut.npy: it is truncated");
  box.check_refused({"run", "matmul", "--in", "out=a.npy"}, "no input 'out'; it has a, b");
  box.check_refused({"run", "matmul", "--out", "a=x.npy"}, "no output 'a'; it has out");
  box.check_refused({"run", "matmul", "--in", "a=flat.npy"}, "but its file has [8]");
  box.check_refused({"run", "matmul", "--in", "a=a.npy", "m=64"},
                    "a must have the shape [64, 8], but its file has [100, 8]");
  box.check_refused({"run", "matmul", "--in", "a=a.npy", "--in", "b=nk.npy"},
                    "b must have the shape [8, 8], but its file has [16, 8]");
  box.check_refused({"run", "all_gather_matmul", "--ranks", "3", "--in", "a=a.npy"},
                    "[99, 8] ([33, 8] for each of 3 ranks), but its file has [100, 8]");
}

TEST_CASE("an output file is written whole or left alone") {
  const Sandbox box;
  box.write("kept", "precious");
  box.check_refused({"dump", "matmul", "k=-13", "-o", "kept"}, "13");
  box.check_refused({"run", "matmul", "k=-13", "--out", "out=kept"}, "13");
  box.check_refused({"dump", "matmul", "-o", "."}, "cannot write .: Is a directory");
  box.check_refused({"run", "matmul", "--out", "a=x", "--out", "b=./x"}, "cannot both go to");
  // The path is tried before anything else, so that no long run is wasted.
  box.check_refused({"run", "matmul", "k=-13", "--out", "out=none/x"},
                    "cannot write none/x: No such");
  for (const char* line : {R"(ulimit -f 2; "$0" dump matmul -o kept)",
                           R"(ulimit -f 2; "$0" run matmul m=64 --out out=kept)"}) {
    const Finished finished = box.shell(line);
    CHECK(finished.status == 2);
    CHECK_CONTAINS(finished.err, "cannot write kept: File too large");
  }
  CHECK(box.read("kept") == "precious");
  CHECK(box.files() == Words{"kept"});
}

TEST_CASE("links, permissions, pipes and devices survive being written to") {
  const Sandbox box;
  const std::string ir = box.output_of({"dump", "matmul"});
  box.write("private", "old");
  fs::permissions(box.path("private"), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("private", box.path("link"));
  box.output_of({"dump", "matmul", "-o", "link"});
  CHECK(fs::is_symlink(box.path("link")));
  CHECK(box.read("private") == ir);
  CHECK(fs::status(box.path("private")).permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));

  CHECK(box.shell(R"(echo first; "$0" dump matmul -o /dev/stdout)").out == "first\n" + ir);
  CHECK(box.shell(R"("$0" dump matmul -o /dev/stdout | cat)").out == ir);
  CHECK(box.shell(R"(mkfifo pipe; cat pipe & "$0" dump matmul -o pipe; wait)").out == ir);
  CHECK(fs::is_fifo(box.path("pipe")));
  CHECK(box.shell(R"("$0" dump matmul >/dev/full)").status == 2);
  CHECK(box.shell(R"("$0" list >/dev/full)").status == 2);
}

TEST_CASE("attention matches the command's reference", "[device]") {
  const Words parameters =
      GENERATE(Words{"causal=true", "lse=true", "q_len=90", "kv_len=40"},
               Words{"window=9", "soft_cap=2", "dtype=bf16", "batch=2", "kv_heads=1"});
  Words words{"run", "attention", "dim=64", "--device", on_gpu() ? "cuda" : "emulator"};
  words.insert(words.end(), parameters.begin(), parameters.end());
  CHECK_CONTAINS(Sandbox().output_of(words), "the reference");
}

}  // namespace
}  // namespace inlay::test
