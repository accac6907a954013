#pragma once

#include "passes/plan/candidate.h"

namespace baton {

/// Improves the cuts for the candidate's order, judging each choice by simulation. A small problem is
/// solved exactly. The effort is counted in simulated tasks, not in time, so the result is repeatable.
void refine_cuts(Candidate& candidate);

}  // namespace baton
