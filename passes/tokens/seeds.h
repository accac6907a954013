#pragma once

#include "passes/tokens/grid.h"
#include "passes/tokens/token_finder.h"

namespace baton::tokens {

/// An operand of which a call uses only some tokens, whatever is needed of its results.
struct Seed {
  unsigned operand = 0;
  Grid grid;
  LiveSet set;
};

/// For the labels of a loss, the mask of a product or a choice, and a token that is picked from each sample.
std::optional<Seed> seed_of(ir::OperatorCall call, TokenFinder& finder);

}  // namespace baton::tokens
