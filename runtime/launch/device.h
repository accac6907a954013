#pragma once

#include <c10/core/Device.h>

#include <string>

#include "runtime/program/program.h"
#include "runtime/transport/backend.h"

// All that the runtime's start-up knows about kinds of devices.

namespace baton {

/// Throws a UserError if this build or this machine cannot run the program.
void check_device(const Program& program);

/// Makes the rank's device the current one, and returns it.
c10::Device claim_device(const Program& program, int local_rank);

/// Whether ranks of one host can pass the device's tensors through shared memory.
bool can_share_memory(c10::Device device);

/// The library that moves the device's tensors otherwise. It listens on `address` alone.
BackendFactory backend_for(c10::Device device, const std::string& address);

}  // namespace baton
