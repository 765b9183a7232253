// What the tests of the profiler and of overlapping launches share.
#pragma once

#include <string>
#include <vector>

#include "inlay/inlay.h"
#include "inlay/tests/support/catch.h"
#include "inlay/tests/support/devices.h"
#include "inlay/tests/support/text.h"

namespace inlay::test {

using Numbers = std::vector<double>;

/// `named_scope`, or if `is_named` is false, just the body.
void maybe_scope(bool is_named, std::string_view name, const Body& body);

/// A warp-specialised matmul over a cluster of two blocks, with scopes around the whole, in each
/// role, and among wgmmas in flight. Operands: a [256, 192], b [192, 2 * tile_n], out.
Kernel pipelined_matmul(bool is_named, int64_t tile_m = 64, int64_t tile_n = 64);

/// Launches a kernel whose shapes are constants twice, on small integers, and returns what each
/// operand of each rank then holds.
std::vector<Numbers> launch_twice(const MeshInstance& instance, const Mesh& mesh);

/// Checks that a kernel so compiled is clean, and gives the results that it gives by default.
void check_behaves_alike(const Kernel& kernel, const CompileOptions& options);

/// As in "a(b b) c". It checks that each span lies inside its parent and after its siblings.
std::string outline(const Profile& profile, const Profile::Track& track);

}  // namespace inlay::test
