// Data that is its own signal. It takes one trip, where a store, a semaphore and a load take three.
#pragma once

#include "inlay/dsl/declarations.h"

namespace inlay {

/// Scratch of f16, bf16 or f32 that is empty when a launch starts, or a view of that. Each element
/// that is sent has to be received, once, before the launch ends and before another is sent there.
/// What overhangs it is not sent, and is received as zero. It orders no other memory.
class Inbox {
 public:
  /// Declares it. Each rank has its own.
  Inbox(std::string_view name, DType dtype, const Sizes& shape, Here here = Here::current());

  Inbox operator[](const Index& index) const { return Inbox(ref_[index]); }
  Inbox operator[](std::initializer_list<Index> indices) const { return Inbox(ref_[indices]); }

  /// Sends a value that broadcasts to the view's shape. It does not wait. A NaN may become another.
  void send(const Term& value) const;
  /// Waits for each element of a view of this rank's, and takes it out.
  Value receive(Here here = Here::current()) const;

 private:
  friend Inbox remote_ref(const Inbox& inbox, const Term& rank);

  explicit Inbox(const Ref& ref) : ref_(ref) {}

  Ref ref_;
};

/// The same view of another rank's inbox, to send to.
Inbox remote_ref(const Inbox& inbox, const Term& rank);

}  // namespace inlay
