// The library's kernels, each described in its own folder as a user's file would describe it.
#pragma once

#include "inlay/dsl/export.h"
#include "inlay/dsl/tuning/tuning_file.h"

namespace inlay::detail {

/// What a benchmark times a kernel against.
enum class BaselineKind : uint8_t {
  none,
  device_copy,
  cublaslt,
  tiled_cublaslt,
  all_gather,
  reduce_scatter,
  all_reduce
};

struct LibraryKernel : KernelDescription {
  /// The problems that are timed unless one of `sizes` is given, each on each of `suite_ranks`.
  std::vector<Settings> suite{};
  std::vector<std::string> sizes{};
  BaselineKind baseline = BaselineKind::none;
  std::vector<int> suite_ranks{1};
  /// Other suites. It throws ArgumentError for a name that it lacks.
  std::function<std::vector<Settings>(const std::string& name)> named_suite{};
};

/// A kernel's description.cpp defines one at namespace scope, which adds the kernel to the library.
struct Listed {
  /// `inlay list` shows the kernels in the order of their `place`s.
  Listed(int place, LibraryKernel (*describe)());
};

const std::vector<LibraryKernel>& library_kernels();
/// Null if there is none.
const LibraryKernel* library_kernel(std::string_view name);

template <typename T>
std::optional<T> if_set(const Parameters& parameters, const char* name,
                        T (Parameters::*read)(std::string_view) const) {
  return parameters.has(name) ? std::optional((parameters.*read)(name)) : std::nullopt;
}

/// The problem and the configuration that `inlay tune` last added for a problem that `is_problem`,
/// on this GPU and `--sms`. A stale one is passed over with a warning.
std::optional<Parameters> find_tuned(const KernelDescription& kernel,
                                     const std::function<bool(const Parameters&)>& is_problem,
                                     const Device& device, int sm_count, const TuningFile& file);

}  // namespace inlay::detail
