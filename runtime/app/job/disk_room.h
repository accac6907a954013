#pragma once

#include "runtime/app/job/job.h"

namespace baton {

/// Throws a UserError unless `--out` has room for all that the job is sure to write. `--out` exists, and has
/// `checkpoints` of this run.
void check_disk_room(const Job& job, std::int64_t resumed_step, std::int64_t checkpoints);

/// Whether the results would still fit after one more checkpoint.
bool has_room_for_a_checkpoint(const Job& job);

}  // namespace baton
