#include "inlay/dsl/tuning/staleness.h"

#include <fmt/format.h>

#include "inlay/compiler/code_digest.h"
#include "inlay/dsl/tuning/agreement.h"
#include "inlay/dsl/tuning/rejection.h"

namespace inlay::detail {

void require_same_code(const Winner& winner, const std::function<Kernel(const Settings&)>& build) {
  if (!winner.code || code_digest(build(winner.code->parameters)) == winner.code->digest) return;
  throw ConfigError("it is stale, as the kernel has changed since it was tuned");
}

bool is_stale(const Settings& winner, const std::function<Kernel()>& record, const Mesh& mesh,
              const CompileOptions& compiling) {
  try {
    attempt_together(mesh, [&] { compile(record(), compiling); });
    return false;
  } catch (const Rejection& rejection) {
    warn(mesh, fmt::format("passing over the tuned {}: {}",
                           winner.empty() ? "defaults" : to_string(winner), rejection.what()));
    return true;
  }
}

}  // namespace inlay::detail
