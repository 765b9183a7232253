// Compares our declarations of a C library with its own header's.
#pragma once

#include <type_traits>

namespace inlay::test {

constexpr bool same(auto ours, auto theirs) {
  return sizeof ours == sizeof theirs && static_cast<int>(ours) == static_cast<int>(theirs);
}

// Our handles are all void*, and our enumerations are our own, so types match only in shape.
template <typename Ours, typename Theirs>
constexpr bool same_shape() {
  if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>) {
    return false;
  } else if constexpr (std::is_same_v<std::remove_const_t<Ours>, void*> ||
                       std::is_same_v<Ours, Theirs>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours>) {
    return same_shape<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_enum_v<Ours> == std::is_enum_v<Theirs>;
  }
}

template <typename Ours, typename Theirs>
constexpr bool same_call = false;
template <typename OurResult, typename... Ours, typename TheirResult, typename... Theirs>
  requires(sizeof...(Ours) == sizeof...(Theirs))
constexpr bool same_call<OurResult (*)(Ours...), TheirResult(Theirs...)> =
    same_shape<OurResult, TheirResult>() && (same_shape<Ours, Theirs>() && ...);

}  // namespace inlay::test
