#include "inlay/dsl/pipelines/inbox.h"

#include "inlay/dsl/array.h"

namespace inlay {

Inbox::Inbox(std::string_view name, DType dtype, const Sizes& shape, Here here)
    : ref_(detail::declare_inbox(name, dtype, shape, here)) {}

void Inbox::send(const Term& value) const {
  const detail::CalledFrom caller(value.here());
  const Value tile = broadcast(value.value(ref_.dtype()), ref_.shape());
  detail::Builder(value.here()).send(handle_of(tile), handle_of(ref_));
}

Value Inbox::receive(Here here) const {
  return {detail::Builder(here).receive(handle_of(ref_)), ref_.dtype()};
}

Inbox remote_ref(const Inbox& inbox, const Term& rank) {
  return Inbox(remote_ref(inbox.ref_, rank));
}

}  // namespace inlay
