// Seeded problems and configurations of each collective kernel, against its description's
// reference.
#include <iterator>
#include <sstream>

#include "inlay/tests/dsl/harness.h"
#include "inlay/tools/command/bench/workload.h"
#include "inlay/tools/command/check/check.h"
#include "inlay/tools/command/placement.h"

namespace inlay::test {
namespace {

using Choices = std::initializer_list<const char*>;

class Trial {
 public:
  Trial(const char* kernel, uint64_t seed) : kernel_(kernel), random_(seed), seed_(seed) {}

  /// One of some lists of settings.
  Trial& choose(Choices choices) {
    std::istringstream words(pick(random_, choices));
    const std::vector<std::string> list{std::istream_iterator<std::string>(words), {}};
    settings_ = command::overridden(settings_, command::parse_settings(list));
    return *this;
  }

  /// Those that any kernel takes, and that suit any type.
  Trial& choose_schedule() {
    return choose({"", "", "tile_n=64 ping_pong=true", "tile_m=16 tile_n=128 swap_operands=true",
                   "tile_n=64 split_k=3", "tile_n=64 cluster_dimension=m stagger=1",
                   "tile_n=64 wg_dimension=n cluster_dimension=n"});
  }

  void run(bool has_transfers) {
    const int ranks = pick(random_, {2, 3, 4, 8});
    INFO(kernel_ << " " << to_string(settings_) << " --ranks " << ranks << " --seed " << seed_);
    const command::Job job = command::make_job(command::find_kernel(kernel_), settings_, ranks);
    const Mesh mesh = test_mesh(ranks, {.seed = seed_});
    const command::Workload workload(job, mesh);
    for (const CollectivePath path : {CollectivePath::mapped, CollectivePath::transfers}) {
      if (path == CollectivePath::transfers && !has_transfers) continue;
      CAPTURE(path);
      const command::Prepared instance = command::prepare(
          job, command::collective_of(kernel_), mesh,
          {.path = path, .prepare = {.largest_extents = workload.binding.extents}});
      const command::Contender contender{mesh.streams(),
                                         [&](size_t set) { instance.launch(workload.sets[set]); }};
      workload.run(contender);
      const command::Verdict verdict = workload.check(contender, workload.run(contender));
      INFO(verdict.text);
      CHECK_FALSE(verdict.is_wrong);
    }
    if (on_gpu() || ranks > 3) return;
    const command::Request request{job};
    CHECK(to_string(command::CheckPlan(request, {{.launches = 2}, /*schedules=*/1})
                        .run(job.kernel.compiled()))
              .empty());
  }

 private:
  std::string kernel_;
  std::mt19937_64 random_;
  uint64_t seed_;
  Settings settings_;
};

Trial matmul_trial(const char* kernel, uint64_t seed) {
  Trial trial(kernel, seed);
  trial
      .choose({"n=96 k=160", "n=272 k=48", "n=32 k=288", "n=96 k=64 dynamic_n=true dynamic_k=true"})
      .choose({"", "dtype=f16 b_layout=nk", "out_dtype=f32 strided=true", "a_scale=row b_scale=row",
               "dtype=e4m3 b_layout=nk a_scale=tensor b_scale=row",
               "dtype=i8 b_layout=nk a_scale=row b_scale=tensor",
               "dtype=e4m3 b_layout=nk a_scale=block b_scale=block n=256 strided=true"})
      .choose_schedule();
  return trial;
}

TEST_CASE("random all-gathers are right on both paths", "[device]") {
  matmul_trial("all_gather_matmul", GENERATE(range(0, 24)))
      .choose({"m=1", "m=13", "m=64", "m=130", "m=5 dynamic_m=true max_m=12"})
      .choose({"", "epilogue=bias_gelu", "epilogue=swiglu", "epilogue=residual"})
      .choose({"", "keeps_gathered=true"})
      .run(true);
}

TEST_CASE("random reduce-scatters are right on both paths", "[device]") {
  matmul_trial("matmul_reduce_scatter", GENERATE(range(0, 24)))
      .choose({"m=1", "m=13", "m=100", "m=130", "m=5 dynamic_m=true max_m=12"})
      .choose({"", "epilogue=bias_gelu", "epilogue=swiglu", "epilogue=residual"})
      .choose({"", "partial_dtype=bf16"})
      .run(true);
}

TEST_CASE("random all-reduces are right on both paths", "[device]") {
  matmul_trial("matmul_all_reduce", GENERATE(range(0, 24)))
      .choose({"m=1", "m=13", "m=200", "m=270", "m=9 dynamic_m=true max_m=20", "m=40 n=1168 k=32"})
      .choose({"", "residual=true", "norm=true", "residual=true norm=true"})
      .run(true);
}

TEST_CASE("random expert-parallel products are right", "[device]") {
  const bool dispatches = GENERATE(true, false);
  Trial trial(dispatches ? "dispatch_matmul" : "matmul_combine", GENERATE(range(0, 12)));
  trial.choose({"tokens=1 top=1", "tokens=40 top=3", "tokens=9 top=10", "tokens=130 top=2"})
      .choose({"groups=1", "groups=3", "groups=7"})
      .choose({"n=128 k=72", "n=256 k=256 dtype=e4m3", "n=128 k=40 dtype=f16 out_dtype=f32"})
      .choose_schedule();
  if (dispatches) trial.choose({"", "epilogue=swiglu"});
  trial.run(false);
}

}  // namespace
}  // namespace inlay::test
