// A ring of its own for each kind of tile, where they do not all move in step.
#pragma once

#include "inlay/dsl/control.h"
#include "inlay/dsl/ring.h"

namespace inlay {

/// A Queue's depth, its readers, and the swizzle of its tiles.
struct QueueOptions {
  int64_t stages = 2;
  int64_t consumers = 1;  ///< The warpgroups that each read every tile.
  int64_t swizzle = 0;
};

/// Tiles on their way from global to shared memory. One warpgroup pushes, and the consumers take
/// them in that order. The scope ends once every tile has landed, whether or not it was popped.
class Queue {
 public:
  Queue(Scope& scope, std::string_view name, DType dtype, const Shape& shape,
        const QueueOptions& options, Here here = Here::current());

  /// Waits for a free stage, and starts a copy into it.
  void push(const Ref& source, Here here = Here::current()) const;
  /// The same for a tile that `fill` brings, by copies or stores that make one arrival in all.
  void push_with(const std::function<void(const Ref& stage, const Barrier& filled)>& fill,
                 Here here = Here::current()) const;
  /// Only waits for a free stage, so that the next push does not.
  void reserve(Here here = Here::current()) const;
  /// Waits until the oldest tile that this warpgroup has not popped has landed.
  Ref front(Here here = Here::current()) const;
  /// This warpgroup is done with that tile: no wgmma or copy of its may still read it.
  void pop(Here here = Here::current()) const;
  /// Raw: moves past tiles that other warpgroups pop in this one's place. Before it next calls
  /// `front`, it has to know that they have landed.
  void skip(const Term& count) const;

 private:
  // A warpgroup's place counts through two laps of the ring, and so takes just one register.
  void advance(const Var& place) const;
  void drain(Here here) const;

  int64_t stages_;
  StageRing ring_;
  Ref buffers_;
  Var back_;  // Until the first push it is two whole laps, which it never is again.
  Var front_;
};

}  // namespace inlay
