#pragma once

#include <cstdint>

#include "passes/plan/planner.h"

namespace baton {

/// What a request may come to, from the sums of its chain alone. It serves to rank requests before planning a
/// few.
struct Outlook {
  /// On the hopeful side. Infinite if the memory seems too small.
  double step_seconds = 0;
  /// Of the mean rank, with one micro-batch of the fewest rows under way.
  std::int64_t least_bytes = 0;
};

/// Throws a UserError where `make_plan` would refuse the number of stages.
Outlook outlook_of(const PlanRequest& request);

}  // namespace baton
