#pragma once

#include "compiler/ir/dialect.h"
#include "passes/tokens/batch.h"

namespace baton {

/// Leaves out the work on tokens that cannot reach the loss, where `samples` show that to be worth it.
/// Returns what the plan should say of that, if anything.
std::vector<std::string> drop_tokens(mlir::ModuleOp module, std::vector<tokens::Batch> batches);

}  // namespace baton
