// `run` and `bench` over processes.
#include "inlay/tests/support/catch.h"
#include "inlay/tests/support/devices.h"
#include "inlay/tests/tools/command/sandbox.h"

namespace inlay::test {
namespace {

const std::string device = on_gpu() ? "cuda" : "emulator";

// Starts a run that does not end by itself, and defines `ranks`, `ended` and the process
// `$command`.
const std::string endless_run = R"sh(
  "$0" run all_gather_matmul --processes --ranks 3 --launches 1000000 --deadline 20 --device )sh" +
                                device + R"sh( >heading &
  command=$!
  until grep -q ranks heading; do sleep 0.05; done
  rm heading
  ranks=$(cat /proc/$command/task/*/children)
  ended() { for rank in $ranks; do grep -qs '^State:.[^Z]' /proc/$rank/status && return 1; done; return 0; }
)sh";

TEST_CASE("--processes starts a process for each rank, and one of them reports", "[device]") {
  const std::string kernel = GENERATE("all_gather_matmul", "matmul_reduce_scatter");
  const std::string report =
      Sandbox().output_of({"run", kernel, "--processes", "--ranks", "3", "--device", device});
  check_mentions(report,
                 {"process", "ranks   3 of", on_gpu() ? "path    mapped" : "path    transfers",
                  "elements match the reference"});
  CHECK(report.find("kernel") == report.rfind("kernel "));
}

TEST_CASE("processes shard whole files, and join the output") {
  const Sandbox box;
  box.save("a.npy", array_of(f32, {2, 4}, {1, 2, 3, 4, 5, 6, 7, 8}));
  box.save("b.npy", array_of(f32, {4, 1}, {1, 10, 100, -100}));
  box.output_of({"run", "matmul_reduce_scatter", "--processes", "--ranks", "2", "--device",
                 "emulator", "--in", "a=a.npy", "--in", "b=b.npy", "--out", "out=out.npy"});
  CHECK(values_of(box.load("out.npy")) == std::vector<double>{-79, -35});
  CHECK(box.files() == Words{"a.npy", "b.npy", "out.npy"});
}

TEST_CASE("the command joins a launcher's processes") {
  const auto launch = [](const std::string& first, const std::string& second) {
    return Sandbox().shell(R"(export WORLD_SIZE=2 MASTER_PORT=$$
      RANK=1 "$0" run all_gather_matmul --device emulator )" +
                           second + R"( &
      RANK=0 "$0" run all_gather_matmul --device emulator )" +
                           first + R"(
      first=$?; wait $!; echo "statuses $first $?")");
  };
  check_mentions(launch("", "").out,
                 {"ranks   2 of", "elements match the reference", "statuses 0 0"});
  const Finished shapes = launch("m=64", "m=32");
  CHECK(shapes.out == "statuses 2 2\n");
  CHECK_CONTAINS(shapes.err, "the ranks disagree");
  CHECK_CONTAINS(launch("--seed 1", "--seed 2").err, "from seed 1, but rank 1");
  CHECK_CONTAINS(launch("--ranks 3", "--ranks 3").err,
                 "--ranks is 3, but the launcher has started 2 processes");

  const Finished alone = Sandbox().shell(
      R"(RANK=0 WORLD_SIZE=2 MASTER_PORT=$$ "$0" run all_gather_matmul --device emulator --deadline 0.2)");
  CHECK(alone.status == 1);
  CHECK_CONTAINS(alone.err, "rank 1 of 2 did not join within 0.2 s");
}

TEST_CASE("a killed rank ends the command, and leaves no process or file", "[device]") {
  const Sandbox box;
  const Finished finished = box.shell(endless_run + R"(
    set -- $ranks
    kill -9 $2
    wait $command
    echo "status $? of $#"
    ended && echo "all ended")");
  CHECK(finished.out == "status 1 of 3\nall ended\n");
  CHECK_CONTAINS(finished.err, "rank 1 was ended by a signal: Killed");
  CHECK(box.files().empty());
}

TEST_CASE("the ranks do not outlive a killed command") {
  const Finished finished = Sandbox().shell(endless_run + R"(
    kill -9 $command
    for attempt in $(seq 200); do ended && echo "all ended" && break; sleep 0.05; done)");
  CHECK(finished.out == "all ended\n");
}

TEST_CASE("bad input is refused once, before any process starts") {
  const Sandbox box;
  CHECK(box.inlay({"run", "all_gather_matmul", "--processes", "tile_k=7"})
            .err.starts_with("inlay: tile_k"));
  box.check_refused({"run", "matmul", "--path", "mapped"},
                    "--path is for all_gather_matmul, matmul_reduce_scatter and matmul_all_reduce");
  box.check_refused({"run", "all_gather_matmul", "--path", "fast"}, "--path");
  box.check_refused(
      {"run", "all_gather_matmul", "--processes", "--path", "mapped", "--device", "emulator"},
      "cannot map");
  CHECK_CONTAINS(
      box.shell(R"(echo | "$0" run all_gather_matmul --processes --in a=/dev/stdin)").err,
      "cannot be a pipe");
  box.check_refused({"bench", "all_gather_matmul", "--processes"}, "needs --ranks");
}

TEST_CASE("processes agree with NCCL's collective and cuBLASLt, on both paths", "[.gpu][cublas]") {
  const std::string kernel = GENERATE("all_gather_matmul", "matmul_reduce_scatter");
  const std::string ranks = GENERATE("2", "3");
  const std::string path = GENERATE("mapped", "transfers");
  check_mentions(Sandbox().output_of({"bench", kernel, "m=384", "n=512", "k=640", "--processes",
                                      "--ranks", ranks, "--path", path, "--json"}),
                 {"all elements agree with NCCL and cuBLASLt", R"("path": ")" + path,
                  R"("processes": )" + ranks});
}

}  // namespace
}  // namespace inlay::test
