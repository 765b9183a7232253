// The arguments of a call operator on a mesh.
#pragma once

#include <vector>

#include "inlay/runtime/launch/argument_list.h"
#include "inlay/runtime/mesh/mesh.h"

namespace inlay::detail {

template <typename T>
inline constexpr bool is_vector = false;
template <typename T>
inline constexpr bool is_vector<std::vector<T>> = true;

/// What a call operator on a mesh is given, sorted by rank. A count that is wrong is kept, for the
/// launch to refuse in step with the other processes.
class MeshArguments {
 public:
  MeshArguments(const CompiledKernel& kernel, size_t ranks, const auto&... arguments)
      : by_rank(ranks), ranks_(ranks) {
    size_t position = 0;
    (add(kernel, position++, arguments), ...);
  }

  std::vector<std::vector<Argument>> by_rank;
  LocalStreams streams;

 private:
  bool has_count(size_t given) {
    if (by_rank.size() == ranks_ && given != ranks_) by_rank.assign(given, {});
    return by_rank.size() == ranks_;
  }

  template <typename T>
  void add(const CompiledKernel& kernel, size_t position, const T& given) {
    if constexpr (std::is_convertible_v<const T&, LocalStreams> || std::is_same_v<T, Stream>) {
      if constexpr (std::is_same_v<T, Stream>) {
        streams = {&given, 1};
      } else {
        streams = given;
      }
      if (position > 0 || streams.empty())
        throw ArgumentError(kernel.name +
                            ": a stream for each local rank comes first, or none does");
    } else if constexpr (is_vector<T>) {
      if (!has_count(given.size())) return;
      for (size_t rank = 0; rank < ranks_; ++rank)
        append_argument(by_rank[rank], kernel, given[rank]);
    } else if (has_count(std::is_arithmetic_v<T> ? ranks_ : 1)) {
      for (std::vector<Argument>& arguments : by_rank) append_argument(arguments, kernel, given);
    }
  }

  size_t ranks_;
};

}  // namespace inlay::detail
