// Runs a recorded kernel on the test device, with poisoned outputs between guard bytes. On the
// emulator the checker watches, so each test also shows that the compiler has left no race.
#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "inlay/inlay.h"
#include "inlay/runtime/emulator/checker/findings.h"
#include "inlay/tests/support/catch.h"
#include "inlay/tests/support/devices.h"

namespace inlay::test {

using Numbers = std::vector<double>;
using Bits = std::vector<uint64_t>;
/// By operand: its storage on rank 0, then on rank 1, and so on. A scalar has one element.
using Arrays = std::map<std::string, Numbers>;
using BitArrays = std::map<std::string, Bits>;

struct Setup {
  std::map<std::string, int64_t> extents{};
  int sms = 2;
  uint64_t seed = 0;
  /// Waits expire, after a short time, rather than being reported by the emulator.
  bool expires = false;
  Watchdog watchdog = Watchdog::on;
  bool is_checked = true;
};

class Harness {
 public:
  explicit Harness(const Kernel& kernel, const Setup& setup = {});

  /// Enqueues all the launches before it waits for any, each with buffers of its own. Returns the
  /// outputs of each. An element that was not written has all its bits set.
  std::vector<BitArrays> launch_bits(const std::vector<BitArrays>& launches) const;
  std::vector<Arrays> launch(const std::vector<Arrays>& launches) const;

  const Mesh& mesh() const { return mesh_; }
  /// For the launches that follow.
  void set_extent(const std::string& name, int64_t value) { extents_.at(name) = value; }

 private:
  std::shared_ptr<emulator::Findings> findings_ = std::make_shared<emulator::Findings>();
  Mesh mesh_;
  MeshInstance instance_;
  std::map<std::string, int64_t> extents_;
};

/// One launch.
Arrays run(const Kernel& kernel, const Arrays& inputs = {}, const Setup& setup = {});

int64_t size_of(const Shape& shape);
/// first, first + 1, ...
Numbers counting(int64_t count, double first = 0);
/// Integers from -limit to limit, whose products and sums are exact.
Numbers small_integers(int64_t count, std::mt19937_64& random, int limit = 3);
/// The index of the first difference, or -1. Long arrays are no use in a failure's message.
int64_t first_difference(const Numbers& a, const Numbers& b);
/// Row-major a [m, k] times b [k, n].
Numbers product(const Numbers& a, const Numbers& b, int64_t m, int64_t n, int64_t k);
Numbers transpose(const Numbers& matrix, int64_t rows, int64_t columns);

/// A seeded choice.
template <typename T>
T pick(std::mt19937_64& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

}  // namespace inlay::test

#define CHECK_SAME(actual, expected) CHECK(::inlay::test::first_difference(actual, expected) == -1)
