// The matmuls and the autotuner.
#pragma once

#include <vector>

#include "inlay/dsl/export.h"
#include "inlay/dsl/kernels/matmul/config.h"
#include "inlay/dsl/parts/epilogue.h"
#include "inlay/dsl/tuning/tuning_file.h"

namespace inlay {

/// What `inlay tune matmul` kept for this problem, GPU and `--sms`, or else
/// `default_matmul_config`. One that no longer compiles is passed over with a warning. Throws
/// FileError for a damaged file. To tune with an epilogue of your own, use `tuned_kernel`.
TuningConfig tuned_matmul_config(const MatmulProblem& problem, const Device& device,
                                 int sm_count = 0, const TuningFile& file = {});
/// The matmul with that configuration, and each of its variants with its own.
Kernel tuned_matmul(const MatmulProblem& problem, const Device& device,
                    const std::optional<Epilogue>& epilogue = {}, int sm_count = 0,
                    const TuningFile& file = {});
// The same for the collective matmuls. Every process calls them.
TuningConfig tuned_all_gather_matmul_config(const MatmulProblem& problem, const Mesh& mesh,
                                            int sm_count = 0, const TuningFile& file = {});
TuningConfig tuned_matmul_reduce_scatter_config(const MatmulProblem& problem, const Mesh& mesh,
                                                int sm_count = 0, const TuningFile& file = {});
TuningConfig tuned_matmul_all_reduce_config(const MatmulProblem& problem, const Mesh& mesh,
                                            int sm_count = 0, const TuningFile& file = {});

/// The configurations that are worth timing, the default first. There are at most 64, and all have
/// the `pinned` values. Throws ArgumentError for one that is no field of TuningConfig.
std::vector<Settings> matmul_space(const MatmulProblem& problem, const Settings& pinned = {});
std::vector<Settings> collective_matmul_space(const MatmulProblem& problem, int ranks,
                                              const Settings& pinned = {});
std::vector<Settings> all_reduce_space(const MatmulProblem& problem, int ranks,
                                       const Settings& pinned = {});

/// A configuration as the tuner has it, and back. What is not set comes from `base`.
Settings to_matmul_settings(const TuningConfig& config);
TuningConfig to_matmul_config(const Parameters& parameters, TuningConfig base = {});

}  // namespace inlay
