// Barriers within a CTA or cluster, and semaphores between CTAs and ranks.
//
// A warpgroup's own loads and stores need none of this: the compiler keeps them in program order.
#pragma once

#include <initializer_list>
#include <string_view>

#include "inlay/dsl/declarations.h"

namespace inlay {

/// One barrier in shared memory, or an array of them; see `Scope::barrier`. A phase ends when it
/// has had its arrivals, and then the next begins.
class Barrier {
 public:
  /// One of an array.
  Barrier operator[](const Term& index) const;

  /// This warpgroup's arrival. Whoever sees the phase end also sees its earlier accesses.
  void arrive(Here here = Here::current()) const;
  /// An arrival on the same barrier of a CTA of the cluster. It releases only the cluster's shared
  /// memory: a multicast may overwrite what this warpgroup has read, and that CTA sees what it has
  /// stored through a `cluster_ref`.
  void arrive_on_block(const Term& block) const;
  /// Waits for the end of the next phase that this warpgroup has not yet waited for.
  void wait(Here here = Here::current()) const;
  /// Whether that phase has ended, without blocking. If so, the warpgroup sees all that it would
  /// after a `wait`, which passes at once and still has to follow.
  Value test(Here here = Here::current()) const;

  /// Raw: an arrival that keeps the phase open until raw copies have delivered `bytes`.
  void arrive_expecting(const Term& bytes) const;
  /// Raw: waits until the latest phase of this parity has ended. The first phase has parity 0, and
  /// until it ends a wait for parity 1 passes. It does not count as a `wait`.
  void wait_parity(const Term& parity) const;
  /// Raw: whether that would pass at once.
  Value test_parity(const Term& parity) const;

 private:
  friend detail::Handle handle_of(const Barrier& barrier) { return barrier.handle_; }

  friend class Scope;
  Barrier(detail::Handle handle, const Var& parities, const Value& position, int64_t count)
      : handle_(handle), parities_(parities), position_(position), count_(count) {}

  /// The parities of the next phases, with this barrier's at `position_`.
  Value next_parities(Here here) const;

  detail::GuardedHandle handle_;
  Var parities_;  // A bit for each barrier of the array: the parity of its next phase.
  Value position_;
  int64_t count_;
};

/// Waits for all the warpgroups of the CTA.
void sync_block(Here here = Here::current());
/// Waits for all the warpgroups of the cluster.
void sync_cluster(Here here = Here::current());

/// What a fence covers.
enum class MemorySpace : uint8_t { shared, global };
/// Raw: orders this warpgroup's loads and stores before later copies and wgmma. The compiler
/// inserts one wherever a buffer needs it, so this is for `run_ptx` and operands that alias.
void fence_async_proxy(MemorySpace space, Here here = Here::current());

/// A 32-bit counter in global memory, or an array of them. It is zero at the start of each launch.
class Semaphore {
 public:
  explicit Semaphore(detail::Handle handle) : handle_(handle) {}

  Semaphore operator[](const Index& index) const;
  Semaphore operator[](std::initializer_list<Index> indices) const {
    return Semaphore(apply_indices(handle_, indices));
  }

 private:
  friend detail::Handle handle_of(const Semaphore& semaphore) { return semaphore.handle_; }

  detail::GuardedHandle handle_;
};

/// Sizes as an operand has them, or a Shape.
struct SemaphoreShape : Sizes {
  using Sizes::Sizes;
  SemaphoreShape(const Sizes& sizes);
  SemaphoreShape(const Shape& shape);
};

/// Declares an array of semaphores, or one if the shape is empty. Each rank has its own. Extents
/// may size it, and then `PrepareOptions::largest_extents` bounds its memory.
Semaphore semaphores(std::string_view name, const SemaphoreShape& shape = {},
                     Here here = Here::current());
/// Another rank's semaphore, to signal.
Semaphore remote_ref(const Semaphore& semaphore, const Term& rank);

/// Adds `amount`. Whoever waits for it then sees this warpgroup's earlier stores, and those of its
/// copies that `wait_smem_to_gmem` has finished.
void semaphore_signal(const Semaphore& semaphore, const Term& amount = 1,
                      Here here = Here::current());

/// The same on every rank, this one too, in the time of one signal.
void semaphore_signal_all(const Semaphore& semaphore, const Term& amount = 1,
                          Here here = Here::current());

/// Waits until all ranks have entered the launch, as a warpgroup's first access to each would.
/// Call it where the warpgroup is idle, and no later access has to look.
void wait_for_ranks(Here here = Here::current());

/// Of `semaphore_wait`.
struct SemaphoreWaitOptions {
  bool decrement = true;  ///< Subtract the value that was waited for, atomically.
};

/// Waits until the count is at least `value`. Past `PrepareOptions::deadline` the launch fails.
void semaphore_wait(const Semaphore& semaphore, const Term& value = 1,
                    const SemaphoreWaitOptions& options = {}, Here here = Here::current());

/// Whether the count is at least `value`. It neither blocks nor orders anything.
Value semaphore_peek(const Semaphore& semaphore, const Term& value);

/// If the count is exactly `value`, it becomes zero and this returns true, as if after a wait. It
/// never blocks, so CTAs need not run at the same time: let each signal and then claim, and just
/// one, the last, goes on with all their results.
Value semaphore_claim(const Semaphore& semaphore, const Term& value);

}  // namespace inlay
