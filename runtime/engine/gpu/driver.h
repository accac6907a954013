#pragma once

#include <c10/core/Device.h>

#include <memory>
#include <string>
#include <vector>

#include "runtime/engine/gpu/graph.h"
#include "runtime/program/program.h"

// All calls of CUDA itself. They use the current GPU and its current stream, and throw in a build for CPUs.

namespace baton {

/// The driver compiles the PTX. Gives a handle for each kernel, which lasts as long as the process.
std::vector<void*> load_on_gpu(const GpuCode& code);

void launch_on_gpu(void* kernel, std::int64_t blocks, int threads, std::vector<std::int64_t> parameters);

std::unique_ptr<Graphs> cuda_graphs();

/// The same for all processes that use that GPU, whatever number they know it by.
std::string identity_of_gpu(c10::Device device);
/// Its model and its driver.
std::string kind_of_gpu(c10::Device device);

bool has_grouped_mm(c10::Device device);

}  // namespace baton
