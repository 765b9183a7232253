// From the words of a command line to a recorded kernel.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "inlay/dsl/export.h"

namespace inlay::command {

/// The kernels that KERNEL stands for: a library kernel, FILE.cpp, FILE.cpp:name or FILE.mlir.
std::vector<KernelDescription> find_kernels(const std::string& kernel);
/// The same, where it has to be just one.
KernelDescription find_kernel(const std::string& kernel);

/// Parses `name=value` words; `form` shows the right spelling when one is wrong.
Settings parse_settings(const std::vector<std::string>& words,
                        std::string_view form = "name=value");
/// Spells them as `parse_settings` reads them, on one line.
std::string spell(const Settings& settings);

/// A kernel, recorded for one choice of its parameters.
struct Job {
  KernelDescription description;
  Settings given;         ///< On the command line.
  Parameters parameters;  ///< Given, inferred and default.
  Kernel kernel;
};

/// What the kernel would be built with, before any shapes are known.
Parameters parameters_with_defaults(const KernelDescription& description, const Settings& given,
                                    std::optional<int> ranks);

/// Throws ArgumentError for a parameter that the kernel lacks or a rank count that it cannot have.
Job make_job(const KernelDescription& description, const Settings& given, std::optional<int> ranks,
             const Shapes& input_shapes = {});

}  // namespace inlay::command
