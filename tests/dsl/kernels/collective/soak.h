// Launches back to back with data that changes on the device, and ranks that sleep at random. On a
// GPU a third are replays of graphs. Each checks every element, and that memory does not grow.
#pragma once

#include "inlay/tests/dsl/kernels/collective/sharded.h"

namespace inlay::test {

/// An all-reduce's m changes too, through all its variants.
void soak(Collective kind, const Mesh& mesh, CollectivePath path, int launches,
          const CompileOptions& options = {});
/// Both products of an expert-parallel layer, with changing routing and counts of tokens.
void soak_experts(const Mesh& mesh, int launches);

// What those two share. Nothing waits between launches, so kernels make the data and judge it.

/// Each local rank's counts of launches, and of elements that were checked and that were wrong.
struct Tally {
  /// Declares the operand.
  Tally();

  Value launch() const { return counts[0].load(); }
  /// Of the rows from `row` on, those that are below `rows`.
  void judge(const Value& got, const Value& expected, const Value& row, const Value& rows) const;
  /// Sleeps in about a quarter of the launches.
  void dawdle(const Value& rank) const;

  Ref counts;
};

inline constexpr int64_t soaked_rows = 8;
/// Small integers that differ from launch to launch, as a tile of i32.
Value soaked_tile(const Value& launch, const Value& rank, const Value& row, int64_t width);

struct Soak {
  std::string name;
  std::vector<Buffer> tallies;
  int shapes = 1;
  /// Fills the inputs, launches and judges.
  std::function<void(int shape)> launch{};
  std::function<int64_t(int shape, int rank)> elements{};
  bool can_be_captured = true;

  void run(const Mesh& mesh, int launches) const;
};

}  // namespace inlay::test
