// The library's matmuls through the command: their options, their spaces and their kept winners.
#include "inlay/dsl/kernels/matmul/candidates.h"
#include "inlay/dsl/kernels/matmul/settings.h"
#include "inlay/inlay.h"
#include "inlay/tests/dsl/tuning/fixtures.h"
#include "inlay/tests/support/devices.h"

namespace inlay::test {
namespace {

const std::string device = on_gpu() ? "cuda" : "emulator";

TEST_CASE("each epilogue, type and scale of the command matches its reference", "[device]") {
  const Words parameters = GENERATE(
      Words{"epilogue=bias", "swap_operands=true", "tile_n=64"},
      Words{"epilogue=bias_gelu", "dtype=f16"}, Words{"epilogue=residual", "out_dtype=f32"},
      Words{"epilogue=swiglu", "dynamic_n=true"}, Words{"out_dtype=i8"},
      Words{"dtype=i8", "b_layout=nk", "epilogue=bias"},
      Words{"dtype=i8", "b_layout=nk", "a_scale=row", "b_scale=row"},
      Words{"dtype=e4m3", "b_layout=nk", "a_scale=tensor", "b_scale=row", "epilogue=swiglu"},
      Words{"dtype=e5m2", "b_layout=nk", "fast_accumulation=true", "out_dtype=e4m3"});
  Words words{"run", "matmul", "m=70", "n=96", "k=272", "--device", device};
  words.insert(words.end(), parameters.begin(), parameters.end());
  CHECK_CONTAINS(Sandbox().output_of(words), "elements match the reference");
}

TEST_CASE("C++ finds what the command has tuned", "[device]") {
  const Sandbox box;
  const std::string path = box.path("tuned.json");
  const TuningFile file(path);
  const Device gpu = on_gpu() ? Device::cuda() : Device::emulator();
  const MatmulProblem problem{.m = 16, .n = 128, .k = 64, .b_layout = BLayout::nk, .gated = true};
  const auto on_sms = [&](MatmulProblem each, int sm_count) {
    each.target = target_of(Mesh({gpu}), sm_count);
    return each;
  };
  CHECK(tuned_matmul_config(problem, gpu, 0, file) == default_matmul_config(on_sms(problem, 0)));
  box.output_of({"tune", "matmul", "m=016", "n=128", "k=64", "b_layout=nk", "epilogue=swiglu",
                 "out_dtype=bf16", "tile_k=16", "split_k=2", "--device", device, "--sms", "2",
                 "--tuning-file", path});
  // On a GPU, any of the space may win.
  const TuningConfig winner = tuned_matmul_config(problem, gpu, 2, file);
  TuningConfig first = detail::simplest_config(problem);
  first.tile_k = 16;
  first.split_k = 2;
  if (!on_gpu()) CHECK(winner == first);
  CHECK(winner != default_matmul_config(on_sms(problem, 2)));
  CHECK(std::ranges::count(matmul_space(on_sms(problem, 2), {{"tile_k", "16"}, {"split_k", "2"}}),
                           to_matmul_settings(winner)) == 1);
  CHECK(tuned_matmul_config(problem, gpu, 0, file) == default_matmul_config(on_sms(problem, 0)));
  const MatmulProblem other{.m = 16, .n = 128, .k = 64, .b_layout = BLayout::nk};
  CHECK(tuned_matmul_config(other, gpu, 2, file) == default_matmul_config(on_sms(other, 2)));
}

TEST_CASE("C++ finds a collective matmul's winner, which is kept whole") {
  const Sandbox box;
  const TuningFile file(box.path("tuned.json"));
  const Mesh mesh = Mesh::emulated(2);
  const MatmulProblem problem{.m = 64, .n = 64, .k = 64};
  box.output_of({"tune", "all_gather_matmul", "--ranks", "2", "m=64", "n=64", "k=64",
                 "tile_k=32,24", "--device", "emulator", "--tuning-file", file.path()});
  const TuningConfig tuned = tuned_all_gather_matmul_config(problem, mesh, 0, file);
  CHECK(tuned.tile_k == 32);
  const TuningKey key = tuning_key("all_gather_matmul", detail::problem_settings(problem), mesh);
  CHECK(file.find(key).value().configuration == to_matmul_settings(tuned));
  CHECK(tuned_matmul_reduce_scatter_config(problem, mesh, 0, file).tile_k == 64);
}

TEST_CASE("C++ and the command pass over the same stale winners") {
  const Sandbox box;
  const TuningFile file(box.tuning_file());
  const Device emulator = Device::emulator();
  const MatmulProblem problem{.m = 64, .n = 64, .k = 64};
  for (const char* stale : {"tile_k=24", "tile_k=deep", "depth=32", "max_concurrent_steps=64"}) {
    file.keep(tuning_key("matmul", detail::problem_settings(problem), emulator),
              {command::parse_settings({stale})});
    CHECK(tuned_matmul_config(problem, emulator, 0, file) == default_matmul_config(problem));
    CHECK_CONTAINS(box.inlay({"run", "matmul", "m=64", "n=64", "k=64", "--device", "emulator"}).err,
                   std::string("passing over the tuned ") + stale);
  }
}

TEST_CASE("integers that are rounded from differently ordered sums agree", "[device]") {
  // On the emulator, two of the elements differ by 1.
  const Finished finished =
      Sandbox().inlay({"tune", "matmul", "m=256", "n=512", "k=4096", "out_dtype=i32", "split_k=1,4",
                       "--sms", on_gpu() ? "100" : "132", "--device", device, "--dry-run"});
  INFO(finished.out);
  CHECK(finished.status == 0);
}

TEST_CASE("all of the matmul's own space is right", "[device]") {
  const std::string trials = Sandbox().output_of(
      {"tune", "matmul", "m=20", "n=128", "k=256", "--device", device, "--dry-run", "--json"});
  CHECK(std::ranges::count(trials, '\n') > 20);
  CHECK(trials.find("refused") == std::string::npos);
}

}  // namespace
}  // namespace inlay::test
