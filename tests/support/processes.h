// Test cases that run in several processes.
#pragma once

#include <initializer_list>
#include <optional>

namespace inlay::test {

/// In the test program, runs the current case again in that many processes, once for each count,
/// checks that they pass, and returns false. In those processes it returns true, and their
/// environment is a launcher's. Rank `killed` has to end by SIGKILL instead.
bool is_a_rank_of(std::initializer_list<int> counts, std::optional<int> killed = {});

/// Of such a process.
int own_rank();

/// Makes its environment that of srun on several nodes, which meet at a loopback address.
void pretend_several_nodes();

}  // namespace inlay::test
