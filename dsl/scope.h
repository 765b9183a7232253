// Shared memory, barriers and accumulators, and how long they live.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "inlay/dsl/ref.h"
#include "inlay/dsl/sync.h"

namespace inlay {

/// The largest swizzle, in bytes, that fits rows of this many bits: 128, 64, 32, or 16, which keeps
/// the layout that wgmma reads but permutes nothing. Throws KernelError, which names `what`, unless
/// the rows are a positive multiple of 16 bytes.
int64_t find_swizzle(int64_t minor_dim_bits, std::string_view what = {},
                     Here here = Here::current());

/// How a buffer lies in shared memory.
struct SharedOptions {
  /// 0 for plain row-major, or one of `find_swizzle`'s. wgmma's operands need one. Indices are the
  /// same either way.
  int64_t swizzle = 0;
};

/// Allocates for the body of `run_scoped`. Names appear in errors and reports.
class Scope {
 public:
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() = default;

  /// Shared memory of the CTA. It starts out holding anything.
  Ref shared(std::string_view name, DType dtype, const Shape& shape,
             const SharedOptions& options = {}, Here here = Here::current());
  /// A barrier of the CTA. Each phase takes `arrivals` arrivals, of warpgroups or of copies.
  Barrier barrier(std::string_view name, int64_t arrivals = 1, Here here = Here::current());
  /// An array of such barriers.
  Barrier barriers(std::string_view name, int64_t count, int64_t arrivals = 1,
                   Here here = Here::current());
  /// Registers of this warpgroup for wgmma to add to: f32 or i32, [a multiple of 64, a multiple of
  /// 8]. It starts at zero. A load or a store first waits for the wgmma that use it.
  Ref accumulator(DType dtype, const Shape& shape, Here here = Here::current());

  /// Records `closing` after the scope's body, as a destructor would run.
  void on_exit(std::function<void()> closing);

 private:
  friend void run_scoped(const std::function<void(Scope&)>& body, Here here);
  Scope() = default;

  detail::Builder builder(Here here) const;
  Barrier allocate_barriers(std::string_view name, const Shape& shape, int64_t arrivals, Here here);

  detail::RegionId region_ = detail::current_region();
  std::vector<std::function<void()>> closings_;
};

/// Runs `body`, and frees what it allocated once this warpgroup's wgmma and outgoing copies have
/// read it. The body itself has to wait for the copies that it starts into shared memory.
///
/// If it allocates shared memory or barriers, all the warpgroups of the CTA enter and leave
/// together. So do the CTAs of a cluster that multicast to it or arrive on it, though those that
/// share only a Pipeline exit on their own.
void run_scoped(const std::function<void(Scope&)>& body, Here here = Here::current());

/// Raw: promises that this CTA waits, within the scope, for all that its cluster does to these.
/// The CTAs then need not leave the scope together.
void promise_drained(const Ref& buffer, Here here = Here::current());
void promise_drained(const Barrier& barriers, Here here = Here::current());

}  // namespace inlay
