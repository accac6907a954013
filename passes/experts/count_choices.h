#pragma once

#include <set>

#include "compiler/ir/dialect.h"

namespace baton::experts {

/// The indices of which `counts` says how often each occurs, as `bincount` does. Null if it is no such thing.
mlir::Value counted_indices(mlir::Value counts);

/// A balance loss scatters all choices into one bin for each expert. This gives each token bins of its own
/// and sums those, which shows a sum over the samples, and which tokens count.
void count_choices_by_token(mlir::Block& step, const std::set<std::int64_t>& expert_counts);

}  // namespace baton::experts
