#pragma once

#include <filesystem>

#include "runtime/app/job/run_options.h"

namespace baton {

/// Whether a launcher started this process as one rank of a run: Baton's own, torchrun, srun or mpirun.
bool is_one_rank(const RunOptions& options);

/// Joins the other ranks and trains. Throws if it cannot join; once it has, it ends the process itself.
[[noreturn]] void run_one_rank(const std::filesystem::path& artifact, const RunOptions& options);

}  // namespace baton
