#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace baton {

/// Replaces a large linear layer and the cross-entropy of its logits, or the `gather` of their `log_softmax`,
/// with one operation that never holds them all.
void fuse_head(mlir::ModuleOp module, std::int64_t least_scores);

}  // namespace baton
