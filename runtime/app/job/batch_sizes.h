#pragma once

#include "runtime/app/job/job.h"

namespace baton {

/// Throws a UserError if a batch to come is too short for the model, or breaks one of its guards. The ranks
/// check those that lie too far ahead, and those of a loader.
void check_batch_sizes(const Job& job);

}  // namespace baton
