#pragma once

#include <cstdint>
#include <vector>

#include "passes/schedule/pipeline.h"
#include "passes/schedule/schedule.h"

namespace baton {

/// One step in which every task starts as early as it can.
Schedule simulate(const Pipeline& pipeline, const Order& order);

/// The time from one step to the next in a long run. After its tasks a stage reduces tied gradients with
/// their other holders, runs its optimizer pass and starts the next step, so steps overlap.
double steady_step_seconds(const Pipeline& pipeline, const Order& order);

/// For each stage, the most that it holds at once besides its state.
std::vector<std::int64_t> peak_activation_bytes(const Pipeline& pipeline, const Order& order);

/// As Qi et al. define it: 1 less a stage's mean work over the longest span of any one stage's tasks.
double bubble_rate(const Schedule& schedule);

}  // namespace baton
