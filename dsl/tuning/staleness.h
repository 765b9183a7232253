// When a kept winner is passed over.
#pragma once

#include <functional>

#include "inlay/compiler/kernel.h"
#include "inlay/dsl/tuning/tuning_file.h"

namespace inlay::detail {

/// For `record` below. Throws ConfigError unless `build` still records the winner's code, if that
/// is known.
void require_same_code(const Winner& winner, const std::function<Kernel(const Settings&)>& build);

/// Whether the winner's kernel no longer records or compiles, in any process, which it then warns
/// of. Every process calls it. An InternalError is no fault of the winner's, and passes through.
bool is_stale(const Settings& winner, const std::function<Kernel()>& record, const Mesh& mesh,
              const CompileOptions& compiling = {});

}  // namespace inlay::detail
