#pragma once

#include <cstdint>
#include <vector>

#include "driver/inspect/summary.h"
#include "runtime/program/program.h"

namespace baton {

/// For each stage, the memory that one of its processes is expected to take if all run on one host:
/// its tensors, its rings and the runtime. Empty for GPUs, and for more ranks than a host has cores.
std::vector<std::int64_t> process_bytes(const Summary& summary, const Program& program);

}  // namespace baton
