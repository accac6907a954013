#pragma once

#include <vector>

namespace baton {

/// Throws a UserError for a layout that can be planned, but whose artifact would be too large to make.
/// `replicas` has a count for each stage.
void check_compilable(const std::vector<int>& replicas, int tensor_parallel);

}  // namespace baton
