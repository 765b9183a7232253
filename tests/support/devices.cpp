#include "inlay/tests/support/devices.h"

#include <cstdlib>
#include <string_view>

namespace inlay::test {

bool on_gpu() {
  const char* setting = std::getenv("INLAY_TEST_DEVICE");
  return setting != nullptr && std::string_view(setting) == "cuda";
}

Device test_device(const EmulatorOptions& options) {
  return on_gpu() ? Device::cuda(Device::hopper_ordinals().at(0)) : Device::emulator(options);
}

Mesh test_mesh(int ranks, const EmulatorOptions& options) {
  return on_gpu() ? Mesh::split(test_device(), ranks) : Mesh::emulated(ranks, options);
}

}  // namespace inlay::test
