#pragma once

#include <c10/core/Device.h>

#include <string>

#include "runtime/app/job/run_options.h"
#include "runtime/app/launch/placement.h"
#include "runtime/engine/transport/backend.h"
#include "runtime/program/program.h"

// All that the runtime's start-up knows about kinds of devices.

namespace baton {

/// Throws a UserError if this build or this machine cannot run the program.
void check_device(const Program& program, const RunOptions& options);

/// Returns the rank's device, which it does not use yet.
c10::Device claim_device(const Program& program, const RunOptions& options, const Placement& place,
                         c10d::Store& store);

/// Makes it the current one.
void start_device(c10::Device device);

/// Throws a UserError if another rank has the GPU of this identity. A launcher may show each rank all GPUs of
/// its host or only its own, so their numbers say nothing.
void check_own_gpu(c10d::Store& store, const std::string& identity, int rank);

/// Whether ranks of one host can pass the device's tensors through shared memory.
bool can_share_memory(c10::Device device);

/// The library that moves the device's tensors otherwise. It listens on `address` alone.
BackendFactory backend_for(c10::Device device, const std::string& address);

}  // namespace baton
