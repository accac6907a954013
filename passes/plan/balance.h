#pragma once

#include "passes/plan/candidate.h"
#include "passes/plan/segments.h"

namespace baton {

/// Cuts that give all chunks about the same work under their loads. They include the named cuts.
Bounds equal_chunks(const Candidate& candidate);

/// Tries cuts that give all stages about the same work within their memory, for what the candidate's
/// order keeps in flight. A stage's chunks depend on each other, so each round corrects the last.
void rebalance(Candidate& candidate, int rounds);

}  // namespace baton
