// Tells a tile's owner that a consumer's part of it has landed. A signal waits a microsecond for
// its release, so the CTA's helper gives it in the consumer's place. It is not installed.
#pragma once

#include "inlay/dsl/kernels/collective/partials.h"

namespace inlay::detail {

class Announcements {
 public:
  Announcements(Scope& scope, const PartialProduct& product, const Semaphore& arrived);

  // In a consumer, which has one part on its way at a time.
  void note(const Value& owner, const Value& counter) const;
  /// Waits for the copies of the part that was noted, if any, and leaves the signal to the helper.
  void post() const;
  /// The same, but it gives the signal itself.
  void signal() const;

  /// In the helper: gives the signals that are posted. It does not wait for any.
  void pass_on() const;

 private:
  void once_landed(const std::function<void(const Value& note)>& announce) const;
  void give(const Value& note) const;

  const PartialProduct& product_;
  Semaphore arrived_;
  Ref posts_;
  Barrier posted_;
  Barrier read_;
  Var note_;  // `counter * ranks + owner`, or -1.
  Var has_posted_;
};

}  // namespace inlay::detail
