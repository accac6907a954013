#pragma once

#include <cstdint>
#include <random>

#include "passes/plan/planner.h"

namespace baton {

/// The same numbers on every standard library.
int between(std::mt19937& random, int least, int most);

/// Blocks of very different sizes. Many have no weights.
Chain random_chain(std::mt19937& random, int blocks);

/// Blocks whose F, B and W take a millisecond each.
Chain even_chain(int blocks);

/// `for_one_sample` is scaled by the samples of a micro-batch. There are 24 samples in a step.
PlanRequest request_for(const Chain& for_one_sample, int stages);

/// What the fullest stage uses.
std::int64_t bytes_needed(const Plan& plan);

}  // namespace baton
