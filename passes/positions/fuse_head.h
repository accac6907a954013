#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Turns a linear layer and its cross entropy into `baton::head_loss`, where a row has at least
/// `least_scores` scores. That costs one multiplication more, and keeps none of them.
void fuse_head(mlir::ModuleOp module, std::int64_t least_scores);

}  // namespace baton
