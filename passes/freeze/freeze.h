#pragma once

#include <set>
#include <string>
#include <vector>

namespace mlir {
class ModuleOp;
}

namespace baton {

/// Freezes each parameter that a shell pattern matches by any of its names, or by a module that holds it.
/// Returns their names. Throws a UserError for a pattern that matches none.
std::set<std::string> freeze(mlir::ModuleOp module, const std::vector<std::string>& patterns);

}  // namespace baton
