// `inlay bench experts`: a whole expert-parallel MoE layer, beside that layer on one rank.
#pragma once

#include "inlay/tools/command/commands.h"

namespace inlay::command {

bool divides_experts(int ranks);
/// By default on 2, 4 and 8 ranks that share the first GPU.
void bench_experts(std::optional<int> ranks, const MeshOptions& options, bool json);

}  // namespace inlay::command
