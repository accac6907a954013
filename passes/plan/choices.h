#pragma once

#include <vector>

#include "passes/plan/planner.h"
#include "passes/schedule/named.h"

namespace baton {

/// Throws UserError if no schedule could meet the request. `places` is how often the model can be cut.
void check_layout(const PlanRequest& request, int places);

/// The micro-batch counts worth trying, in increasing order. Throws UserError if the user's is impossible.
std::vector<int> microbatch_choices(const PlanRequest& request);

/// The fewest chunks on a stage that the request allows.
int least_chunks(const PlanRequest& request);

/// The chunk counts worth trying for a schedule that the user named. Throws UserError if there is none.
std::vector<int> chunk_choices(const PlanRequest& request, const NamedSchedule& schedule, int places);

/// The chunk counts that `auto` tries for a schedule. There may be none.
std::vector<int> automatic_chunk_choices(const PlanRequest& request, const NamedSchedule& schedule,
                                         int places);

}  // namespace baton
