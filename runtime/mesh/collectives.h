// Collectives on a mesh, in the order of its streams. Every rank makes the same calls.
//
// Between processes on GPUs they are NCCL's. Within one process, data moves by device copies.
// Reductions there, and everything between emulated processes, pass through the host and wait.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "inlay/runtime/core/error.h"
#include "inlay/runtime/device/argument.h"
#include "inlay/runtime/mesh/mesh.h"

namespace inlay {

/// A tensor for each of a mesh's local ranks. It borrows them. Functions take it; never name one.
struct LocalTensors {
  LocalTensors(const Buffer& only);
  LocalTensors(const TensorView& only);
  LocalTensors(const std::vector<Buffer>& all);
  LocalTensors(const std::vector<TensorView>& all);

  std::vector<Argument> each;
};

/// Of f16, bf16, f32, and integers of 8, 32 and 64 bits. The order of a sum is not specified.
enum class Reduction : uint8_t { sum, min, max };

// Tensors have no gaps. Source and target have one type, and only their element counts have to fit.
// They do not overlap, except that the smaller may be exactly this rank's part of the larger.

/// `target` gets all the ranks' sources, in rank order.
void all_gather(const Mesh& mesh, const LocalTensors& source, const LocalTensors& target,
                LocalStreams streams = {});
/// `source` has a part for each rank, and `target` gets this rank's part of their reduction.
void reduce_scatter(const Mesh& mesh, const LocalTensors& source, const LocalTensors& target,
                    Reduction reduction = Reduction::sum, LocalStreams streams = {});
/// `target` gets the reduction of all the ranks' sources.
void all_reduce(const Mesh& mesh, const LocalTensors& source, const LocalTensors& target,
                Reduction reduction = Reduction::sum, LocalStreams streams = {});
/// Rank r's source goes to the target of rank r + distance, round the ring. They never overlap.
void ring_shift(const Mesh& mesh, const LocalTensors& source, const LocalTensors& target,
                int distance, LocalStreams streams = {});
/// No rank's later work starts before every rank's earlier work is done.
void barrier(const Mesh& mesh, LocalStreams streams = {});

namespace detail {
/// While it lives, this thread's collectives that move data make no claim, so that a benchmark's
/// baseline times NCCL alone.
class BareCollectives {
 public:
  BareCollectives();
  BareCollectives(const BareCollectives&) = delete;
  BareCollectives& operator=(const BareCollectives&) = delete;
  ~BareCollectives();
};
}  // namespace detail

}  // namespace inlay
