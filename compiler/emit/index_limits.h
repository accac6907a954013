#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton {

/// The limits of each data array of which every element is used as a class label or to pick an embedding.
std::map<std::string, std::vector<IndexLimit>> find_index_limits(mlir::ModuleOp module);

}  // namespace baton
