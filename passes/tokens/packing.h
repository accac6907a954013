#pragma once

#include "passes/tokens/liveness.h"

namespace baton::tokens {

/// Makes the operations run on their live sets, each as one sample. All others get zeros at the tokens that
/// are left out.
void pack(mlir::Block& step, const Liveness& liveness, TokenFinder& finder);

}  // namespace baton::tokens
