#pragma once

#include <cstdint>
#include <functional>

#include "passes/plan/planner.h"

namespace baton {

/// A chain without its order. What is done with it costs the same for any number of layers.
struct FoldedChain {
  /// Of all blocks, but what crosses is that of a typical cut.
  Block sum;
  int places = 0;
  /// Cuts lie between blocks, so the busiest stage has about this much more than its share of a micro-batch.
  double uneven_seconds = 0;
};

FoldedChain fold(const Chain& chain);

/// What a request may come to. It serves to rank requests before planning a few.
struct Outlook {
  /// On the hopeful side. Infinite if the memory seems too small.
  double step_seconds = 0;
  /// Of the mean stage, with one micro-batch of the fewest samples under way.
  std::int64_t least_bytes = 0;
};

/// `folded_at` stands in for the request's chains. Throws a UserError where `make_plan` would refuse the
/// number of stages.
Outlook outlook_of(const PlanRequest& request,
                   const std::function<FoldedChain(std::int64_t samples)>& folded_at);

}  // namespace baton
