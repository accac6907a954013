#pragma once

#include <string>
#include <vector>

#include "compiler/ir/dialect.h"

namespace baton {

/// The IR of each chunk's functions. An operation's line ends in a comment with its place in the model,
/// and with that line of the Python source where the file is at hand.
std::vector<std::string> chunk_listings(mlir::ModuleOp module, int chunks);

}  // namespace baton
