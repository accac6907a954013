#pragma once

#include <vector>

#include "passes/distribute/distribute.h"

namespace baton {

/// The numbering of the ranks that sends the fewest bytes between nodes, for a module that is ready for
/// `distribute`. A node holds `devices_per_node` consecutive ranks.
Grid place_ranks(mlir::ModuleOp module, const std::vector<int>& replicas, int devices_per_node);

}  // namespace baton
