// What else the environment tells of the job that this process is in.
#pragma once

#include <optional>

#include "inlay/runtime/processes/launcher.h"
#include "inlay/runtime/processes/sockets.h"

namespace inlay::detail {

/// Where the ranks of several nodes meet, if the user has said so.
std::optional<SocketAddress> meeting_address();

/// Whether a launcher further out than that of `process` may have started processes on other nodes.
bool is_in_a_larger_job(const LaunchedProcess& process);

}  // namespace inlay::detail
