#pragma once

#include <mlir/IR/BuiltinOps.h>

#include <string>
#include <vector>

namespace baton {

/// Where the logits of large heads go through a softmax and end in a few numbers for each token, writes all
/// that on matrices with a row for each token, and gives it a `baton.tile`. It is rematerialized.
/// Returns what the plan should say of the logits that stay whole.
std::vector<std::string> tile_heads(mlir::ModuleOp module, std::int64_t least_scores);

/// After differentiation, gives the same attribute to their part of the backward graph.
void tile_gradients(mlir::ModuleOp module);

}  // namespace baton
