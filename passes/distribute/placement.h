#pragma once

#include <span>
#include <vector>

#include "passes/distribute/distribute.h"

namespace baton {

/// The numbering of the ranks that sends the fewest bytes between nodes, for a module that has its chunks. A
/// node holds `devices_per_node` consecutive ranks.
Grid place_ranks(mlir::ModuleOp module, std::span<const int> stage_of_chunk, std::vector<int> replicas,
                 int devices_per_node);

}  // namespace baton
