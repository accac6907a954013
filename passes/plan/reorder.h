#pragma once

#include <cstdint>
#include <optional>

#include "passes/plan/candidate.h"

namespace baton {

/// Gives the candidate the best order that the search finds for its cuts, within `limit` bytes a rank.
void search_for(Candidate& candidate, std::optional<std::int64_t> limit);

/// Improves the cuts of a candidate whose order was searched, and then its order for those cuts.
void refine_searched(Candidate& candidate);

}  // namespace baton
