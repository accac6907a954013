#pragma once

#include <filesystem>

#include "runtime/app/job/run_options.h"

namespace baton {

/// The checks that need neither the artifact nor the data. Throws a UserError.
void check_run_options(const RunOptions& options);

/// Checks the artifact, the data and the options, then trains with one `baton-run` process a rank.
/// Returns the exit status. Under torchrun, srun or mpirun, this process becomes one rank instead.
int run(const std::filesystem::path& artifact, const RunOptions& options);

}  // namespace baton
