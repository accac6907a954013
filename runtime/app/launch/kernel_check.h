#pragma once

#include <c10/core/Device.h>

#include <vector>

#include "runtime/app/launch/kernel_trials.h"
#include "runtime/engine/transport/transport.h"

// The check of generated kernels at a rank's start. One that fails it gives way to LibTorch's operations.

namespace baton {

/// For each of the program's kernels. They are cached for the kind of device, and else found by a process of
/// their own, so call it before this one uses the device.
std::vector<KernelVerdict> check_kernels(const Program& program, c10::Device device);

/// Whether this process was started for that. It then calls `run_kernel_check`, which returns its status.
bool is_kernel_check();
int run_kernel_check();

/// All ranks call it, and get the program without the kernels that failed on any, so that replicas keep the
/// same bits. Rank 0 warns of each. Nothing if all have passed.
std::optional<Program> without_failed_kernels(const Program& program,
                                              const std::vector<KernelVerdict>& verdicts,
                                              Transport& transport, c10::Device device);

}  // namespace baton
