#pragma once

#include <vector>

#include "runtime/engine/executor/microbatch.h"

namespace baton {

/// Gives each of `parts` at least one and at most `most` of the set's sequences, and about as many distinct
/// tokens. Those that share the longest prefixes stay together. Each part ascends.
std::vector<std::vector<std::int64_t>> assign_by_prefix(const LiveSet& set, int parts, std::int64_t most);

}  // namespace baton
