#pragma once

#include "passes/positions/grid.h"
#include "passes/positions/survey.h"

namespace baton::positions {

/// An operand of which a call uses only some positions, whatever is needed of its results.
struct Seed {
  unsigned operand = 0;
  Grid grid;
  LiveSet set;
};

/// For the labels of a loss, the mask of a product or a choice, and a token that is picked from each row.
std::optional<Seed> seed_of(ir::OperatorCall call, Survey& survey);

}  // namespace baton::positions
