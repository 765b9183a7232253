#include "inlay/dsl/kernels/collective/announcements.h"

#include "inlay/dsl/math.h"

namespace inlay::detail {

Announcements::Announcements(Scope& scope, const PartialProduct& product, const Semaphore& arrived)
    : product_(product),
      arrived_(arrived),
      posts_(scope.shared("announcements", i32, {product.t.consumers})),
      posted_(scope.barriers("announcement posted", product.t.consumers)),
      read_(scope.barriers("announcement read", product.t.consumers)),
      note_(constant(i32, -1)),
      has_posted_(constant(boolean, false)) {}

void Announcements::note(const Value& owner, const Value& counter) const {
  note_.store((counter * product_.ranks + owner).as(i32));
}

void Announcements::post() const {
  once_landed([&](const Value& note) {
    const Value own = product_.tiling.warpgroup;
    when(has_posted_.load(), [&] { read_[own].wait(); });
    posts_[own].store(note);
    posted_[own].arrive();
    has_posted_.store(constant(boolean, true));
  });
}

void Announcements::signal() const { once_landed(std::bind_front(&Announcements::give, this)); }

void Announcements::pass_on() const {
  loop(product_.t.consumers, [&](const Value& consumer) {
    when(posted_[consumer].test(), [&] {
      posted_[consumer].wait();
      const Value note = posts_[consumer].load();
      read_[consumer].arrive();
      give(note);
    });
  });
}

void Announcements::once_landed(const std::function<void(const Value&)>& announce) const {
  const Value note = note_.load();
  when(note >= 0, [&] {
    wait_smem_to_gmem();
    announce(note);
    note_.store(-1);
  });
}

void Announcements::give(const Value& note) const {
  const int64_t ranks = product_.ranks;
  semaphore_signal(remote_ref(arrived_, max(note, 0) % ranks)[max(note, 0) / ranks]);
}

}  // namespace inlay::detail
