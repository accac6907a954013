#pragma once

#include "runtime/job/job.h"

namespace baton {

/// Writes the run's flags and the names of its classes into `--out`. Files of those names that the user wrote
/// or edited stay as they are, and the run's own get another name.
void write_run_notes(const Job& job);

}  // namespace baton
