// A host that goes on using Inlay while it exits. It prints each use that gave the right result.
#include <cstdio>
#include <cstdlib>
#include <inlay/c.h>
#include <inlay/inlay.h>
#include <thread>

namespace {

using namespace inlay;

Kernel add(int64_t step) {
  return record("add", [&] {
    const Ref y = in_out("y", f32, {128});
    y.store(y.load() + step);
  });
}

// A new step each time, so that nothing comes from the cache.
bool tunes_and_launches(int64_t step) {
  const Device device = Device::emulator();
  const Stream stream = device.create_stream();
  const Buffer y = device.allocate(f32, {128});
  y.fill_bytes(std::byte{0});
  const Tuning tuning = tune([&] { return add(step); }, {{}}, {device, {y}});
  jit(add(step), device)(stream, y);
  stream.synchronize();
  return tuning.winner && y.read().back() == static_cast<double>(step);
}

bool reads_matmul_settings() { return to_matmul_settings({.tile_k = 32}).at("tile_k") == "32"; }

// The interface keeps the error in a thread-local variable.
bool reports_an_error_to_c() {
  inlay_bundle* bundle = nullptr;
  return inlay_bundle_load("/dev/null/missing.inlay", &bundle) != INLAY_OK &&
         std::string_view(inlay_last_error()).find("missing.inlay") != std::string_view::npos;
}

void use(const char* when, int64_t step) noexcept try {
  if (tunes_and_launches(step) && reads_matmul_settings() && reports_an_error_to_c())
    std::puts(when);
} catch (const std::exception& error) {
  std::puts(error.what());
}

struct Engine {
  ~Engine() { use(when, step); }

  const char* when;
  int64_t step;
};

const Engine engine{"static destructor", 1};

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): it fails the test either way.
int main() {
  std::atexit([] { use("atexit", 2); });
  use("main", 3);
  std::thread([] {
    thread_local const Engine own{"thread-local destructor", 4};
    use("thread", 5);
  }).join();
  // These compile while the handlers and the destructors run.
  std::vector<std::future<CompiledKernel>> in_flight;
  for (int64_t m = 128; m <= 1024; m += 128) {
    in_flight.push_back(
        compile_in_background(matmul({.m = m, .n = 4096, .k = 4096}), Device::emulator()));
  }
  std::exit(0);
}
