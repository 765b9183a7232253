// The kernel that holds a stream when the ranks differ. The host's order is given beforehand.
#include "inlay/runtime/mesh/nccl/gates.h"

#include "inlay/runtime/device/sentinel.h"
#include "inlay/runtime/device/stream_state.h"
#include "inlay/tests/support/catch.h"
#include "inlay/tests/support/devices.h"

namespace inlay::test {
namespace {

using detail::nccl::Gates;
using Signals = Gates::Signals;

/// Whether the gate reported its ballot.
bool reports(const Device& device, Gates::Ballot ballot, uint64_t order, uint64_t fatal_order,
             bool has_failed = false) {
  const Buffer flags = device.allocate(u32, {2});
  flags.write(std::vector<double>{has_failed ? 1.0 : 0.0, 0});
  const Buffer ballots = device.allocate(u64, {2});
  const Buffer signals = device.allocate(u64, {sizeof(Signals) / 8});
  Signals told{0, order};
  ballots.write_bytes(std::as_bytes(std::span(&ballot, 1)));
  signals.write_bytes(std::as_bytes(std::span(&told, 1)));
  const std::array parameters{ballots.view().address, signals.view().address, fatal_order,
                              flags.view().address};
  const auto module = detail::backend_of(device)->load(Gates::kernel());
  const Stream stream = device.create_stream();
  detail::state_of(stream).queue().launch(
      *module, {.blocks = 1, .parameters = std::as_bytes(std::span(parameters))});
  stream.synchronize();
  signals.read_bytes(std::as_writable_bytes(std::span(&told, 1)));
  return told.split_ballot == ballots.view().address;
}

constexpr Gates::Ballot split{7, ~uint64_t{5}};

TEST_CASE("a gate reports a split vote, and goes on when it is told to", "[device]") {
  const Device device = test_device();
  CHECK_FALSE(reports(device, {7, ~uint64_t{7}}, Signals::hold, Signals::stop_graphs));
  CHECK(reports(device, {7, ~uint64_t{7}}, Signals::go_on, Signals::hold, /*has_failed=*/true));
  CHECK(reports(device, split, Signals::go_on, Signals::stop_graphs));
  CHECK(reports(device, split, Signals::stop_graphs, Signals::hold));
}

TEST_CASE("an abort is counted among the device's faults", "[device]") {
  const Device device = test_device();
  const uint64_t has_failed = GENERATE(0, 1);
  const Buffer count = device.allocate(u32, {2});
  count.write(std::vector<double>{5, 6});
  const Buffer signals = device.allocate(u64, {sizeof(Signals) / 8});
  const Signals told{0, Signals::hold, has_failed, count.view().address};
  signals.write_bytes(std::as_bytes(std::span(&told, 1)));
  const auto module = detail::backend_of(device)->load(Gates::counting_kernel());
  const Stream stream = device.create_stream();
  detail::enqueue_tiny(detail::state_of(stream).queue(), *module,
                       std::array{signals.view().address});
  stream.synchronize();
  CHECK(count.read() == std::vector<double>{5.0 + static_cast<double>(has_failed), 6});
}

TEST_CASE("a gate holds until it is told, and in a graph it traps") {
  CHECK_THROWS_AS(reports(Device::emulator(), split, Signals::hold, Signals::hold), DeadlockError);
  CHECK_THROWS_AS(reports(Device::emulator(), split, Signals::stop_graphs, Signals::stop_graphs),
                  DeviceFault);
}

}  // namespace
}  // namespace inlay::test
