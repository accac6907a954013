#include "passes/plan/reorder.h"

#include <algorithm>
#include <utility>

#include "passes/plan/refine.h"
#include "passes/schedule/search.h"

namespace baton {
namespace {

/// The search uses all the memory that it may. Much of that often buys next to nothing.
void shed_memory(Candidate& candidate) {
  constexpr int attempts = 3;
  const double most_seconds = candidate.score.seconds * (1 + (near_equal / 10));
  const std::int64_t state = std::ranges::max(candidate.pipeline.state_bytes());
  for (int attempt = 0; attempt < attempts && candidate.score.excess_bytes == 0; ++attempt) {
    Candidate leaner = candidate;
    search_for(leaner, state + ((candidate.score.peak_bytes - state) * 2 / 3));
    if (leaner.score.seconds > most_seconds || leaner.score.peak_bytes >= candidate.score.peak_bytes) return;
    candidate = std::move(leaner);
  }
}

}  // namespace

void search_for(Candidate& candidate, std::optional<std::int64_t> limit) {
  candidate.schedule_name = "searched";
  candidate.order = search_order(candidate.pipeline, limit);
  candidate.rescore();
}

void refine_searched(Candidate& candidate) {
  refine_cuts(candidate);
  Candidate again = candidate;
  search_for(again, candidate.memory);
  if (again.score.beats(candidate.score)) candidate = std::move(again);
  shed_memory(candidate);
}

}  // namespace baton
