#pragma once

#include "passes/tokens/liveness.h"

namespace baton::tokens {

/// Under causal attention, tokens with equal data up to their position have equal activations. This gives the
/// operations for which that holds the distinct tokens of their sets. Returns false if no attention is among
/// them.
bool share_prefixes(mlir::Block& step, Liveness& liveness, TokenFinder& finder);

}  // namespace baton::tokens
