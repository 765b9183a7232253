// What the command tunes of the other library kernels, C++ finds.
#include "inlay/inlay.h"
#include "inlay/tests/dsl/tuning/fixtures.h"
#include "inlay/tools/command/binding.h"

namespace inlay::test {
namespace {

struct Tuned : Sandbox {
  void tune(Words words) const {
    words.insert(words.begin(), "tune");
    words.insert(words.end(), {"--device", "emulator"});
    output_of(words);
  }

  TuningFile file{tuning_file()};
  Device device = Device::emulator();
};

TEST_CASE_METHOD(Tuned, "each variant of a matmul is tuned, found and bundled by itself") {
  const Words problem{"matmul", "n=512", "k=256", "dynamic_m=true", "m=5"};
  const auto with = [&](Words words, const Words& more) {
    words.insert(words.end(), problem.begin(), problem.end());
    words.insert(words.end(), more.begin(), more.end());
    return words;
  };
  tune(with({}, {"tile_k=16,32"}));
  REQUIRE(file.winners().size() == 1);
  check_mentions(output_of(with({"run"}, {"--device", "emulator"})),
                 {"variant for m <= ", "tile_k=16"});

  const Kernel tuned = tuned_matmul({.n = 512, .k = 256}, device, {}, 0, file);
  REQUIRE_FALSE(tuned.variants().empty());
  const auto depth_of = [](const CompiledKernel& kernel) {
    return std::ranges::find(kernel.launch.shared_buffers, "a stages", &detail::SharedBuffer::name)
        ->shape.back();
  };
  CHECK(depth_of(compile(tuned.variants().front())) == 16);
  CHECK(depth_of(compile(tuned.with_variants({}))) == 64);

  output_of(with({"bundle"}, {"-o", "k.inlay", "--ptx-only", "--gpu", "emulator"}));
  CHECK(depth_of(Bundle::load(path("k.inlay")).find("matmul").variants.at(0)) == 16);
}

TEST_CASE_METHOD(Tuned,
                 "C++ finds attention's tuned configuration, however the problem is spelled") {
  tune({"attention", "heads=2", "kv_heads=02", "dim=64", "q_len=20", "kv_len=40", "causal=yes",
        "tile_keys=48,16"});
  tune({"attention", "heads=2", "dim=64", "q_len=20", "kv_len=40", "window=9", "tile_keys=32,16"});
  const AttentionProblem problem{.heads = 2, .dim = 64, .causal = true, .scale = 0.125};
  const AttentionSizes sizes{.q_len = 20, .kv_len = 40};
  CHECK(tuned_attention_config(problem, sizes, device, 0, file) ==
        AttentionConfig{.tile_keys = 48});

  const AttentionConfig usual = default_attention_config(problem);
  CHECK(tuned_attention_config(problem, {.q_len = 21, .kv_len = 40}, device, 0, file) == usual);
  CHECK(tuned_attention_config(problem, sizes, device, 3, file) == usual);
  // The only entry without the mask has a variant.
  CHECK(tuned_attention_config({.heads = 2, .dim = 64}, sizes, device, 0, file) == usual);
  CHECK_THROWS_AS(tuned_attention_config({.dim = 7}, sizes, device, 0, file), ConfigError);

  auto [key, winner] = file.winners().front();
  winner.code.value().digest = "another";
  file.keep(key, winner);
  CHECK(tuned_attention_config(problem, sizes, device, 0, file) == usual);
}

TEST_CASE_METHOD(Tuned, "C++ finds block_matmul's tuned blocks") {
  file.keep(tuning_key("block_matmul", {{"of", "a user"}}, device), {{{"block_m", "8"}}});
  tune({"block_matmul", "m=64", "n=64", "k=64", "block_m=64", "block_k=32,16"});
  tune({"block_matmul", "m=70", "n=64", "k=64", "dynamic_m=true", "block_k=16,32"});
  const auto blocks_for = [&](const BlockMatmulProblem& problem) {
    return tuned_block_matmul_config(problem, device, 0, file);
  };
  const MatmulBlocks fixed = blocks_for({.m = 64, .n = 64, .k = 64, .out_dtype = bf16});
  CHECK((fixed.m == 64 && !fixed.n && fixed.k == 32));
  CHECK(blocks_for({.n = 64, .k = 64}).k == 16);
  CHECK_FALSE(blocks_for({.m = 70, .n = 64, .k = 64}).k);
  CHECK_FALSE(blocks_for({.m = 64, .n = 64, .k = 64, .out_dtype = f32}).k);
}

TEST_CASE_METHOD(Tuned, "a variable-length batch is tuned on valid offsets") {
  tune({"attention", "packed=true", "offsets=6", "heads=1", "dim=64", "q_len=90", "kv_len=70",
        "tile_keys=48,16"});
  const AttentionProblem problem{.dim = 64, .packed = true};
  CHECK(tuned_attention_config(problem, {5, 90, 70}, device, 0, file).tile_keys == 48);
  CHECK(tuned_attention_config(problem, {4, 90, 70}, device, 0, file).tile_keys == 128);
}

TEST_CASE_METHOD(Tuned, "a paged configuration is found for its problem and lengths") {
  tune({"paged_attention", "heads=2", "dim=64", "batch=2", "kv_len=70", "tile_keys=48,16"});
  const PagedAttentionProblem problem{.heads = 2, .dim = 64};
  const auto found = [&](const PagedAttentionProblem& p, const AttentionSizes& sizes) {
    return tuned_paged_attention_config(p, sizes, device, 0, file);
  };
  CHECK(found(problem, {2, 1, 70}).tile_keys == 48);
  CHECK(found(problem, {2, 1, 71}) ==
        default_paged_attention_config({.heads = 2, .dim = 64, .max_tokens = 64}));
  CHECK(found(problem, {2, 70, 70}) == default_paged_attention_config(problem));
  CHECK(found({.heads = 2, .dim = 64, .page = 8}, {2, 1, 70}).tile_keys == 128);
}

TEST_CASE("generated values have to fill their input") {
  KernelDescription kernel = command::find_kernel("softmax");
  kernel.generate = [](std::string_view, const Parameters&, uint64_t) { return std::vector{1.0}; };
  const command::Binding binding = bind_operands(command::make_job(kernel, {}, {}), 1);
  CHECK_CONTAINS(message_of<ArgumentError>([&] { make_inputs(binding, 0); }),
                 "gives 1 values for x, which has 65536");
}

TEST_CASE_METHOD(Sandbox, "dump and bundle take the defaults for the SMs that they are given") {
  const Words shape{"matmul", "m=1024", "n=1024", "k=1024"};
  const auto with = [&](const char* command, const Words& more) {
    Words words{command};
    for (const Words* part : {&shape, &more}) words.insert(words.end(), part->begin(), part->end());
    return output_of(words);
  };
  const Kernel for_h20 = matmul({.m = 1024, .n = 1024, .k = 1024, .target = {.sm_count = 78}});
  CHECK(with("dump", {"--sms", "78"}) != with("dump", {}));
  with("bundle", {"--sms", "78", "--untuned", "--ptx-only", "-o", "h20.inlay"});
  CHECK(Bundle::load(path("h20.inlay")).find("matmul").launch.tensor_maps.front().box ==
        compile(for_h20).launch.tensor_maps.front().box);
  CHECK(Bundle::load(path("h20.inlay")).find("matmul").launch.shared_bytes ==
        compile(for_h20).launch.shared_bytes);
  CHECK_THROWS_AS(matmul({.m = 8, .n = 8, .k = 8, .target = {.sm_count = 0}}), ConfigError);
}

}  // namespace
}  // namespace inlay::test
