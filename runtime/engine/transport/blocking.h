#pragma once

#include <functional>

#include "runtime/engine/transport/transport.h"

namespace baton {

/// Calls `rank_main` once for each rank, each on a thread of its own. Their transport is the strictest that
/// NCCL's rules allow: it buffers nothing, and a send or a receive blocks until the peer reaches the other.
///
/// Rethrows the first exception of a rank. Throws if the ranks deadlock, or if two ends of a message differ.
void run_ranks_as_threads(int ranks, const std::function<void(Transport&)>& rank_main);

}  // namespace baton
