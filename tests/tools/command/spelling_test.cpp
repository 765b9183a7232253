// Words and files as people type and save them.
#include "inlay/dsl/declarations.h"
#include "inlay/tests/support/catch.h"
#include "inlay/tests/tools/command/sandbox.h"
#include "inlay/tools/command/job.h"

namespace inlay::test {
namespace {

Parameters holding(const std::string& value) { return Parameters(Settings{{"p", value}}); }

TEST_CASE("a type may have another library's name, in any case") {
  const std::map<DType, Words> names{
      {bf16, {"BF16", "bfloat16", "BFloat16", "torch.bfloat16", "jnp.bfloat16"}},
      {f16, {"fp16", "FP16", "float16", "half", "np.float16"}},
      {f32, {"fp32", "float32", "float", "torch.float"}},
      {tf32, {"TF32", "tfloat32"}},
      {e4m3, {"E4M3", "float8_e4m3fn", "fp8_e4m3", "f8E4M3FN"}},
      {e5m2, {"torch.float8_e5m2", "fp8e5m2"}},
      {e2m1, {"E2M1", "float4_e2m1fn", "jnp.float4_e2m1fn"}},
      {e8m0, {"torch.float8_e8m0fnu", "ue8m0"}},
      {i8, {"int8", "INT8", "tl.int8"}},
      {u4, {"uint4"}},
      {boolean, {"Bool", "boolean"}}};
  for (const auto& [dtype, spellings] : names) {
    for (const std::string& name : spellings) CHECK(holding(name).dtype("p") == dtype);
  }
  const auto complaint = [](const char* name) {
    return message_of<ArgumentError>([&] { holding(name).dtype("p"); });
  };
  for (const char* name : {"fp8", "FP8", "float8", "f8", "float8_e4m3fnuz"})
    CHECK_CONTAINS(complaint(name), "e4m3 or e5m2");
  for (const char* name : {"float64", "int", "fp", "torch.", "bfloat"})
    CHECK_CONTAINS(complaint(name), "an element type");
}

TEST_CASE("flags and choices may be in any case") {
  for (const char* word : {"True", "TRUE", "1", "yes", "On"}) CHECK(holding(word).flag("p"));
  for (const char* word : {"False", "0", "No", "off"}) CHECK_FALSE(holding(word).flag("p"));
  CHECK_THROWS_AS(holding("2").flag("p"), ArgumentError);
  CHECK(holding("NK").choice("p", {"kn", "nk"}) == 1);
  CHECK(holding("M").choice("p", {"m", "M"}) == 1);
  CHECK_THROWS_AS(holding("AB").choice("p", {"ab", "Ab"}), ArgumentError);
}

TEST_CASE("a value is respelled only if the kernel reads it as a flag, a type or a choice") {
  const auto build = [](const Parameters& p) {
    if (p.flag("flag") && p.text("text") == "fp16") p.dtype("type");
    return record("k", [] {});
  };
  const KernelDescription kernel{
      .name = "k", .build = build, .parameters = {{"flag"}, {"text"}, {"type"}}};
  const Settings given{{"flag", "True"}, {"text", "fp16"}, {"type", "fp16"}};
  CHECK(to_string(command::make_job(kernel, given, {}).parameters.settings()) ==
        "flag=true text=fp16 type=f16");
}

TEST_CASE("a derived default follows the other parameters, and yields to any value") {
  const KernelDescription kernel{
      .name = "k",
      .build = [] { return record("k", [] {}); },
      .parameters = {{"rows", "3"}, {"pitch"}},
      .infer = [](const Shapes&, const Parameters&) { return Settings{{"rows", "8"}}; },
      .derive =
          [](const Parameters& p) {
            return Settings{{"rows", "0"}, {"pitch", std::to_string(2 * p.integer("rows"))}};
          }};
  const auto settings = [&](const Settings& given, const Shapes& shapes = {}) {
    return to_string(command::make_job(kernel, given, {}, shapes).parameters.settings());
  };
  CHECK(settings({}) == "pitch=6 rows=3");
  CHECK(settings({{"rows", "5"}}) == "pitch=10 rows=5");
  CHECK(settings({{"pitch", "7"}}) == "pitch=7 rows=3");
  CHECK(settings({}, {{"x", {8}}}) == "pitch=16 rows=8");
}

TEST_CASE_METHOD(Sandbox, "winners and bundles are found however a value was spelled") {
  CHECK_CONTAINS(
      output_of({"run", "attention", "causal=True", "dtype=FP16", "--device", "Emulator"}),
      "causal=true");
  output_of({"tune", "block_matmul", "m=64", "n=64", "k=64", "dtype=half", "block_m=64",
             "block_n=64", "block_k=32", "--device", "emulator"});
  CHECK_CONTAINS(output_of({"run", "block_matmul", "m=64", "n=64", "k=64", "dtype=fp16", "--device",
                            "emulator"}),
                 "tuned   block_k=32");
  output_of({"bundle", "softmax", "dtype=float32,BF16", "--ptx-only", "-o", "k.inlay"});
  check_mentions(output_of({"run", "k.inlay", "dtype=bfloat16", "--device", "emulator"}),
                 {"dtype=bf16", "match the reference"});
}

TEST_CASE_METHOD(Sandbox, "dumped IR opens as Windows saves it") {
  const std::string ir = output_of({"dump", "softmax"});
  std::string crlf;
  std::string utf16 = "\xff\xfe";
  for (const char letter : ir) crlf += letter == '\n' ? "\r\n" : std::string(1, letter);
  for (const char letter : crlf) utf16 += {letter, '\0'};
  for (const std::string& contents : {"\xef\xbb\xbf" + ir, crlf, utf16}) {
    write("K.MLIR", contents);
    CHECK(output_of({"dump", "K.MLIR:softmax"}) == ir);
  }
  write("k.mlir", utf16 + "odd");
  check_refused({"dump", "k.mlir"}, "its UTF-16 is damaged");
}

TEST_CASE_METHOD(Sandbox, "a tuning file that is named has to be there") {
  for (const char* subcommand : {"run", "bench", "profile"}) {
    for (const char* kernel : {"matmul", "softmax"})
      check_refused({subcommand, kernel, "--tuning-file", "typo.json"}, "cannot read typo.json");
  }
}

}  // namespace
}  // namespace inlay::test
