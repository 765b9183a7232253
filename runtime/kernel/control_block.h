// The memory through which an instance's launches, its peers and the host talk.
// The runtime zeroes it once; from then on the kernel keeps it, so a launch only enqueues.
#pragma once

#include <array>
#include <cstdint>

namespace inlay::detail {

inline constexpr int max_ranks = 16;
inline constexpr int64_t max_semaphores = 1 << 20;  ///< Of one array.

enum class FaultKind : uint32_t {
  none,
  semaphore_deadline,  ///< `subject` is the counter's index in its bank.
  peer_deadline,       ///< `subject` is the rank that did not enter the launch.
  no_such_rank,        ///< `seen` is the rank that was asked for.
  no_such_semaphore,   ///< `seen` is the index, and `expected` the array's size.
  peer_exit_deadline,  ///< `subject` is the rank that did not finish the launch.
  assertion,           ///< `subject` indexes LaunchRecipe::assertions.
  out_of_bounds,       ///< The same; `seen` is the index, and `expected` the last valid one.
  /// `subject` is the barrier's offset in shared memory, and `expected` the parity.
  barrier_deadline,
  /// Only the result of an earlier fault. `subject` is ControlBlock::failed, or 0 if not known.
  abandoned,
  concurrent_launch,
  different_call,  ///< `subject` is the rank whose arguments differ.
  loop_deadline,
  assertion_with_values,  ///< `seen` and then `expected` take the places of its text's `{}`.
  message_deadline,
};

struct Fault {
  FaultKind kind;
  uint32_t site;
  uint32_t block;
  uint32_t subject;
  int64_t expected;
  int64_t seen;
};

/// A device's summary of its FaultReports, in mapped host memory.
struct FaultFlags {
  uint32_t raised;   ///< There is a fault that the host has not been told of.
  uint32_t trapped;  ///< A kernel has ended the context, so that the host has to notice.
  uint64_t count;    ///< The address of the device's FaultCount, or 0 while it has none.
};

/// In device memory. A kernel takes 4 us to read the FaultFlags, and this tells when it need not.
struct FaultCount {
  uint32_t raised;  ///< Goes up after each fault's flag is raised, in the order of its stream.
  uint32_t heard;   ///< One more than `raised` was when a kernel last found the flag lowered.
};

/// One rank's mailbox, in mapped host memory, which the host can read without the driver and after
/// the context has ended.
struct alignas(16) FaultReport {
  /// The first reporter claims it and raises it, and the host empties it.
  enum State : uint32_t { empty, claimed, raised };

  Fault fault;
  uint32_t state;
  uint32_t stalled;  ///< A barrier's wait has passed its deadline, so others need not.
  uint64_t flags;    ///< The address of the device's FaultFlags.
};

/// Device memory for a kernel that has scratch, semaphores or peers. Two banks of 32-bit semaphore
/// counters follow it. A launch counts in bank `epoch % 2` and clears the other, so each launch
/// starts from zero and no late signal is miscounted.
struct ControlBlock {
  /// One more than the first rank to fail. Waits see it and fall through, which drains the kernel.
  uint32_t failed;
  uint32_t epoch;  ///< Launches finished. It may wrap.
  /// The bits that are set, and that are clear, in the id of any launch that is running.
  uint32_t id_ones;
  uint32_t id_zeros;

  uint32_t finished_blocks;  ///< Of the running launch.
  uint32_t used_counters;    ///< By the last launch, if extents size its semaphores.
  int64_t finished_ticket;   ///< Of the last launch that was not a graph's.
  // Each rank writes `epoch + 1` to its own: on entering a launch, and when it is done with its
  // peers' operands. Were they one word, the first wait could order more than the kernel may rely
  // on. An entry has the call's digest in its high half, and is banked since a peer may be ahead.
  std::array<std::array<uint64_t, max_ranks>, 2> entered;
  std::array<uint32_t, max_ranks> done;
  /// If launches overlap, it also writes that here, once all its CTAs have started.
  std::array<uint32_t, max_ranks> resident;
  uint32_t started_blocks;
};

/// What `debug_print` writes to. Its records follow it, in 64-bit words: one more than an index
/// into LaunchRecipe::prints, and then each value's elements in row-major order, with an element's
/// bits in the low end of a word. A warpgroup reserves a record by adding its length to `words`.
/// If the record does not end within the capacity, it counts that in `dropped` instead of writing,
/// so a word of 0 ends the records too.
struct PrintLog {
  static constexpr uint64_t capacity = 1 << 19;

  uint64_t words;
  uint64_t dropped;
};

/// What a profiled kernel writes to. A table of 64-bit words follows it, with a column for each
/// warpgroup of the grid and as many rows as fit. So one allocation serves any grid, and all that a
/// warpgroup has to keep is a cursor, which moves down its column and may pass the end.
struct ProfileLog {
  /// A time is the GPU's, in nanoseconds, and a cycle is the SM's.
  enum Row : uint8_t { sm, entry_time, entry_cycle, exit_time, exit_cycle, exit_cursor, marks };

  /// A mark has this many low bits of the cycle. Above them is one more than an index into
  /// LaunchRecipe::scopes where a span begins, and 0 where one ends.
  static constexpr int cycle_bits = 48;

  static constexpr int64_t min_bytes = 64;
  static constexpr int64_t max_bytes = 1 << 30;
  static constexpr int64_t word_bytes = sizeof(uint64_t);
  static constexpr int64_t span_bytes = 2 * word_bytes;

  static constexpr int64_t bytes_for(int64_t warpgroups, int64_t spans_each) {
    return word_bytes + warpgroups * (marks * word_bytes + spans_each * span_bytes);
  }

  uint64_t columns;
};

}  // namespace inlay::detail
