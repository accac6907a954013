#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Turns a linear layer and its cross-entropy into `baton.linear_cross_entropy`, where a sample has at least
/// `least_scores` logits. That costs one matmul more, and keeps none of them. Returns a note for each such
/// loss that stays as it is.
std::vector<std::string> fuse_head(mlir::ModuleOp module, std::int64_t least_scores);

}  // namespace baton
