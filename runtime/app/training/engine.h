#pragma once

#include <functional>

#include "runtime/app/training/caller.h"
#include "runtime/engine/transport/transport.h"

namespace baton {

/// Makes a job's programs ready for this rank's device. All ranks call it together.
using PrepareJob = std::function<void(Job&)>;

/// One rank of `baton.Engine`: carries out the caller's commands until it says `go`.
void serve_engine(const Job& job, Transport& transport, c10::Device device, const Caller& caller,
                  const PrepareJob& prepare);

}  // namespace baton
