// The collective matmuls' exact results, over all the ranks' operands joined. It is not installed.
#pragma once

#include "inlay/dsl/export.h"

namespace inlay::detail {

Expected all_gather_reference(const Inputs& inputs, const OutputElement& out);
Expected reduce_scatter_reference(const Inputs& inputs, const OutputElement& out);
Expected all_reduce_reference(const Inputs& inputs, const OutputElement& out);

}  // namespace inlay::detail
