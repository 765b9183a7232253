// Chapter 1: a program that launches the kernel of 1_saxpy.cpp.
#include <algorithm>
#include <inlay/inlay.h>
#include <iostream>

using namespace inlay;

Kernel saxpy();

int main() try {
  const std::vector<int> gpus = Device::hopper_ordinals();
  Device device = gpus.empty() ? Device::emulator() : Device::cuda(gpus.front());
  Stream stream = device.create_stream();
  Launcher launch = jit(saxpy(), device);

  constexpr int64_t n = 5000;
  Buffer x = device.allocate(f32, {n});
  Buffer y = device.allocate(f32, {n});
  x.write(std::vector(n, 3.0));
  y.write(std::vector(n, 1.0));
  launch(stream, 2.0, x, y);
  stream.synchronize();

  const int64_t right = std::ranges::count(y.read(), 2.0 * 3.0 + 1.0);
  std::cout << right << " of " << n << " are right on " << device.info().name << '\n';
  return right == n ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
