// What the matmuls' descriptions share.
#pragma once

#include "inlay/dsl/kernels/library.h"
#include "inlay/dsl/kernels/matmul/settings.h"

namespace inlay::detail {

/// Adds what the tiled matmuls have in common to one's own parameters.
KernelDescription tiled(KernelDescription kernel);
/// The same for one that runs on a single rank, which also gets all its functions. Unless it has
/// an `a_layout`, its layouts are fixed.
KernelDescription single(KernelDescription kernel);
std::vector<ParameterSpec> scale_parameters();
/// Those of gathering and scattering.
std::vector<ParameterSpec> routing_parameters();
/// From the shapes of a and b. The ranks divide the sizes in `divided`.
Settings infer_sizes(const Shapes& shapes, const Parameters& parameters,
                     std::initializer_list<std::string_view> divided);
Settings infer_matmul_sizes(const Shapes& shapes, const Parameters& parameters);
double matmul_flops(const Parameters& parameters);
Settings matmul_shape(int m, int n, int k, const char* b_layout);

// The exact results, and how far an f32 sum may be from them. reference.cpp has these.
Expected matmul_reference(const Inputs& inputs, const OutputElement& out);
/// A rank's share of a product whose operands are joined from all ranks.
struct ProductShard {
  int part = 0;  ///< Of k.
  int parts = 1;
  int64_t columns_of_shard = INT32_MAX;
};
/// With its scales, before any epilogue.
Expected scaled_product(const Inputs& inputs, int64_t row, int64_t column,
                        const ProductShard& shard);
/// A matmul rounds and saturates floats that it stores as integers.
Expected as_stored(const Parameters& parameters, const Expected& exact);

MatmulProblem described_problem(const Parameters& parameters);
std::optional<Epilogue> described_epilogue(const Parameters& parameters);
bool has_tuning_parameters(const Parameters& parameters);
/// The problem's default configuration, changed by the parameters that are set.
TuningConfig tuning_config(const Parameters& parameters);

}  // namespace inlay::detail
