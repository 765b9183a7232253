// A matmul's problem and configuration as `name=value` settings, for the command and tuning files.
#pragma once

#include "inlay/dsl/kernels/matmul/tuning.h"

namespace inlay::detail {

enum class MatmulKind : uint8_t { plain, with_epilogue, collective, all_reduce };

/// One for each field of TuningConfig. None has a default.
std::vector<ParameterSpec> config_parameters();
/// Throws ArgumentError for a name that is not one of those.
void require_config_fields(const Settings& settings);
/// The default. If a field of the tile or the schedule is set, it is the simplest
/// configuration with those changes, and unless the stages are among them, it keeps only as many as
/// then fit.
TuningConfig default_config_with(const MatmulProblem& problem, const Parameters& parameters,
                                 MatmulKind kind);
TuningConfig default_config_with(const MatmulProblem& problem, const Parameters& parameters,
                                 const std::function<TuningConfig()>& usual);

/// A size that `dynamic_m`, `dynamic_n` or `dynamic_k` makes dynamic is dropped.
MatmulProblem matmul_problem(const Parameters& parameters);
/// Equal problems are spelled alike. Only what differs from a plain product is named.
Settings problem_settings(const MatmulProblem& problem);

/// What the file has for `kernel`, if `build` still compiles it, or else the default.
TuningConfig tuned_config(std::string_view kernel,
                          const std::function<Kernel(const TuningConfig&)>& build,
                          const MatmulProblem& problem, const Mesh& mesh, int sm_count,
                          const TuningFile& file);

}  // namespace inlay::detail
