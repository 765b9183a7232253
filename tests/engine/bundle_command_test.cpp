#include "inlay/tests/engine/fixtures.h"
#include "inlay/tests/tools/command/sandbox.h"

namespace inlay::test {
namespace {

TEST_CASE_METHOD(Sandbox, "a bundle's kernels run as the command runs any", "[device]") {
  write("add.mlir", dump(add(5), Emit::ir));
  const std::string report =
      output_of({"bundle", "-o", "k.bundle", "--ranks", "2", "matmul", "n=64,128", "k=64",
                 "dynamic_m=true", "add.mlir", "all_gather_matmul", "m=64", "n=64", "k=64"});
  check_mentions(report,
                 {"matmul dynamic_m=true k=64 n=128: PTX", "\nadd: PTX", "bytes to k.bundle"});
  const Bundle bundle = Bundle::load(path("k.bundle"));
  CHECK(bundle.entries().size() == 4);
  CHECK(step_of(bundle.find("add")) == 5);
  CHECK(bundle.find("all_gather_matmul").signature.ranks == 2);

  // Nothing is compiled.
  const Finished ran = shell("INLAY_CACHE=only \"$0\" run k.bundle:matmul n=128 m=7");
  CHECK(ran.status == 0);
  check_mentions(ran.out, {"m=7", "n=128", "reference"});
  check_mentions(output_of({"run", "k.bundle:all_gather_matmul"}), {"ranks   2", "reference"});
  save("x.npy", array_of(f32, {1, 128}, std::vector<double>(128, 1)));
  output_of({"run", "k.bundle:add", "--in", "x=x.npy", "--out", "y=y.npy"});
  CHECK(values_of(load("y.npy")) == std::vector<double>(128, 6));

  check_mentions(output_of({"list", "k.bundle"}), {"add", "bf16[m, 128]", "each of 2 ranks"});
  CHECK(output_of({"dump", "k.bundle:add", "--emit", "ptx"}) == bundle.find("add").ptx);
  CHECK_CONTAINS(output_of({"check", "k.bundle:add", "rows=2"}), "no findings");

  check_refused({"run", "k.bundle:matmul"}, "pick one kernel");
  check_refused({"run", "k.bundle:matmul", "n=96"}, "has no kernel matmul with n=96");
  check_refused({"run", "k.bundle:add", "--ranks", "2"}, "written for --ranks 1");
  check_refused({"run", "k.bundle:add", "--watchdog", "off"}, "compiled already");
  check_refused({"dump", "k.bundle:add"}, "only compiled kernels");
  check_refused({"profile", "k.bundle:add"}, "only compiled kernels");
  check_refused({"tune", "k.bundle:add"}, "only compiled kernels");
}

TEST_CASE_METHOD(Sandbox, "a bundled library kernel is run on offsets that are valid") {
  output_of({"bundle", "attention", "packed=true", "paged_attention", "warpgroups=1", "heads=2",
             "dim=64", "-o", "k.inlay", "--ptx-only"});
  for (const char* kernel : {"k.inlay:attention", "k.inlay:paged_attention"})
    CHECK_CONTAINS(output_of({"run", kernel, "--device", "emulator"}), "reference");
}

TEST_CASE_METHOD(Sandbox, "a user's kernel with a library kernel's name has no reference") {
  write("add.mlir", dump(add(5, "softmax"), Emit::ir));
  output_of({"bundle", "add.mlir", "-o", "k.inlay", "--ptx-only"});
  CHECK_CONTAINS(output_of({"run", "k.inlay", "--device", "emulator"}), "no reference");
}

TEST_CASE_METHOD(Sandbox, "a bundle has the tuned configuration, without the GPU") {
  const Words bundling{"bundle", "-o", "k.inlay", "--ptx-only", "matmul", "m=128", "n=128", "k=64"};
  const auto bundled = [&](const Words& more) {
    Words words = bundling;
    words.insert(words.end(), more.begin(), more.end());
    output_of(words);
    const Bundle bundle = Bundle::load(path("k.inlay"));
    const Settings& parameters = bundle.entries().front().parameters;
    return parameters.contains("tile_k") ? parameters.at("tile_k") : "default";
  };
  output_of({"tune", "matmul", "m=128", "n=128", "k=64", "tile_k=32", "tile_n=64,32", "--device",
             "emulator"});
  CHECK(bundled({}) == "default");
  CHECK(bundled({"--gpu", "emulator"}) == "32");

  const TuningFile file(tuning_file());
  TuningKey key = file.winners().at(0).first;
  key.device = "H100";
  file.keep(key, {{{"tile_k", "16"}}, 1.0});
  CHECK(bundled({}) == "16");
  CHECK(Bundle::load(path("k.inlay")).find("matmul").ptx ==
        output_of({"dump", "matmul", "m=128", "n=128", "k=64", "tile_k=16", "--emit", "ptx"}));
  CHECK(bundled({"--untuned"}) == "default");
  CHECK(bundled({"tile_k=64"}) == "64");

  key.device = "H200";
  file.keep(key, {{{"tile_k", "32"}}, 1.0});
  check_refused(bundling, "tuned on several devices");
  CHECK(bundled({"--gpu", "H200"}) == "32");
  check_refused({"bundle", "-o", "k.inlay", "matmul", "--gpu", "H2000"},
                "has no winner for the device");
}

TEST_CASE_METHOD(Sandbox, "a failed bundle leaves the old one, and a damaged one is refused") {
  output_of({"bundle", "softmax", "-o", "k.inlay", "--ptx-only"});
  const std::string whole = read("k.inlay");
  check_refused({"bundle", "softmax", "nothing", "-o", "k.inlay"}, "there is no kernel 'nothing'");
  check_refused({"bundle", "softmax", "softmax", "-o", "k.inlay", "--ptx-only"}, "already");
  check_refused({"bundle", "matmul", "-o", "k.inlay", "--tuning-file", "missing.json"},
                "missing.json");
  CHECK_CONTAINS(shell("INLAY_PTXAS=/bin/false \"$0\" bundle softmax -o k.inlay").err,
                 "--ptx-only");
  CHECK_THROWS_AS(Bundle().save(path("no/folder.inlay")), FileError);
  CHECK_THROWS_AS(Bundle().save("/dev/null"), FileError);
  CHECK(read("k.inlay") == whole);
  Bundle::parse(whole).save(path("k.inlay"));
  CHECK(read("k.inlay") == whole);
  CHECK(files() == Words{"k.inlay"});

  check_refused({"run", "missing.inlay"}, "cannot read missing.inlay");
  write("k.inlay", whole.substr(0, whole.size() / 2));
  check_refused({"run", "k.inlay"}, "k.inlay is truncated");
  write("k.inlay", std::string(whole).replace(100, 1, "?"));
  check_refused({"run", "k.inlay"}, "k.inlay is damaged");
}

TEST_CASE("a spill is reported without being asked for") {
  const int bytes = GENERATE(0, 24);
  const Sandbox box;
  box.write("ptxas",
            "#!/bin/sh\nwhile [ \"$1\" != -o ]; do shift; done\necho binary >\"$2\"\necho " +
                std::to_string(bytes) + " bytes spill stores\n");
  std::filesystem::permissions(box.path("ptxas"), std::filesystem::perms::owner_all);
  const Finished done = box.shell("INLAY_PTXAS=./ptxas \"$0\" bundle softmax -o k.inlay");
  CHECK(done.status == 0);
  CHECK(done.err.starts_with("inlay: softmax spills 24 bytes a thread") == (bytes > 0));
}

}  // namespace
}  // namespace inlay::test
