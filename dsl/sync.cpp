#include "inlay/dsl/sync.h"

#include <fmt/format.h>

#include "inlay/dsl/debug.h"

namespace inlay {
namespace {

using detail::Builder;

detail::Handle as_count(const Term& term, const char* what) {
  const Value count = term.integer(what, i32);
  if (term.is_value() && term.value().dtype() != i32) {
    const detail::CalledFrom caller(term.here());
    const Value given = term.value();
    const Value wide = given.as(i64);
    const int64_t least = given.dtype() == u64 ? 0 : INT32_MIN;
    device_assert((wide >= least) & (wide <= INT32_MAX), fmt::format("{} must fit an i32", what));
  }
  return handle_of(count);
}

}  // namespace

SemaphoreShape::SemaphoreShape(const Sizes& sizes) : Sizes(sizes) {}
SemaphoreShape::SemaphoreShape(const Shape& shape) : Sizes(shape.begin(), shape.end()) {}

Barrier Barrier::operator[](const Term& index) const {
  const Value position = index.integer("an index");
  return {Builder(index.here()).index(handle_, 0, handle_of(position)), parities_, position,
          count_};
}

void Barrier::arrive(Here here) const { Builder(here).arrive(handle_, std::nullopt); }

void Barrier::arrive_on_block(const Term& block) const {
  Builder(block.here()).arrive(handle_, handle_of(block.integer("a block")));
}

Value Barrier::next_parities(Here here) const {
  const int tracked = bit_width(u64);
  if (count_ > tracked) {
    Builder(here).fail(
        fmt::format("wait() follows the phases of at most {} barriers an array, not {}; "
                    "use wait_parity()",
                    tracked, count_));
  }
  return parities_.load();
}

Value Barrier::test(Here here) const {
  const detail::CalledFrom caller(here);
  return test_parity((next_parities(here) >> position_.as(u64)) & 1);
}

void Barrier::wait(Here here) const {
  const detail::CalledFrom caller(here);
  const Value parities = next_parities(here);
  const Value position = position_.as(u64);
  wait_parity((parities >> position) & 1);
  parities_.store(parities ^ (1 << position));
}

void Barrier::arrive_expecting(const Term& bytes) const {
  Builder(bytes.here()).expect(handle_, as_count(bytes, "a byte count"));
}

void Barrier::wait_parity(const Term& parity) const {
  Builder(parity.here()).wait(handle_, handle_of(parity.integer("a parity", i32)));
}

Value Barrier::test_parity(const Term& parity) const {
  return {Builder(parity.here()).test(handle_, handle_of(parity.integer("a parity", i32))),
          boolean};
}

void sync_block(Here here) { Builder(here).sync(detail::SyncTeam::block); }

void sync_cluster(Here here) { Builder(here).sync(detail::SyncTeam::cluster); }

void fence_async_proxy(MemorySpace space, Here here) {
  Builder(here).proxy_fence(space == MemorySpace::global);
}

Semaphore Semaphore::operator[](const Index& index) const { return (*this)[{index}]; }

Semaphore semaphores(std::string_view name, const SemaphoreShape& shape, Here here) {
  const detail::CalledFrom caller(here);
  detail::Handles sizes;
  for (const Term& size : shape) sizes.push_back(handle_of(size.integer("a size")));
  return Semaphore(Builder(here).semaphores(name, sizes));
}

Semaphore remote_ref(const Semaphore& semaphore, const Term& rank) {
  return Semaphore(
      Builder(rank.here()).remote(handle_of(semaphore), handle_of(rank.integer("a rank"))));
}

void semaphore_signal(const Semaphore& semaphore, const Term& amount, Here here) {
  Builder(here).signal(handle_of(semaphore), as_count(amount, "an amount"));
}

void semaphore_signal_all(const Semaphore& semaphore, const Term& amount, Here here) {
  Builder(here).signal(handle_of(semaphore), as_count(amount, "an amount"), /*everywhere=*/true);
}

void wait_for_ranks(Here here) { Builder(here).await_ranks(); }

Value semaphore_peek(const Semaphore& semaphore, const Term& value) {
  return {Builder(value.here()).peek(handle_of(semaphore), as_count(value, "a count")), boolean};
}

void semaphore_wait(const Semaphore& semaphore, const Term& value,
                    const SemaphoreWaitOptions& options, Here here) {
  Builder(here).await(handle_of(semaphore), as_count(value, "a count"), options.decrement);
}

Value semaphore_claim(const Semaphore& semaphore, const Term& value) {
  return {Builder(value.here()).claim(handle_of(semaphore), as_count(value, "a count")), boolean};
}

}  // namespace inlay
