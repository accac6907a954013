#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <string>

#include "runtime/app/job/job.h"
#include "runtime/app/supervisor/pulse.h"
#include "runtime/app/training/engine.h"
#include "runtime/engine/transport/transport.h"

namespace baton {

/// One rank's part of a run, from the step after `resumed_step` to the result files.
/// Returns nothing if it got there, and a message if the ranks stopped earlier on request.
/// One rank on each host watches the job's files for changes.
std::string train_rank(const Job& job, std::int64_t resumed_step, Transport& transport, c10::Device device,
                       Pulse& pulse, const Callers& callers, bool watches_files, const PrepareJob& prepare);

}  // namespace baton
