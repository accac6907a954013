#pragma once

#include "runtime/app/job/job.h"

namespace baton {

/// Writes the run's flags and the names of its classes into `--out`. Files of those names that the user wrote
/// or edited stay as they are, and the run's own get another name.
void write_run_notes(const Job& job);

/// The files in `out` that it wrote, unless they were edited.
std::vector<std::filesystem::path> run_notes_in(const std::filesystem::path& out);

}  // namespace baton
