#pragma once

#include <cstdint>
#include <vector>

#include "passes/schedule/pipeline.h"

namespace baton {

/// Decides whether a W goes into a gap that is too short for it, which holds up the task after the gap.
struct FillingRule {
  /// The step time to aim for. A stage that has been idle for longer than this allows fills every gap.
  double target_seconds = 0;
  /// Fills a short gap exactly where the task after it can be late without missing the target.
  bool spends_slack = false;
};

/// Adds the Ws to `skeleton`, an order of Fs and Bs: in its gaps, wherever a stage would hold more
/// activations than its `room`, and at the end. A W waits only for its own stage, so none can deadlock.
Order fill_in_weights(const Pipeline& pipeline, const Order& skeleton, const std::vector<std::int64_t>& room,
                      const FillingRule& rule);

}  // namespace baton
