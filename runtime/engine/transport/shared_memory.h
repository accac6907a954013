#pragma once

#include <chrono>
#include <memory>

#include "runtime/engine/transport/shared_region.h"
#include "runtime/engine/transport/transport.h"

namespace baton {

/// Joins CPU ranks of one host through a SharedRegion in `file`. Its sends never block: what does not fit a
/// ring follows in later calls. A rank that has to wait spins for `spin`, and then sleeps.
std::unique_ptr<Transport> shared_memory_transport(int file, const RingSizes& sizes, int rank,
                                                   std::chrono::microseconds spin);

}  // namespace baton
