// Files of each released format still open and run. tests/dsl/tuning has the tuning file's.
#include "inlay/runtime/device/stream_state.h"
#include "inlay/tests/engine/fixtures.h"
#include "inlay/tests/support/devices.h"
#include "inlay/tests/support/meddler.h"
#include "inlay/tests/tools/command/sandbox.h"

namespace inlay::test {
namespace {

const std::string samples = Sandbox::data("engine/samples/");

void check_relay(const CompiledKernel& kernel) {
  const Device device = test_device();
  const Stream stream = device.create_stream();
  const Buffer x = device.allocate(f32, {3});
  const Buffer y = device.allocate(f32, {3});
  x.write(std::vector<double>{1, 2, 3});
  Words lines;
  const Instance relay(kernel, device, {.print = [&](auto line) { lines.emplace_back(line); }});
  for (const double factor : {2.0, 5.0, 7.0}) {
    relay(stream, factor, x, y);
    stream.synchronize();
    CHECK(y.read() == std::vector<double>{factor, 2 * factor, 3 * factor});
  }
  CHECK(lines == Words(3, "relayed 3"));
  relay(stream, -1.0, x, y);
  check_mentions(message_of<DeviceFault>([&] { stream.synchronize(); }),
                 {"relay.cpp:24", "block 1: the factor is positive"});
}

TEST_CASE_METHOD(Sandbox, "a bundle of each format runs", "[device]") {
  const std::string path = samples + GENERATE("format_1.inlay", "format_2.inlay");
  check_relay(Bundle::load(path).find("relay"));
  check_mentions(output_of({"run", path + ":all_gather_matmul", "--launches", "3"}),
                 {"ranks   2", "result  ", "reference"});
}

TEST_CASE("a fault of format 1 reaches a transfer, and traps on a host's stream") {
  const auto meddler = std::make_shared<Meddler>(Device::emulator());
  const Device device(meddler);
  const bool is_hosts = meddler->status_of_new_streams.is_hosts = GENERATE(false, true);
  const Stream stream = device.create_stream();
  const Buffer x = device.allocate(f32, {3});
  const Buffer y = device.allocate(f32, {3});
  const Instance relay(Bundle::load(samples + "format_1.inlay").find("relay"), device,
                       {.print = [](auto /*line*/) {}});
  relay(stream, -1.0, x, y);
  if (is_hosts) CHECK_THROWS_AS(detail::state_of(stream).queue().synchronize(), DeviceFault);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { y.read(); }), "the factor is positive");
}

TEST_CASE("a fault of format 1 fails a later collective on all its ranks") {
  const Mesh mesh = Mesh::emulated(2);
  const Kernel kernel = record("meets", [] {
    rank_axis("rank", 2);
    wait_for_ranks();
  });
  const MeshInstance meet = jit(kernel, mesh);
  const MeshInstance relay(Bundle::load(samples + "format_1.inlay").find("relay"), mesh,
                           {.print = [](auto /*line*/) {}});
  const std::vector<Buffer> x = mesh.allocate_symmetric(f32, {3});
  const std::vector<Buffer> y = mesh.allocate_symmetric(f32, {3});
  meet();
  mesh.synchronize();
  relay(std::vector{-1.0, 1.0}, x, y);
  meet();
  CHECK_THROWS_AS(mesh.stream(1).synchronize(), DeviceFault);
  CHECK_CONTAINS(message_of<DeviceFault>([&] { mesh.synchronize(); }), "the factor is positive");
}

TEST_CASE("IR of format 1 compiles and runs", "[device]") {
  check_relay(compile(Kernel::parse(command::read_file(samples + "format_1.mlir"))));
}

}  // namespace
}  // namespace inlay::test
